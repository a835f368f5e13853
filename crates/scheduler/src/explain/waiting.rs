//! Why a job waits, as data and in words.

use std::fmt;

use serde::Serialize;
use slotwise_model::{BudgetPath, ClusterName, End, JobId, NodeName, Timestamp, UserName, WindowName};
use slotwise_state::{Block, Job, State};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Waiting {
    #[serde(flatten)]
    pub obstacle: Obstacle,
    /// The nodes of its reservation, if it has one.
    pub reserved: Vec<NodeName>,
    /// Where the plan puts it, if it has none.
    #[serde(skip)]
    pub planned: Vec<Block>,
    /// A promise where it has a reservation, and otherwise a guess from limits and estimates.
    pub expected_start: Option<Timestamp>,
}

/// What keeps a job from starting now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
pub enum Obstacle {
    /// It has its GPUs, and starts when whatever was on them has gone.
    Starting,
    UserCap {
        budget: BudgetPath,
    },
    Paused {
        cluster: ClusterName,
    },
    /// Its protection would last into a window on the nodes that it needs.
    Maintenance {
        window: WindowName,
        from: Timestamp,
        until: Timestamp,
    },
    /// Too few of the nodes that suit it are in service.
    NodesUnavailable {
        nodes_needed: u32,
        nodes_available: u32,
    },
    Busy {
        gpus_needed: u32,
        gpus_free: u32,
    },
    Fragmented {
        gpus_needed: u32,
        gpus_free: u32,
        largest_free_block: u32,
    },
    CpusOrMemory,
    /// There is room, but a reservation needs it before this job would be out of the way.
    HeldForJob {
        job: JobId,
    },
    /// There is room, but a service may need it before this job's protection would end.
    HeldForServices,
    /// There is room, which goes to other work first.
    Outranked,
    Held {
        by: UserName,
        note: String,
    },
    /// The first that it still waits for.
    Dependency {
        job: JobId,
        on: End,
    },
    ArrayCap {
        cap: u32,
    },
    StartTime {
        at: Timestamp,
    },
}

impl Waiting {
    pub(crate) fn unplanned(obstacle: Obstacle) -> Self {
        Self { obstacle, reserved: Vec::new(), planned: Vec::new(), expected_start: None }
    }

    /// For a job that waits outside the line, and so is in no plan.
    pub fn of_blocked(state: &State, job: &Job) -> Option<Self> {
        state.blocked().contains(&job.id).then_some(())?;
        Some(Self::unplanned(match (&job.hold, state.awaited(job)) {
            (Some(hold), _) => Obstacle::Held { by: hold.by.clone(), note: hold.reason.to_string() },
            (None, [first, ..]) => Obstacle::Dependency { job: first.job, on: first.on },
            (None, []) if let Some(at) = state.start_time(job) => Obstacle::StartTime { at },
            (None, []) => Obstacle::ArrayCap { cap: job.spec.array.as_ref()?.cap? },
        }))
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.obstacle.fmt(f)?;
        match self.reserved.as_slice() {
            [] => Ok(()),
            [node] => write!(f, "; it has a reservation on {node}"),
            nodes => write!(f, "; it has a reservation on {} nodes", nodes.len()),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Starting => f.write_str("starting, as soon as its GPUs have been vacated"),
            Self::UserCap { budget } => {
                write!(f, "it would take its user or its team over the cap on GPUs in budget {budget}")
            }
            Self::Paused { cluster } => write!(f, "cluster {cluster} is paused; `slotwise status` says why"),
            Self::Maintenance { window, from, until } => write!(
                f,
                "maintenance window {window} is from {from} until {until}; only a --time-limit or --min-runtime that ends before it fits"
            ),
            Self::NodesUnavailable { nodes_needed, nodes_available } => write!(
                f,
                "nodes in service that suit it: {nodes_available} of the {nodes_needed} needed; the rest are draining, silent or faulty"
            ),
            Self::Busy { gpus_needed, gpus_free } => {
                write!(f, "GPUs are busy: it needs {gpus_needed}, with {gpus_free} free")
            }
            Self::Fragmented { gpus_needed, gpus_free, largest_free_block } => write!(
                f,
                "fragmentation: it needs {gpus_needed} GPUs and {gpus_free} are free, in blocks of at most {largest_free_block}"
            ),
            Self::CpusOrMemory => f.write_str("the nodes that have its GPUs free are short of CPUs or memory"),
            Self::HeldForJob { job } => {
                write!(
                    f,
                    "the free GPUs are reserved for job {job}; a shorter --time-limit or --min-runtime may fit before it"
                )
            }
            Self::HeldForServices => f.write_str(
                "a service may need the free GPUs; a shorter --time-limit or --min-runtime may fit before it does",
            ),
            Self::Outranked => f.write_str("the free GPUs go to other work first"),
            Self::Held { by, note } if note.is_empty() => write!(f, "it is held by {by}"),
            Self::Held { by, note } => write!(f, "it is held by {by} ({note})"),
            Self::Dependency { job, on } => write!(f, "it waits until job {job} {}", on.verb()),
            Self::StartTime { at } => write!(f, "it is not to start before {at}"),
            Self::ArrayCap { cap } => write!(f, "its array runs at most {cap} at a time"),
        }
    }
}
