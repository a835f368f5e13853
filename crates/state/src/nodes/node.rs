//! A node, as recorded: what it offers, and who holds it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use slotwise_model::{
    AgentId, AttemptId, Fault, FaultClass, GpuSet, JobId, Lease, NodeName, NodeSpec, Resources, Timestamp, UserName,
    WindowName,
};

use crate::DrainReason;

/// With `Eq`, two `Arc`s of one record are equal at a glance, which makes the difference of two states quick to find.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub agent: AgentId,
    /// Whether its word for who a user is counts. Another agent that takes its name starts without.
    pub is_login_node: bool,
    /// The latest in which its agent has reported its attempts.
    pub epoch: u32,
    pub spec: NodeSpec,
    pub presence: Presence,
    pub drain: Option<Drain>,
    pub maintenance: Option<Maintenance>,
    /// GPUs that are quarantined, or [unready](Health::unready).
    pub unusable: GpuSet,
    pub health: Health,
    /// Only the agent's word that an attempt's processes are gone removes one, even if its job is long forgotten.
    pub holdings: BTreeMap<AttemptId, Holding>,
    pub claims: BTreeMap<JobId, Resources>,
    /// The state's revision when this record last changed.
    pub revision: u64,
    /// All that its shims may hold.
    pub leases: Vec<Lease>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    Up,
    /// It gets no new work. Its jobs are taken to be running.
    Silent {
        since: Timestamp,
    },
    /// Silent for too long: its resumable jobs have been requeued or, if an operator `declared` it, all given up.
    Lost {
        since: Timestamp,
        declared: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub reason: DrainReason,
    pub by: UserName,
    pub since: Timestamp,
    /// When protection stops counting.
    pub deadline: Timestamp,
    /// No operator asked for it, so a repair may end it.
    pub automatic: bool,
}

/// What has gone wrong with a node since it was last returned to service.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// How often it has been returned to service.
    pub period: u64,
    /// GPUs that its agent says are unusable for now.
    pub unready: GpuSet,
    /// For each GPU and fault, the attempt under which it was last acted on.
    pub handled: BTreeMap<(u32, Fault), Option<AttemptId>>,
    pub quarantine: BTreeMap<u32, Quarantine>,
    pub problem: Option<HealthProblem>,
    /// The last job that it failed to start, and when.
    pub failed_launch: Option<(JobId, Timestamp)>,
    /// Failed launches in a row, of programs that start elsewhere.
    pub strikes: u32,
    /// It gets no new work, even where a mass fault keeps it from draining.
    pub cannot_launch: bool,
    pub repair_failure: Option<String>,
    /// When repairs ended its recent periods.
    pub repaired_at: Vec<Timestamp>,
    /// What it waits for, while it is coming up.
    pub starting: Option<String>,
    /// Those whose jobs have failed at once since one last ran well.
    pub failed_users: BTreeSet<UserName>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quarantine {
    pub fault: Fault,
    pub class: FaultClass,
    pub since: Timestamp,
}

/// Why a node should drain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthProblem {
    pub reason: DrainReason,
    pub since: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub resources: Resources,
    pub port: u16,
    /// Set once it has been told to stop: the end of its grace.
    pub leaves_by: Option<Timestamp>,
}

impl Node {
    pub fn takes_work(&self) -> bool {
        self.keeps_replicas() && self.health.starting.is_none()
    }

    /// An agent that is upgraded is starting for a moment, which is no reason to move what runs.
    pub(crate) fn keeps_replicas(&self) -> bool {
        self.presence == Presence::Up && self.drain.is_none() && !self.health.cannot_launch && !self.is_in_maintenance()
    }

    /// Its reports may be in a log that that release wrote, so they are judged by that release's rules.
    pub(crate) fn is_of_first_release(&self) -> bool {
        self.spec.protocol == 0
    }

    /// Whether one rank of `shape` could run here if the node were empty.
    pub fn suits(&self, shape: &slotwise_model::Shape) -> bool {
        self.spec.suits(shape) && shape.admits(&self.name)
    }

    /// What could be given out at once.
    pub fn free(&self) -> Resources {
        self.free_without(|_, _| false)
    }

    /// What could be given out once the holdings that `leaves` picks have gone.
    pub fn free_without(&self, leaves: impl Fn(AttemptId, &Holding) -> bool) -> Resources {
        self.claims.values().fold(self.unheld(leaves), |left, &claim| left - claim)
    }

    pub(crate) fn unheld(&self, leaves: impl Fn(AttemptId, &Holding) -> bool) -> Resources {
        let usable = self.spec.resources() - Resources { gpus: self.unusable, ..Resources::default() };
        let staying = self.holdings.iter().filter(|&(&attempt, holding)| !leaves(attempt, holding));
        staying.fold(usable, |left, (_, holding)| left - holding.resources)
    }

    pub fn held_gpus(&self) -> GpuSet {
        self.holdings.values().fold(GpuSet::EMPTY, |held, holding| held | holding.resources.gpus)
    }

    /// GPUs that are doing work, or could be.
    pub fn available_gpus(&self) -> u32 {
        match self.presence {
            Presence::Up if self.takes_work() => {
                ((self.spec.resources().gpus - self.unusable) | self.held_gpus()).len()
            }
            Presence::Up | Presence::Silent { .. } => self.held_gpus().len(),
            Presence::Lost { .. } => 0,
        }
    }
}

/// A node's next window.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Maintenance {
    pub window: WindowName,
    pub from: Timestamp,
    pub until: Timestamp,
    /// The node takes no work. This comes early where a service's replicas need time to move.
    pub closed: bool,
}

impl Node {
    /// By when it has to be empty.
    pub fn empty_by(&self) -> Timestamp {
        self.maintenance.as_ref().map_or(Timestamp::NEVER, |next| next.from)
    }

    pub fn is_in_maintenance(&self) -> bool {
        self.maintenance.as_ref().is_some_and(|next| next.closed)
    }
}
