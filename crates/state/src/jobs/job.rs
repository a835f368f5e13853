//! A job and its attempts, as recorded.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use slotwise_model::{
    ArrayTask, AttemptId, BudgetPath, ClusterName, Consumption, Dependency, Digest, End, Exit, FaultClass, GpuSet,
    Incident, JobId, JobSpec, JobState, NodeName, Priority, ServiceName, Span, Timestamp, UserName, WindowName,
};

use crate::{Account, Hold, refusal::listing};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub owner: UserName,
    pub origin: Origin,
    /// An array's tasks share one, so it is stored with the state's map of jobs, and not with each.
    #[serde(skip)]
    pub spec: Arc<JobSpec>,
    pub task: Option<ArrayTask>,
    pub priority: Priority,
    pub hold: Option<Hold>,
    pub environment: Digest,
    /// Where it may run. Empty is anywhere.
    pub clusters: Vec<ClusterName>,
    /// An operator's replacement for `max_min_runtime`.
    pub protection_cap: Option<Span>,
    pub state: JobState,
    pub submitted_at: Timestamp,
    /// When its latest stay in the line began.
    pub queued_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// Why it ended while it waited.
    pub dropped: Option<Box<StopCause>>,
    pub attempts: Vec<Attempt>,
    /// The attempts that it had made when it was last retried. They count against nothing.
    pub retried_after: u32,
    /// Of a job with no budget: one of its owner's, whose caps bind it all the same.
    pub capped_by: Option<BudgetPath>,
    /// Its spec is no longer the one that was submitted.
    pub is_changed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Submitted,
    /// Found on a node after a restore from a backup that did not know it.
    Adopted,
    /// A service's replica is a job that the planner makes, and that nothing preempts.
    Replica {
        service: ServiceName,
        revision: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    /// Who pays for it, fixed at its start. This also names its cluster.
    pub account: Account,
    pub ranks: Vec<Rank>,
    pub port: u16,
    pub started_at: Timestamp,
    /// By its contract. Ask [`crate::State::protected_until`], which also knows whether preemption is off.
    pub protected_until: Timestamp,
    /// Whether rank 0's command has been spawned or, of a service's replica, whether it can take requests.
    pub ready: bool,
    pub stop: Option<Stop>,
    pub ended_at: Option<Timestamp>,
    /// When it last said that it had saved a checkpoint, or loaded one.
    pub saved_at: Option<Timestamp>,
    /// Of its ranks that have ended.
    pub consumption: Consumption,
    /// Its owner has been told that its GPUs are idle.
    pub was_idle: bool,
    /// Charged beside its own, since it has their CPUs or memory.
    pub stranded_gpus: u32,
    /// It is stopped with no grace.
    pub is_killed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub block: Block,
    /// Its node has reported it.
    pub confirmed: bool,
    /// On a silent node this may come long after the attempt has ended.
    pub exit: Option<(Timestamp, Exit)>,
}

/// The order to stop an attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub at: Timestamp,
    pub cause: StopCause,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopCause {
    Cancelled {
        by: UserName,
    },
    TimeLimit,
    RankFailed {
        rank: u32,
    },
    Preempted {
        by: JobId,
    },
    /// Its protection ran out on a draining node.
    Drained {
        node: NodeName,
    },
    /// A drain reached its deadline.
    Evacuated {
        node: NodeName,
    },
    /// Its node has to be empty for a maintenance window.
    Maintenance {
        window: WindowName,
        protected: bool,
    },
    NodeLost {
        node: NodeName,
    },
    StartTimeout {
        node: NodeName,
    },
    /// A restored control plane found a later attempt of its job.
    Superseded,
    /// Its service no longer needs this replica.
    Retired,
    GpuFault {
        node: NodeName,
        incident: Incident,
        class: FaultClass,
    },
    Hung {
        quiet_for: Span,
    },
    /// What it waited for has ended in another way.
    Dependency {
        dependency: Dependency,
        ended: JobState,
    },
    /// On its first node, so the others are no longer needed.
    CommandEnded,
    Requeued {
        by: UserName,
    },
    /// A flexible gang can have more nodes.
    Growing,
}

/// GPUs held for a pending job while what is in its way leaves.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub blocks: Vec<Block>,
    /// A replica that keeps dying is restarted with a pause.
    pub not_before: Option<Timestamp>,
    /// When the last of the others should have left.
    pub expected_at: Timestamp,
}

/// A planner's promise of where and when a job starts. It is kept here so that it outlives the leader.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub blocks: Vec<Block>,
    /// By when everything in its way has been told to stop. `NEVER` while that includes a job with no known end.
    pub at: Timestamp,
    /// What was on its nodes when they were promised. Anything else there is backfill, and gives way.
    pub incumbents: Vec<AttemptId>,
}

/// See [`crate::Node`]. No number in a spec is NaN.
impl Eq for Job {}

impl Job {
    /// Its user can ask for no more, since every attempt is kept in its record.
    pub(crate) const ATTEMPTS_MAX: u32 = 1000;

    /// The attempt that is running, or stopping.
    pub fn current(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|attempt| attempt.ended_at.is_none())
    }

    pub fn attempt(&self, number: u32) -> Option<&Attempt> {
        self.attempts.get((number as usize).checked_sub(1)?)
    }

    pub fn service(&self) -> Option<&ServiceName> {
        match &self.origin {
            Origin::Submitted | Origin::Adopted => None,
            Origin::Replica { service, .. } => Some(service),
        }
    }

    pub fn cap_budget(&self) -> Option<&BudgetPath> {
        self.spec.budget.as_ref().or(self.capped_by.as_ref())
    }

    /// Those since it was submitted, or last retried.
    pub(crate) fn counted_attempts(&self) -> &[Attempt] {
        &self.attempts[self.retried_after as usize..]
    }

    /// Of a service's replica.
    pub fn revision(&self) -> Option<u32> {
        if let Origin::Replica { revision, .. } = self.origin { Some(revision) } else { None }
    }

    /// The id that its submission was given: its array's, or its own.
    pub fn submitted_as(&self) -> JobId {
        self.task.map_or(self.id, |task| task.array)
    }

    /// Why it has ended without success, in words.
    pub fn end_reason(&self) -> Option<String> {
        match &self.dropped {
            Some(cause) => Some(cause.to_string()),
            None if self.state == JobState::Succeeded || !self.state.has_ended() => None,
            None => self.attempts.last()?.stop_reason(),
        }
    }

    pub fn cancelled_by(&self) -> Option<&UserName> {
        match self.dropped.as_deref().or_else(|| self.attempts.last()?.cause())? {
            StopCause::Cancelled { by } => Some(by),
            _ => None,
        }
    }

    pub fn may_run_in(&self, cluster: &ClusterName) -> bool {
        self.clusters.is_empty() || self.clusters.contains(cluster)
    }

    pub fn exit_code(&self) -> Option<i32> {
        self.attempts.last().filter(|_| self.state.has_ended())?.exit_code()
    }
}

impl Attempt {
    pub fn gpus(&self) -> u32 {
        self.ranks.iter().map(|rank| rank.block.gpus.len()).sum()
    }

    pub fn rank_on(&self, node: &NodeName) -> Option<usize> {
        self.ranks.iter().position(|rank| rank.block.node == *node)
    }

    pub fn cause(&self) -> Option<&StopCause> {
        self.stop.as_ref().map(|stop| &stop.cause)
    }

    /// That of the rank that failed first. Otherwise the first that is not 0, or 0 once every rank has exited so.
    pub fn exit_code(&self) -> Option<i32> {
        let code = |rank: &Rank| rank.exit()?.code();
        match self.cause() {
            Some(&StopCause::RankFailed { rank }) => code(&self.ranks[rank as usize]),
            Some(StopCause::CommandEnded) => self.has_exit(&Exit::SUCCESS).then_some(0),
            _ if self.ranks.iter().all(|rank| code(rank) == Some(0)) => Some(0),
            _ => self.ranks.iter().filter_map(code).find(|&code| code != 0),
        }
    }

    /// Of a service's replica: nobody asked it to end.
    pub(crate) fn has_died(&self) -> bool {
        matches!(self.cause(), None | Some(StopCause::RankFailed { .. } | StopCause::CommandEnded))
    }

    pub(crate) fn has_exit(&self, exit: &Exit) -> bool {
        self.ranks.iter().any(|rank| rank.exit() == Some(exit))
    }

    /// The other exits that no order asked for are the node's doing.
    pub(crate) fn failed_by_itself(&self) -> bool {
        let Some(&StopCause::RankFailed { rank }) = self.cause() else { return false };
        let exit = self.ranks[rank as usize].exit();
        matches!(exit, Some(Exit::Finished { .. } | Exit::LaunchFailed { .. } | Exit::OutOfMemory { .. }))
    }

    pub(crate) fn is_unrecorded(&self) -> bool {
        match self.cause() {
            Some(cause) => *cause == StopCause::CommandEnded && !self.has_exit(&Exit::SUCCESS),
            None => self.ranks.iter().all(|rank| rank.exit() == Some(&Exit::Unrecorded)),
        }
    }

    /// Which ranks have ended while others go on, in words.
    pub fn ended_ranks(&self) -> Option<String> {
        let ranks = |ended: bool| {
            let picked = self.ranks.iter().enumerate().filter(move |(_, rank)| rank.exit.is_some() == ended);
            listing(picked.map(|(number, rank)| format!("rank {number} on {}", rank.block.node)))
        };
        let last = self.ranks.iter().filter_map(|rank| Some(rank.exit.as_ref()?.0)).max()?;
        Some(format!("{} had ended by {last}; still running: {}", ranks(true), ranks(false)))
    }

    /// Why it was stopped, or how it failed, in words.
    pub fn stop_reason(&self) -> Option<String> {
        if self.is_unrecorded() {
            return Some("it ended after the backup was taken, and how is not known".into());
        }
        let cause = self.cause().filter(|&cause| *cause != StopCause::CommandEnded)?;
        let StopCause::RankFailed { rank } = cause else { return Some(cause.to_string()) };
        let failed = &self.ranks[*rank as usize];
        let node = &failed.block.node;
        let who = if self.ranks.len() > 1 { format!("rank {rank} on {node}") } else { "it".into() };
        Some(match failed.exit()? {
            Exit::LaunchFailed { reason } => format!("{who} could not start: {reason}"),
            Exit::NodeFault { reason } => format!("{node} could not start it, and it is not charged: {reason}"),
            Exit::OutOfMemory { limit, .. } => {
                format!("{who} ran out of its {limit} of memory: ask for more with --memory")
            }
            Exit::Vanished | Exit::NeverRan => format!("{who} vanished: {node} restarted, or the shim was killed"),
            Exit::DiskFull { reason, .. } => format!("{who} failed on {node}, where {reason}"),
            Exit::Stopped { .. } => format!("{who} was stopped when {node} shut down"),
            exit => format!("{who} exited with code {}", exit.code()?),
        })
    }
}

impl Rank {
    pub fn exit(&self) -> Option<&Exit> {
        self.exit.as_ref().map(|(_, exit)| exit)
    }
}

impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cancelled { by } => write!(f, "cancelled by {by}"),
            Self::Requeued { by } => write!(f, "requeued by {by}"),
            Self::Growing => f.write_str("it is to go on with more nodes"),
            Self::CommandEnded => f.write_str("its command has ended"),
            Self::TimeLimit => f.write_str("it reached its time limit"),
            Self::RankFailed { rank } => write!(f, "rank {rank} failed"),
            Self::Preempted { by } => write!(f, "preempted for job {by}"),
            Self::Drained { node } => write!(f, "its protection ran out while {node} was draining"),
            Self::Evacuated { node } => write!(f, "the drain of {node} reached its deadline"),
            Self::Maintenance { window, .. } => write!(f, "maintenance window {window} was about to begin"),
            Self::NodeLost { node } => write!(f, "{node} was lost"),
            Self::StartTimeout { node } => write!(f, "{node} did not confirm the gang's start in time"),
            Self::Superseded => f.write_str("its job was started again after the backup was taken"),
            Self::Retired => f.write_str("its service no longer needs it"),
            Self::GpuFault { node, incident, .. } => write!(f, "on {node}, {incident}"),
            Self::Hung { quiet_for } => write!(f, "it hung: no rank wrote any output for {quiet_for}"),
            Self::Dependency { dependency: Dependency { job, on: End::Failed }, .. } => {
                write!(f, "its dependency, job {job}, succeeded, and it was to run only if that failed")
            }
            Self::Dependency { dependency, ended } => {
                write!(f, "its dependency, job {}, ended as {ended}", dependency.job)
            }
        }
    }
}

/// Consecutive GPUs on one node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Block {
    pub node: NodeName,
    pub gpus: GpuSet,
}
