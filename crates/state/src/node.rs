//! A node, as recorded: what it offers, and who holds it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use slotwise_model::{AgentId, AttemptId, GpuSet, JobId, NodeName, NodeSpec, Resources, Timestamp, UserName};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub agent: AgentId,
    pub spec: NodeSpec,
    pub presence: Presence,
    pub drain: Option<Drain>,
    /// GPUs that are faulty, or whose health is unknown.
    pub unusable: GpuSet,
    /// Only the agent's word that an attempt's processes are gone removes one, even if its job is long forgotten.
    pub holdings: BTreeMap<AttemptId, Holding>,
    pub claims: BTreeMap<JobId, Resources>,
    /// The state's revision when this record last changed.
    pub revision: u64,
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
    pub reason: String,
    pub by: UserName,
    pub since: Timestamp,
    /// When protection stops counting.
    pub deadline: Timestamp,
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
        self.presence == Presence::Up && self.drain.is_none()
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
            Presence::Up if self.drain.is_none() => {
                ((self.spec.resources().gpus - self.unusable) | self.held_gpus()).len()
            }
            Presence::Up | Presence::Silent { .. } => self.held_gpus().len(),
            Presence::Lost { .. } => 0,
        }
    }
}
