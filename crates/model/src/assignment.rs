//! What the control plane and a node tell each other. Each side states the whole truth as it knows it, every time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    ArrayTask, AttemptId, BudgetPath, Consumption, ControlPlaneId, Environment, GpuSet, HealthReport, JOB_DIR,
    JobAccess, Lease, Memory, Program, Repair, Resources, Runs, Scrape, ServiceName, Span, TraceId, UserName, Warning,
};

/// Everything that should be on one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignments {
    pub control_plane: ControlPlaneId,
    /// Raised by a restore from a backup, after which revisions repeat.
    pub epoch: u32,
    /// The committed command that last changed these. A node ignores any older than it has seen.
    pub revision: u64,
    pub attempts: Vec<Assignment>,
    /// How often the node has been returned to service. A fault counts only in the period in which it was seen.
    pub period: u64,
    pub repair: Option<Repair>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub attempt: AttemptId,
    /// The node has said that it runs this. If it now has no record of it, it must not run it a second time.
    pub confirmed: bool,
    pub order: Order,
    /// With an order to stop: the job is to go on elsewhere, so its steps get their warning signal first.
    pub warns: bool,
    /// With an order to stop: it gets no grace.
    pub kills: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Once confirmed, its program and environment are left empty: they are large, and of no more use.
    Run(Arc<Launch>),
    Stop,
}

/// All that a node needs to run one rank of an attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub owner: UserName,
    pub name: String,
    pub task: Option<ArrayTask>,
    pub trace: TraceId,
    pub program: Program,
    pub environment: Arc<Environment>,
    pub resources: Resources,
    pub rank: u32,
    pub ranks: u32,
    /// Where rank 0 is.
    pub master_address: String,
    /// No other attempt on any of its nodes has this port.
    pub port: u16,
    pub time_limit: Span,
    pub warning: Option<Warning>,
    pub grace: Span,
    pub progress_timeout: Option<Span>,
    pub serving: Option<Serving>,
    /// The leader adds this, since the state holds no secret.
    pub access: Option<JobAccess>,
    /// It is stopped if its node's [`Lease`] runs out.
    pub is_leased: bool,
    /// For the job and the operator's scripts to know.
    pub budget: Option<BudgetPath>,
}

/// What a service's replica needs beyond a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Serving {
    pub service: ServiceName,
    pub warmup: Span,
    pub readiness_path: Option<String>,
    pub withdrawal: Span,
    pub scrape: Option<Scrape>,
    /// After `withdrawal`, it is left to finish its requests for up to this long.
    pub drain_timeout: Span,
}

/// An attempt as its node has it on record, for a control plane that has been restored from a backup.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OrphanedAttempt {
    pub attempt: AttemptId,
    /// With only the start of its command, and none of its secrets.
    pub launch: Launch,
    pub age: Span,
}

/// Everything that is on one node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// GPUs that do not answer, or that something other than a job is using.
    pub unusable: GpuSet,
    pub health: HealthReport,
    pub attempts: Vec<(AttemptId, Observed)>,
    /// The one that its shims hold, and any that it is about to give them.
    pub leases: Vec<Lease>,
    /// Of those that have ended.
    pub consumption: Vec<(AttemptId, Consumption)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Observed {
    /// `ready` is whether a job's command has been spawned, or a service's replica can take requests.
    Running { ready: bool },
    /// Every process is gone. The time is relative, so that a node's clock need not be right.
    Ended { exit: Exit, ago: Span, epilog_failure: Option<String> },
}

/// How one rank ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// By itself. As in a shell, death by signal N is code 128 + N.
    Finished { code: i32 },
    /// After it was signalled on the control plane's order.
    Stopped { code: i32 },
    /// After it was signalled at its time limit.
    TimedOut { code: i32 },
    /// The command could not be started.
    LaunchFailed { reason: String },
    /// The order to stop came first: the command never ran.
    NeverRan,
    /// It ran, and nothing recorded its end: the node restarted, or the shim was killed.
    Vanished,
    /// It ended after a backup was taken, and how was lost with the control plane.
    Unrecorded,
    /// By itself, after the kernel killed one of its processes at its memory limit.
    OutOfMemory { code: i32, limit: Memory },
    /// The command could not be started, through no fault of the job's.
    NodeFault { reason: String },
    /// After it was signalled because its node's lease had run out.
    CutOff { code: i32 },
    /// It failed while the disk for its output was full.
    DiskFull { code: i32, reason: String },
}

/// A reason may quote what a user wrote, at any length.
const REASON_BYTES_MAX: usize = 1024;

impl Report {
    /// An agent does this so that its reports fit their frame, and the leader so that the state stays small.
    pub fn shortened(mut self) -> Self {
        let HealthReport { incidents, check_failure, repair, starting, .. } = &mut self.health;
        let mut texts: Vec<_> = incidents.iter_mut().map(|incident| &mut incident.uuid).collect();
        texts.extend(check_failure.as_mut().map(|check_failure| &mut check_failure.reason));
        texts.extend(repair.as_mut().and_then(|repair| repair.failure.as_mut()));
        texts.extend(starting);
        self.leases.truncate(2);
        for lease in &mut self.leases {
            lease.witnesses.truncate(Lease::WITNESSES_MAX);
            texts.extend(lease.witnesses.iter_mut().map(|witness| &mut witness.address));
        }
        for (_, observed) in &mut self.attempts {
            if let Observed::Ended { exit, epilog_failure, .. } = observed {
                texts.extend(epilog_failure);
                if let Exit::LaunchFailed { reason } | Exit::NodeFault { reason } | Exit::DiskFull { reason, .. } = exit
                {
                    texts.push(reason);
                }
            }
        }
        // The cause is usually at the end, after a path.
        for text in texts.into_iter().filter(|text| text.len() > REASON_BYTES_MAX) {
            let kept = REASON_BYTES_MAX / 2 - 2;
            text.replace_range(text.floor_char_boundary(kept)..text.ceil_char_boundary(text.len() - kept), "…");
        }
        self
    }
}

impl Launch {
    /// Each attempt owns this many consecutive ports: Triton, for one, listens on three.
    pub const PORTS: u16 = 4;

    pub fn has_command(&self) -> bool {
        self.program.runs == Runs::OnEveryNode || (self.program.runs == Runs::OnFirstNode && self.rank == 0)
    }

    /// For its ranks to meet at. A service's replica serves at its first port, and may have its metrics at another.
    pub fn master_port(&self) -> u16 {
        let Some(serving) = &self.serving else { return self.port };
        let last = Self::PORTS - 1;
        self.port + last - u16::from(serving.scrape.as_ref().is_some_and(|scrape| scrape.port_offset == last))
    }

    /// With `{port}` filled in for a service's replica, and [`JOB_DIR`] for a job with a script.
    pub fn command(&self, job_folder: &str) -> Vec<String> {
        let fill = |word: &String| match word.strip_prefix(JOB_DIR).filter(|_| self.program.script.is_some()) {
            Some(rest) => format!("{job_folder}{rest}"),
            None if self.serving.is_some() => word.replace("{port}", &self.port.to_string()),
            None => word.clone(),
        };
        self.program.command.iter().map(fill).collect()
    }
}

impl Exit {
    pub const SUCCESS: Self = Self::Finished { code: 0 };

    pub fn is_failed_launch(&self) -> bool {
        matches!(self, Self::LaunchFailed { .. } | Self::NodeFault { .. })
    }

    pub fn code(&self) -> Option<i32> {
        match *self {
            Self::Finished { code } | Self::Stopped { code } | Self::TimedOut { code } => Some(code),
            Self::OutOfMemory { code, .. } | Self::CutOff { code } | Self::DiskFull { code, .. } => Some(code),
            // What a shell gives for a command that it cannot run.
            Self::LaunchFailed { .. } => Some(127),
            Self::NeverRan | Self::Vanished | Self::Unrecorded | Self::NodeFault { .. } => None,
        }
    }
}
