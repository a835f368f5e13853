//! How one waiting job stands in one cluster: who is ahead of it and why, and when and where it should start.

use std::{cmp::Reverse, collections::BinaryHeap};

use slotwise_model::{BudgetPath, JobId, NodeName, Priority, Span, Timestamp};
use slotwise_state::{Decision, Standings};

use crate::{
    Obstacle, Waiting,
    cluster::draft::Draft,
    order::{groups::QueueEntry, terms::JobKind},
    pass::{layout::Purpose, start::Pass},
};

/// The line is walked this far. A guess at a start beyond would be worth little.
pub const AHEAD_MAX: usize = 20_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Prospect {
    pub waiting: Waiting,
    pub start: Option<(Timestamp, Certainty)>,
    pub nodes: Vec<NodeName>,
    /// The jobs that it would preempt to start now.
    pub victims: Vec<JobId>,
    /// In the line's order of their first jobs.
    pub ahead: Vec<Rivals>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    /// It has its GPUs.
    Settled,
    Promised,
    Planned,
    /// By counting GPUs, with no regard for blocks or services' forecasts.
    Rough,
}

/// Jobs that go first for the same reason.
#[derive(Debug, Clone, PartialEq)]
pub struct Rivals {
    pub first: JobId,
    pub count: usize,
    pub lead: Lead,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Lead {
    Reserved,
    Debug,
    Funded,
    /// Where the paths of the two budgets part: each with its use over its share.
    Budget {
        theirs: (BudgetPath, f64),
        ours: (BudgetPath, f64),
    },
    /// As budgets take turns, with none of them behind now.
    BudgetsTurn,
    Priority {
        theirs: Priority,
        ours: Priority,
    },
    /// It is expected to take less time.
    Shorter,
    /// Its budget has gone without time that it was owed.
    Owed,
    /// Fewer points, which waiting has raised.
    Ageing,
    Earlier,
    UsersTurn,
}

impl<'a> Pass<'a> {
    /// After the pass has run.
    pub(crate) fn prospect(&self, job: JobId, waiting: Waiting) -> Prospect {
        let (state, now) = (self.draft.inputs.state, self.draft.inputs.now);
        if matches!(waiting.obstacle, Obstacle::Paused { .. }) {
            return Prospect { waiting, start: None, nodes: Vec::new(), victims: Vec::new(), ahead: Vec::new() };
        }
        let Some((kind, entry)) = self.groups.place(job).filter(|_| waiting.obstacle != Obstacle::Starting) else {
            let decided = self.draft.decisions.iter().find_map(|decision| match decision {
                Decision::Start { job: started, blocks, evict } if *started == job => Some((blocks, &evict[..])),
                _ => None,
            });
            let (blocks, evict) = decided.unwrap_or_else(|| (&state.claims()[&job].blocks, &[]));
            let victims: Vec<_> = evict.iter().map(|attempt| attempt.job).collect();
            let grace = victims.iter().map(|id| state.jobs()[id].spec.contract.grace).max().unwrap_or_default();
            let start = Some((waiting.expected_start.unwrap_or(now + grace).max(now), Certainty::Settled));
            let nodes = blocks.iter().map(|block| block.node.clone()).collect();
            return Prospect { waiting, start, nodes, victims, ahead: Vec::new() };
        };

        let before = if waiting.reserved.is_empty() { self.jobs_before(entry) } else { Vec::new() };
        let mut ahead = Vec::<Rivals>::new();
        for &(theirs, their_entry) in &before {
            let lead = self.lead((theirs, their_entry), (kind, entry));
            match ahead.iter_mut().find(|rivals| rivals.lead == lead) {
                Some(rivals) => rivals.count += 1,
                None => ahead.push(Rivals { first: their_entry.job, count: 1, lead }),
            }
        }
        let is_promised = self.draft.reservation_of(job).is_some_and(|reservation| reservation.at < Timestamp::NEVER);
        let is_countable = before.len() < AHEAD_MAX && !matches!(waiting.obstacle, Obstacle::HeldForServices);
        let start = match (&waiting.obstacle, waiting.expected_start) {
            (Obstacle::UserCap { .. } | Obstacle::NodesUnavailable { .. }, _) => None,
            (_, Some(at)) if is_promised => Some((at, Certainty::Promised)),
            (_, Some(at)) if at > now => Some((at, Certainty::Planned)),
            _ => is_countable.then(|| self.count_gpus(&before, kind)).flatten().map(|at| (at, Certainty::Rough)),
        };
        let is_planned = matches!(start, Some((_, Certainty::Planned))) && waiting.reserved.is_empty();
        let planned = || waiting.planned.iter().map(|block| block.node.clone()).collect();
        let nodes = if is_planned { planned() } else { waiting.reserved.clone() };
        Prospect { waiting, start, nodes, victims: Vec::new(), ahead }
    }

    /// Those with a reservation, and then the line as it would be served if each job could start.
    fn jobs_before(&self, ours: QueueEntry) -> Vec<(&'a JobKind, QueueEntry)> {
        let reserved = self.draft.reservations.iter().filter_map(|reservation| self.groups.place(reservation.job));
        let others =
            self.in_order(self.groups.heads(), |kind| self.skips(kind)).take_while(|&(_, entry)| entry != ours);
        reserved.chain(others).take(AHEAD_MAX).collect()
    }

    fn lead(&self, (theirs, their_entry): (&JobKind, QueueEntry), (ours, our_entry): (&JobKind, QueueEntry)) -> Lead {
        let (their_terms, our_terms) = (theirs.terms, ours.terms);
        if self.draft.reservation_of(their_entry.job).is_some() {
            Lead::Reserved
        } else if our_terms.scavenges && !their_terms.scavenges {
            Lead::Funded
        } else if self.skips(theirs) && !self.skips(ours) {
            Lead::Debug
        } else if their_terms.budget != our_terms.budget {
            let Draft { standings, arrears, .. } = &self.draft;
            let by_budget = arrears.lead(standings, their_terms.budget, our_terms.budget);
            let is_owed = arrears.unpaid(standings, their_terms.budget) > arrears.unpaid(standings, our_terms.budget);
            match budget_lead(standings, their_terms.budget, our_terms.budget) {
                _ if f64::from(their_terms.brevity - our_terms.brevity) > by_budget.max(0.0) => Lead::Shorter,
                Some(lead) => lead,
                None if is_owed => Lead::Owed,
                None => Lead::BudgetsTurn,
            }
        } else if their_terms.priority > our_terms.priority {
            Lead::Priority { theirs: their_terms.priority, ours: our_terms.priority }
        } else if their_terms.brevity > our_terms.brevity {
            Lead::Shorter
        } else if their_entry < our_entry && their_terms.priority == our_terms.priority {
            Lead::Earlier
        } else if theirs.user != ours.user && their_terms.priority == our_terms.priority {
            Lead::UsersTurn
        } else {
            Lead::Ageing
        }
    }

    /// When enough GPUs have come free, if each job before it takes the first that do.
    fn count_gpus(&self, before: &[(&JobKind, QueueEntry)], kind: &JobKind) -> Option<Timestamp> {
        let (now, mut free_at) = (self.draft.inputs.now, BinaryHeap::new());
        for host in self.draft.hosts.iter().filter(|host| host.suits(&kind.shape)) {
            free_at.extend(host.loose().gpus.iter().map(|_| Reverse(now)));
            for allocation in host.staying().filter(|allocation| allocation.occupant.replica.is_none()) {
                let end = if kind.terms.is_free() {
                    self.natural_end(allocation, Purpose::Predict)
                } else {
                    self.expected_end(allocation, Purpose::Predict)
                };
                free_at.extend(allocation.resources.gpus.iter().map(|_| Reverse(end)));
            }
        }
        let take =
            |free_at: &mut BinaryHeap<_>, gpus| (0..gpus).filter_map(|_| free_at.pop()).last().map(|Reverse(at)| at);
        for &(theirs, entry) in before {
            let gpus = (theirs.shape.total_gpus() as usize).min(free_at.len());
            let length: Span = theirs.terms.time_limit.min(self.run_time(entry.job, Purpose::Predict));
            let end = take(&mut free_at, gpus).unwrap_or(now) + length;
            free_at.extend(std::iter::repeat_n(Reverse(end), gpus));
        }
        let gpus = kind.shape.total_gpus() as usize;
        // If there are enough already then something else is in its way, which counting cannot time.
        (gpus <= free_at.len()).then(|| take(&mut free_at, gpus))?.filter(|&at| now < at && at < Timestamp::NEVER)
    }
}

fn budget_lead(standings: &Standings, mut theirs: usize, mut ours: usize) -> Option<Lead> {
    let rows = standings.rows();
    let depth = |row: usize| rows[row].budget.as_ref().map_or(0, |budget| budget.lineage().count());
    while rows[theirs].parent != rows[ours].parent {
        let deeper = if depth(theirs) > depth(ours) { &mut theirs } else { &mut ours };
        *deeper = rows[*deeper].parent;
    }
    let standing = |row: usize| Some((rows[row].budget.clone()?, standings.use_over_share(row)));
    let (theirs, ours) = (standing(theirs)?, standing(ours)?);
    (theirs.1 < ours.1).then_some(Lead::Budget { theirs, ours })
}
