//! A node as the planner sees it: a row of GPUs, and who is on them.

use std::sync::Arc;

use slotwise_model::{AttemptId, Cpus, GpuSet, JobId, Memory, Priority, Resources, Shape, Span, Timestamp};
use slotwise_state::{Job, Node, Standings};

use crate::{
    inputs::Inputs,
    order::terms::{JobKind, Terms, next_attempt},
};

#[derive(Debug, Clone)]
pub struct Host {
    pub node: Arc<Node>,
    /// Nothing, while the node takes no work.
    pub usable: Resources,
    /// What one of its GPUs costs a budget.
    pub weight: f64,
    /// A claim and what is leaving from under it are two allocations on the same GPUs.
    pub allocations: Vec<Allocation>,
    /// GPUs that nobody holds or claims.
    pub idle: GpuSet,
    /// Of all allocations together, which can be more than the node has.
    pub taken: (Cpus, Memory),
}

/// One job's part of a node.
#[derive(Debug, Clone, Copy)]
pub struct Allocation {
    pub resources: Resources,
    pub occupant: Occupant,
    pub phase: Phase,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// It starts when what is in its way has left.
    Claimed,
    Running,
    Leaving {
        by: Timestamp,
    },
}

/// What the policy needs to know of an attempt.
#[derive(Debug, Clone, Copy)]
pub struct Occupant {
    pub attempt: AttemptId,
    pub terms: Terms,
    pub nodes: u32,
    /// Over all its nodes.
    pub gpus: u32,
    pub since: Timestamp,
    /// How long it stood in the queue for this attempt.
    pub waited: Span,
    /// When it last said that its work was saved.
    pub saved_at: Option<Timestamp>,
    pub replica: Option<Replica>,
}

#[derive(Debug, Clone, Copy)]
pub struct Replica {
    /// Its place among the state's services.
    pub service: usize,
    pub ready: bool,
    pub due_for_replacement: bool,
    pub is_on_trial: bool,
}

impl Host {
    pub fn of(node: &Arc<Node>, inputs: Inputs, standings: &Standings) -> Self {
        let state = inputs.state;
        let holdings = node.holdings.iter().map(|(&id, holding)| {
            let known = state.jobs().get(&id.job).and_then(|job| Some((job, job.attempt(id.number)?)));
            let occupant = known.map_or(Occupant::forgotten(id), |(job, attempt)| {
                let mut occupant = Occupant::of(job, id, attempt.started_at, attempt.ready, inputs, standings);
                // Its contract stands as it was granted, whatever the policy has become.
                occupant.terms.protection = inputs.honoured(state.protected_until(attempt).since(attempt.started_at));
                occupant
            });
            let phase = holding.leaves_by.map_or(Phase::Running, |by| Phase::Leaving { by });
            Allocation { resources: holding.resources, occupant, phase }
        });
        let claims = node.claims.iter().map(|(id, &resources)| {
            let job = &state.jobs()[id];
            let occupant =
                Occupant::of(job, next_attempt(job), state.claims()[id].expected_at, false, inputs, standings);
            Allocation { resources, occupant, phase: Phase::Claimed }
        });
        let faulty = Resources { gpus: node.unusable, ..Resources::default() };
        let usable = if node.takes_work() { node.spec.resources() - faulty } else { Resources::default() };
        let weight = state.policy().gpu_weight(node.spec.gpu_type.as_ref());
        let mut host = Self {
            node: Arc::clone(node),
            usable,
            weight,
            allocations: Vec::new(),
            idle: usable.gpus,
            taken: Default::default(),
        };
        holdings.chain(claims).for_each(|allocation| host.allocate(allocation));
        host
    }

    /// Has `allocations[place]` leave.
    pub fn release(&mut self, place: usize, now: Timestamp) {
        self.allocations[place].phase = Phase::Leaving { by: now + self.allocations[place].occupant.terms.grace };
    }

    pub fn allocate(&mut self, allocation: Allocation) {
        self.idle = self.idle - allocation.resources.gpus;
        self.taken = (
            Cpus(self.taken.0.0 + allocation.resources.cpus.0),
            Memory(self.taken.1.0 + allocation.resources.memory.0),
        );
        self.allocations.push(allocation);
    }

    /// The CPUs and memory that would have to be given up for `wanted` to fit.
    pub fn shortfall(&self, wanted: Resources) -> Resources {
        let (cpus, memory) = (Cpus(self.taken.0.0 + wanted.cpus.0), Memory(self.taken.1.0 + wanted.memory.0));
        Resources { gpus: GpuSet::EMPTY, cpus, memory } - self.usable
    }

    /// Whether one rank of `shape` could run here once the node was empty.
    pub fn suits(&self, shape: &Shape) -> bool {
        self.node.takes_work() && shape.gpus <= self.usable.gpus.largest_block() && self.node.suits(shape)
    }

    /// Whether `span` from `start` is over by the node's next maintenance.
    pub fn has_time_for(&self, span: Span, start: Timestamp) -> bool {
        start + span <= self.node.empty_by()
    }

    /// Those that are not leaving.
    pub fn staying(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.iter().filter(|allocation| !matches!(allocation.phase, Phase::Leaving { .. }))
    }

    /// What is idle, or soon will be.
    pub fn loose(&self) -> Resources {
        self.staying().fold(self.usable, |left, allocation| left - allocation.resources)
    }

    /// The GPUs of the staying occupants that `picks` picks.
    pub fn gpus_of(&self, picks: impl Fn(&Occupant) -> bool) -> GpuSet {
        self.staying()
            .filter(|allocation| picks(&allocation.occupant))
            .fold(GpuSet::EMPTY, |gpus, allocation| gpus | allocation.resources.gpus)
    }

    pub fn replica_gpus(&self) -> u32 {
        self.gpus_of(|occupant| occupant.replica.is_some()).len()
    }
}

impl Occupant {
    /// A job that starts in this pass.
    pub fn starting(kind: &JobKind, job: &Job, now: Timestamp) -> Self {
        let attempt = next_attempt(job);
        Self {
            attempt,
            terms: kind.terms,
            nodes: kind.shape.nodes,
            gpus: kind.shape.total_gpus(),
            since: now,
            waited: now.since(job.queued_at),
            saved_at: None,
            replica: None,
        }
    }

    fn of(job: &Job, attempt: AttemptId, since: Timestamp, ready: bool, inputs: Inputs, standings: &Standings) -> Self {
        let replica = job.service().map(|name| Replica {
            service: inputs.state.services().keys().position(|other| other == name).unwrap_or(usize::MAX),
            ready,
            due_for_replacement: inputs.state.is_due_for_replacement(job),
            is_on_trial: inputs.state.is_on_trial(job),
        });
        let (terms, shape) = (Terms::of(job, attempt.number, inputs, standings), &job.spec.shape);
        Self {
            attempt,
            terms,
            nodes: shape.nodes,
            gpus: shape.total_gpus(),
            since,
            waited: since.since(job.queued_at),
            saved_at: job.attempt(attempt.number).and_then(|attempt| attempt.saved_at),
            replica,
        }
    }

    /// What a node that was cut off still holds after its job has aged out. It is always leaving.
    fn forgotten(attempt: AttemptId) -> Self {
        let terms = Terms::of_replica(0, Priority::default(), Span::ZERO);
        let terms = Terms { protection: Span::ZERO, ..terms };
        Self {
            attempt,
            terms,
            nodes: 1,
            gpus: 0,
            since: Timestamp::EPOCH,
            waited: Span::ZERO,
            saved_at: None,
            replica: None,
        }
    }

    pub fn job(&self) -> JobId {
        self.attempt.job
    }

    pub fn protected_until(&self) -> Timestamp {
        self.since + self.terms.protection
    }

    /// Once its protection is over.
    pub fn yields_to_debug(&self) -> bool {
        self.nodes == 1 && self.terms.resumable
    }

    pub fn limit_at(&self) -> Timestamp {
        self.since + self.terms.time_limit
    }

    /// When a service can count on having its GPUs.
    pub fn lendable_at(&self) -> Timestamp {
        self.since + self.terms.firm() + self.terms.grace
    }
}
