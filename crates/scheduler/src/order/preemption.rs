//! Who gives way to whom, from when, and at what loss.

use slotwise_model::{Span, Timestamp};
use slotwise_state::Standings;

use crate::{
    cluster::host::Occupant,
    order::{arrears::Arrears, groups::QueueEntry, points::overdue_after, terms::JobKind},
};

/// A job preempts only one that has this many fewer points. It is the price of the victim's restart, and keeps
/// near-equals from taking turns.
pub const MARGIN: f64 = 3.0;
/// GPUs often come free by themselves, so a job waits a little before it preempts a funded one: this part of the
/// victim's protection, up to the most below. That is longer as the victim is larger, and halves with each point of
/// brevity that the job has beyond the margin.
const PATIENCE_ONE_IN: i64 = 4;
const PATIENCE_MAX: Span = Span::from_mins(15);
/// See [`settled_at`].
const GANG_STAY_MAX: Span = Span::from_days(1);
/// A debug job preempts only work that was protected this many times longer than it will be itself.
const DEBUG_ADVANTAGE: i64 = 4;
/// A job that finds the idle GPUs scattered for this long may move jobs of this part of its width out of a block.
pub const MOVE_AFTER: Span = Span::from_mins(30);
pub const MOVE_ONE_IN: u32 = 4;
/// Stopping any job at all costs its owner about as much as stopping this many more of its GPUs.
const DISRUPTION_GPUS: f64 = 4.0;
/// A gang has to wait for all its nodes again.
const GANG_LOSS: f64 = 4.0;
/// A job that cannot resume loses all its work.
const FINAL_LOSS: f64 = 20.0;

/// The right by which GPUs are asked for.
#[derive(Debug, Clone, Copy)]
pub enum PreemptionRight<'a> {
    /// To idle GPUs alone.
    None,
    Service,
    Job {
        kind: &'a JobKind,
        entry: QueueEntry,
        /// Whether it is a debug job with room in its budget's debug allowance.
        skips: bool,
    },
}

/// What preempting some occupants costs. Any number of free jobs count for less than one funded job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loss {
    funded: u64,
    free: u64,
}

/// What decides between a job and an occupant, beside the two themselves.
#[derive(Debug, Clone, Copy)]
pub struct Contest {
    /// See [`budget_lead`].
    pub budget_lead: f64,
    /// Whether enough GPUs of the occupant's type are loose for both.
    pub has_room_to_move: bool,
    /// Whether so few jobs could give way to a debug job that none is stopped just for being longer.
    pub is_scarce: bool,
}

/// The points that the asker's budget has over the victim's. None are enough against one that is within its share, and
/// none count against one that holds no more than its share now.
pub fn budget_lead(standings: &Standings, arrears: &Arrears, asker: usize, victim: usize) -> f64 {
    if standings.is_within_share(victim) {
        return f64::NEG_INFINITY;
    }
    let lead = arrears.lead(standings, asker, victim).min(arrears.lasting_lead(standings, asker, victim));
    if standings.holds_within_share(victim) { lead.min(0.0) } else { lead }
}

impl PreemptionRight<'_> {
    /// From when it may preempt `occupant`, if ever.
    pub fn preempts_at(self, occupant: &Occupant, contest: impl FnOnce(&JobKind) -> Contest) -> Timestamp {
        match self {
            Self::None => Timestamp::NEVER,
            Self::Service => occupant.protected_until(),
            Self::Job { kind, entry, skips } => {
                let (wait, from) = gives_way(occupant, kind, skips, contest(kind));
                (entry.since + wait).max(from)
            }
        }
    }
}

/// How long a job must have waited before `occupant` gives way to it, and from when it does at the earliest.
pub fn gives_way(occupant: &Occupant, kind: &JobKind, skips: bool, contest: Contest) -> (Span, Timestamp) {
    let (ours, theirs, same_budget) = (&kind.terms, &occupant.terms, occupant.terms.budget == kind.terms.budget);
    let is_much_shorter = ours.firm().as_millis() <= theirs.protection.as_millis() / DEBUG_ADVANTAGE;
    let moves = contest.has_room_to_move && theirs.resumable && MOVE_ONE_IN * occupant.gpus <= kind.shape.gpus;
    let may_stop_for_length = theirs.resumable && !contest.is_scarce;
    let brevity = f64::from((ours.brevity - theirs.brevity).min(if may_stop_for_length { i8::MAX } else { 0 }));
    let precedence = if ours.priority > theirs.priority { MARGIN } else { 0.0 };
    let lead = brevity + if same_budget { precedence } else { contest.budget_lead };

    let (wait, from) = if ours.is_free() {
        (MOVE_AFTER, if moves && theirs.is_free() { Timestamp::EPOCH } else { Timestamp::NEVER })
    } else if theirs.is_free() || (skips && occupant.yields_to_debug() && is_much_shorter) {
        (Span::ZERO, Timestamp::EPOCH)
    } else if lead >= MARGIN {
        (patience(kind, occupant, brevity - MARGIN), settled_at(occupant, kind))
    } else if moves {
        (MOVE_AFTER, Timestamp::EPOCH)
    } else if same_budget && theirs.resumable && occupant.nodes <= kind.shape.nodes {
        (overdue_after(kind.shape.nodes), Timestamp::EPOCH)
    } else {
        (Span::ZERO, Timestamp::NEVER)
    };
    (wait, from.max(occupant.protected_until()))
}

/// A gang that was hard to line up gives way to a smaller job only once it has run for as long as it waited.
fn settled_at(victim: &Occupant, kind: &JobKind) -> Timestamp {
    if victim.nodes > kind.shape.nodes { victim.since + victim.waited.min(GANG_STAY_MAX) } else { victim.since }
}

fn patience(kind: &JobKind, victim: &Occupant, points_to_spare: f64) -> Span {
    let base = (victim.terms.protection.as_millis() / PATIENCE_ONE_IN).min(PATIENCE_MAX.as_millis());
    let larger = i64::from((victim.gpus / kind.shape.total_gpus().max(1)).max(1));
    Span::from_millis((base * larger).checked_shr(points_to_spare as u32).unwrap_or(0))
}

impl Loss {
    /// The part of the loss that falls on one of the `shared_by` blocks that the eviction frees.
    pub fn of(victim: &Occupant, shared_by: u32, standings: &Standings) -> Self {
        let terms = &victim.terms;
        let size = (DISRUPTION_GPUS + f64::from(victim.gpus)) / f64::from(shared_by.max(1));
        let worth = 1.0 + f64::from(terms.priority.get()) / 20.0;
        let setback = if victim.nodes > 1 { GANG_LOSS } else { 1.0 } * if terms.resumable { 1.0 } else { FINAL_LOSS };
        let units = |loss: f64| (loss * 1000.0) as u64;
        if terms.is_free() {
            return Self { funded: 0, free: units(size * worth * setback) };
        }
        let surplus = standings.use_over_share(terms.budget).clamp(0.5, 2.0);
        Self { funded: units(size * worth * setback / (surplus * surplus)), free: 0 }
    }

    /// Waiting for something that is already leaving is worse than idle GPUs, and better than any eviction.
    pub const WAIT: Self = Self { funded: 0, free: 1 };
}

impl std::ops::AddAssign for Loss {
    fn add_assign(&mut self, other: Self) {
        self.funded += other.funded;
        self.free += other.free;
    }
}
