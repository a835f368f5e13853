//! The queue of one cluster, as lanes of jobs that differ only in how long they have waited.
//!
//! If the first job of a lane cannot start then neither can the rest, so a pass looks only at the first.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
};

use slotwise_model::{JobId, Priority, Shape, Span, Timestamp, UserName};
use slotwise_state::{Job, Standings};

use super::{Scene, Strategy, site::next_attempt};

/// A job that asks for no more protection than this is someone at a keyboard, trying something out.
const DEBUG_PROTECTION_MAX: Span = Span::from_mins(15);

/// A job's claim on GPU time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Terms {
    /// Its row in the [`Standings`].
    pub budget: usize,
    pub priority: Priority,
    pub protection: Span,
    pub time_limit: Span,
    pub grace: Span,
    pub resumable: bool,
    pub debug: bool,
    pub requeued: bool,
}

/// What the jobs of one lane have in common. Lanes sort by class and then by user, which the queue relies on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ask {
    pub class: Class,
    /// Stands for `user` within one line, and is quicker to compare.
    pub user_number: usize,
    pub terms: Terms,
    pub shape: Shape,
    pub user: UserName,
}

/// Between the jobs of one class, only their users' turns and their waiting decide the order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub budget: usize,
    pub priority: Priority,
    is_free: bool,
    /// Whether a debug job may skip the line depends on its size.
    debug_gpus: Option<u32>,
}

/// A job in a lane. The earliest is first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub since: Timestamp,
    pub job: JobId,
}

/// The first job of a lane that a pass has not started.
#[derive(Debug, Clone, Copy)]
pub struct Front<'a> {
    pub ask: &'a Ask,
    pub ticket: Ticket,
    behind: &'a BTreeSet<Ticket>,
}

#[derive(Debug, Clone, Default)]
pub struct Line {
    lanes: BTreeMap<Ask, Lane>,
    places: BTreeMap<JobId, (Ask, Ticket)>,
    user_numbers: BTreeMap<UserName, usize>,
}

/// Every pass reads the first job of every lane, so that one is kept at hand.
#[derive(Debug, Clone)]
struct Lane {
    first: Ticket,
    behind: BTreeSet<Ticket>,
}

impl Terms {
    pub fn of(job: &Job, attempt: u32, scene: Scene, standings: &Standings) -> Self {
        let contract = job.spec.contract;
        let protection = scene.honoured(scene.state.protection(job));
        let asks_little = contract.min_runtime.is_some() && protection.min(contract.time_limit) <= DEBUG_PROTECTION_MAX;
        let is_small = job.spec.shape.nodes == 1 && protection > Span::ZERO;
        Self {
            budget: standings.row_of(job.spec.budget.as_ref()),
            priority: job.priority,
            protection,
            time_limit: contract.time_limit,
            grace: contract.grace,
            resumable: contract.resumable,
            debug: scene.strategy == Strategy::Horizon && asks_little && is_small && attempt == 1,
            requeued: attempt > 1,
        }
    }

    pub fn of_replica(budget: usize, priority: Priority, grace: Span) -> Self {
        let (protection, time_limit) = (Span::FOREVER, Span::FOREVER);
        Self { budget, priority, protection, time_limit, grace, resumable: true, debug: false, requeued: false }
    }

    pub fn is_free(&self) -> bool {
        self.protection == Span::ZERO
    }

    /// The longest that an attempt can keep anyone else off its GPUs.
    pub fn firm(&self) -> Span {
        self.protection.min(self.time_limit)
    }
}

impl Front<'_> {
    /// Its own, and those behind it.
    pub fn tickets(self) -> impl Iterator<Item = Ticket> {
        std::iter::successors(Some(self), |front| front.next()).map(|front| front.ticket)
    }

    pub fn next(self) -> Option<Self> {
        Some(Self { ticket: *self.behind.range((Excluded(self.ticket), Unbounded)).next()?, ..self })
    }
}

impl Ask {
    fn of(job: &Job, terms: Terms, user_number: usize) -> Self {
        let (Terms { budget, priority, .. }, shape) = (terms, job.spec.shape.clone());
        let class = Class { budget, priority, is_free: terms.is_free(), debug_gpus: terms.debug.then_some(shape.gpus) };
        Self { class, user_number, terms, shape, user: job.owner.clone() }
    }

    /// How long it can keep a service off its GPUs.
    pub fn lent_for(&self) -> Span {
        self.terms.firm() + self.terms.grace
    }
}

impl Scene<'_> {
    /// The rivals preempt nothing, as if every job were protected for ever.
    pub(super) fn honoured(self, protection: Span) -> Span {
        if self.strategy == Strategy::Horizon { protection } else { Span::FOREVER }
    }
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn fronts(&self) -> impl Iterator<Item = Front<'_>> {
        self.lanes.iter().map(|(ask, lane)| Front { ask, ticket: lane.first, behind: &lane.behind })
    }

    pub fn place(&self, job: JobId) -> Option<(&Ask, Ticket)> {
        self.places.get(&job).map(|(ask, ticket)| (ask, *ticket))
    }

    /// Puts a job where the state says that it belongs, which may be nowhere.
    pub fn refile(&mut self, id: JobId, scene: Scene, standings: &Standings) {
        self.remove(id);
        let Scene { state, cluster, .. } = scene;
        if !state.pending().contains(&id) || state.claims().contains_key(&id) || state.pauses().contains_key(cluster) {
            return;
        }
        let job = &state.jobs()[&id];
        if !job.may_run_in(cluster) {
            return;
        }
        let unused = self.user_numbers.len();
        let user_number = *self.user_numbers.entry(job.owner.clone()).or_insert(unused);
        let ask = Ask::of(job, Terms::of(job, next_attempt(job).number, scene, standings), user_number);
        let ticket = Ticket { since: job.queued_at, job: id };
        self.places.insert(id, (ask.clone(), ticket));
        let lane = self.lanes.entry(ask).or_insert(Lane { first: ticket, behind: BTreeSet::new() });
        if lane.first != ticket {
            lane.behind.insert(lane.first.max(ticket));
            lane.first = lane.first.min(ticket);
        }
    }

    fn remove(&mut self, job: JobId) {
        let Some((ask, ticket)) = self.places.remove(&job) else { return };
        let lane = self.lanes.get_mut(&ask).expect("every place is in a lane");
        if !lane.behind.remove(&ticket) {
            match lane.behind.pop_first() {
                Some(next) => lane.first = next,
                None => drop(self.lanes.remove(&ask)),
            }
        }
    }
}
