//! Who gives way to whom, from when, and at what loss.

use slotwise_model::{Span, Timestamp};
use slotwise_state::Standings;

use crate::{
    cluster::host::Occupant,
    order::{arrears::Arrears, groups::QueueEntry, points::overdue_after, terms::JobKind},
};

/// A job preempts only one that has this many fewer points. It is the price of the victim's restart, and keeps
/// near-equals from taking turns.
pub const MARGIN: f64 = 4.0;
/// A budget that leads by this much, which is 2% of its owed time, no longer leaves anything to debug jobs.
const PRESSING_LEAD: f64 = 25.0;
/// GPUs often come free by themselves, so a job waits a little before it preempts a funded one: this part of the
/// victim's protection, up to the most below. That is longer as the victim is larger, and halves with each point of
/// brevity that the job has beyond the margin.
const PATIENCE_ONE_IN: i64 = 4;
const PATIENCE_MAX: Span = Span::from_mins(30);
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
/// Beside a job that says nothing of its checkpoints, one that has just saved loses this much, and 1 more for each hour
/// since. The most is low, so that no job is made safe by saying it once and never again.
const SAVED_LOSS: (f64, f64) = (0.25, 2.0);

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
    pub budget_lead: BudgetLead,
    /// Whether enough GPUs of the occupant's type are loose for both.
    pub has_room_to_move: bool,
    /// Whether so few jobs could give way to a debug job that they are left to those.
    pub is_scarce: bool,
}

/// The points that an asker's budget has over a victim's.
#[derive(Debug, Clone, Copy)]
pub struct BudgetLead {
    /// Against a job of up to `spare_gpus`. Such a preemption brings one of the two nearer its share, and so is not undone.
    to_reclaim: f64,
    spare_gpus: f64,
    /// Against a larger one, where the two budgets only change places.
    to_swap: f64,
}

impl BudgetLead {
    /// None are enough against a budget that is within its share, and none count against one that holds no more now.
    pub fn of(kind: &JobKind, victim: usize, standings: &Standings, arrears: &Arrears) -> Self {
        if standings.is_within_share(victim) {
            return Self { to_reclaim: f64::NEG_INFINITY, spare_gpus: 0.0, to_swap: f64::NEG_INFINITY };
        }
        let (asker, most) = (kind.terms.budget, if standings.holds_within_share(victim) { 0.0 } else { f64::INFINITY });
        let to_reclaim = arrears.lead(standings, asker, victim).min(most);
        let surplus = |row: usize| standings.rows()[row].held_gpus - standings.rows()[row].entitled_gpus;
        let stays_within_share = surplus(asker) + f64::from(kind.shape.total_gpus()) <= 0.0;
        Self {
            to_reclaim,
            spare_gpus: if stays_within_share { f64::INFINITY } else { surplus(victim) },
            to_swap: to_reclaim.min(arrears.lasting_lead(standings, asker, victim)),
        }
    }

    /// If not, no job of that budget with these points for brevity gives way on points.
    pub fn might_outweigh(self, kind: &JobKind, brevity: i8) -> bool {
        f64::from(kind.terms.brevity - brevity) + self.to_reclaim >= MARGIN
    }

    fn over(self, victim: &Occupant) -> f64 {
        if f64::from(victim.gpus) <= self.spare_gpus { self.to_reclaim } else { self.to_swap }
    }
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
    let brevity = f64::from((ours.brevity - theirs.brevity).min(if theirs.resumable { i8::MAX } else { 0 }));
    let precedence = if ours.priority > theirs.priority { MARGIN } else { 0.0 };
    let lead = brevity + if same_budget { precedence } else { contest.budget_lead.over(occupant) };

    let (wait, from) = if theirs.outlasts_jobs {
        (Span::ZERO, Timestamp::NEVER)
    } else if ours.is_free() {
        (MOVE_AFTER, if moves && theirs.is_free() { Timestamp::EPOCH } else { Timestamp::NEVER })
    } else if theirs.is_free() || (skips && occupant.yields_to_debug() && is_much_shorter) {
        (Span::ZERO, Timestamp::EPOCH)
    } else if contest.is_scarce && occupant.yields_to_debug() && lead - brevity < PRESSING_LEAD {
        (Span::ZERO, Timestamp::NEVER)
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
    pub fn of(victim: &Occupant, shared_by: u32, standings: &Standings, now: Timestamp) -> Self {
        let terms = &victim.terms;
        let size = (DISRUPTION_GPUS + f64::from(victim.gpus)) / f64::from(shared_by.max(1));
        let worth = 1.0 + f64::from(terms.priority.get()) / 20.0;
        let unsaved = match victim.saved_at {
            _ if !terms.resumable => FINAL_LOSS,
            Some(at) => (SAVED_LOSS.0 + now.since(at).as_secs_f64() / 3600.0).min(SAVED_LOSS.1),
            None => 1.0,
        };
        let setback = unsaved * if victim.nodes > 1 { GANG_LOSS } else { 1.0 };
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
