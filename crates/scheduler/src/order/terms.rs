//! What the policy needs to know of a waiting job.

use std::sync::Arc;

use slotwise_model::{AttemptId, Priority, Shape, Span, UserName};
use slotwise_state::{Job, Standings};

use crate::{inputs::Inputs, order::points};

/// A job that asks for no more protection than this is someone at a keyboard, trying something out.
const DEBUG_PROTECTION_MAX: Span = Span::from_mins(15);

/// A job's claim on GPU time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Terms {
    /// Its row in the [`Standings`].
    pub budget: usize,
    pub priority: Priority,
    /// Its [points](points::for_brevity) for being short.
    pub brevity: i8,
    pub protection: Span,
    pub time_limit: Span,
    pub grace: Span,
    pub resumable: bool,
    pub debug: bool,
    /// It asked for no protection. Where nothing is preempted it has some all the same, and still goes last.
    pub scavenges: bool,
    pub requeued: bool,
    /// Of a gang of flexible size, and otherwise 0.
    pub nodes_max: u32,
    /// It gives way to no other job, though it may to a service. Only a rival has such jobs.
    pub outlasts_jobs: bool,
}

/// What the jobs of one group have in common. Groups sort by class and then by user, which the queue relies on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobKind {
    pub class: Class,
    /// Stands for `user` within one line, and is quicker to compare.
    pub user_number: usize,
    pub terms: Terms,
    /// Equal ones of a line are shared, and so are equal at a glance.
    pub shape: Arc<Shape>,
    pub user: UserName,
}

/// Between the jobs of one class, only their users' turns and their waiting decide the order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub budget: usize,
    scavenges: bool,
    /// Whether a debug job may skip the line depends on its size.
    debug_gpus: Option<u32>,
    /// For its priority and its brevity.
    pub points: i8,
}

impl Terms {
    pub fn of(job: &Job, attempt: u32, inputs: Inputs, standings: &Standings) -> Self {
        let contract = job.spec.contract;
        let protection = inputs.honoured(inputs.state.protection(job));
        let asks_little = contract.min_runtime.is_some() && protection.min(contract.time_limit) <= DEBUG_PROTECTION_MAX;
        let scavenges = protection == Span::ZERO || contract.min_runtime == Some(Span::ZERO);
        let is_small = job.spec.shape.nodes == 1 && job.spec.flexible.is_none() && !scavenges;
        Self {
            budget: standings.row_of(job.spec.budget.as_ref()),
            priority: job.priority,
            brevity: points::for_brevity(job, inputs),
            protection,
            time_limit: contract.time_limit,
            grace: contract.grace,
            resumable: contract.resumable,
            debug: inputs.strategy.preempts() && asks_little && is_small && attempt == 1,
            scavenges,
            requeued: attempt > 1,
            nodes_max: job.spec.flexible.map_or(0, |range| range.most),
            outlasts_jobs: inputs.strategy.is_rival() && protection > Span::ZERO,
        }
    }

    pub fn of_replica(budget: usize, priority: Priority, grace: Span) -> Self {
        let (protection, time_limit) = (Span::FOREVER, Span::FOREVER);
        Self {
            budget,
            priority,
            brevity: 0,
            protection,
            time_limit,
            grace,
            resumable: true,
            debug: false,
            scavenges: false,
            requeued: false,
            nodes_max: 0,
            outlasts_jobs: false,
        }
    }

    pub fn is_free(&self) -> bool {
        self.protection == Span::ZERO
    }

    /// The longest that an attempt can keep anyone else off its GPUs.
    pub fn firm(&self) -> Span {
        self.protection.min(self.time_limit)
    }

    /// The same for other jobs.
    pub fn firm_against_jobs(&self) -> Span {
        if self.outlasts_jobs { self.time_limit } else { self.firm() }
    }
}

impl JobKind {
    pub fn of(job: &Job, shape: Arc<Shape>, terms: Terms, user_number: usize) -> Self {
        let Terms { budget, scavenges, .. } = terms;
        let points = points::for_priority(terms.priority) + terms.brevity;
        let class = Class { budget, scavenges, points, debug_gpus: terms.debug.then_some(shape.gpus) };
        Self { class, user_number, terms, shape, user: job.owner.clone() }
    }

    /// A layout over the horizon has only the funded jobs that take GPUs.
    pub fn is_laid_out(&self) -> bool {
        !self.terms.scavenges && self.shape.gpus > 0
    }

    /// How long it can keep a service off its GPUs.
    pub fn lent_for(&self) -> Span {
        self.terms.firm() + self.terms.grace
    }
}

pub fn next_attempt(job: &Job) -> AttemptId {
    AttemptId { job: job.id, number: job.attempts.len() as u32 + 1 }
}
