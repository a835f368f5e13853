//! The one measure by which jobs are ordered and preempted. `docs/scheduling.md` has the table.

use slotwise_model::{Priority, Span};
use slotwise_state::Job;

use crate::inputs::Inputs;

/// For each halving of a job's expected length, from the longest below to the shortest.
const FOR_HALVING: f64 = 2.0;
const LENGTHS: (Span, Span) = (Span::from_mins(10), Span::from_days(7));
/// Taken for each doubling of its GPUs.
const FOR_WIDTH: f64 = 0.5;
/// They count only inside a budget.
const FOR_PRIORITY_LEVEL: i8 = 1;
/// Waiting this long is worth one point.
pub const WAIT_FOR_POINT: Span = Span::from_hours(8);
/// A job that has waited this long counts as of the highest priority, and gets a reservation.
pub const OVERDUE_AFTER: Span = Span::from_days(3);

/// For how soon it should be done. A delay is felt in proportion to a job's length, and a short job is soon out of the
/// way. They go by the whole run, so that a long job does not become a short one by being preempted.
pub fn for_brevity(job: &Job, inputs: Inputs) -> i8 {
    if inputs.strategy.is_rival() {
        return 0;
    }
    let earlier = job.ran(job.current().map_or(inputs.now, |attempt| attempt.started_at));
    let length = earlier + inputs.run_time(job.id).min(job.spec.contract.time_limit);
    let halvings = (LENGTHS.1.as_secs_f64() / length.clamp(LENGTHS.0, LENGTHS.1).as_secs_f64()).log2();
    (FOR_HALVING * halvings - FOR_WIDTH * f64::from(job.spec.shape.total_gpus().max(1)).log2()).round() as i8
}

/// Those of the highest priority.
pub const FOR_OVERDUE: i8 = 10 * FOR_PRIORITY_LEVEL;

pub fn for_priority(priority: Priority) -> i8 {
    FOR_PRIORITY_LEVEL * priority.get() as i8
}

/// Each of a gang's nodes waits, and they have then still to be lined up.
pub fn ageing_rate(nodes: u32) -> i64 {
    nodes.max(1).into()
}

pub fn overdue_after(nodes: u32) -> Span {
    Span::from_millis(OVERDUE_AFTER.as_millis() / ageing_rate(nodes))
}
