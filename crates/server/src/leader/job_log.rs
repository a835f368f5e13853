//! Logging each job's starts and ends under its trace id, and counting them.

use std::collections::BTreeMap;

use metrics::counter;
use slotwise_state::{Job, State};

/// An array's tasks that end without having run share a line, since there may be 100,000 at once.
pub(crate) fn record(state: &State, changed: &[[Option<&Job>; 2]]) {
    let mut dropped = BTreeMap::<_, u64>::new();
    for (old, job) in changed.iter().filter_map(|&[old, new]| Some((old, new?))) {
        match job.task.filter(|_| job.attempts.is_empty()) {
            Some(task) if has_just_ended(old, job) => *dropped.entry((task.array, job.state)).or_default() += 1,
            _ => record_one(state, old, job),
        }
    }
    for ((array, end), tasks) in dropped {
        tracing::info!(job = array.0, tasks, state = %end, "tasks have ended without running");
        counter!("slotwise_jobs_ended_total", "state" => end.to_string()).increment(tasks);
    }
}

fn has_just_ended(old: Option<&Job>, job: &Job) -> bool {
    job.state.has_ended() && old.is_none_or(|old| !old.state.has_ended())
}

fn record_one(state: &State, old: Option<&Job>, job: &Job) {
    let trace_id = || state.trace_of(job);
    for attempt in &job.attempts {
        let (number, known) = (attempt.id.number, old.and_then(|old| old.attempt(attempt.id.number)));
        if known.is_none() {
            let nodes = Vec::from_iter(attempt.ranks.iter().map(|rank| rank.block.node.as_str())).join(",");
            tracing::info!(job = job.id.0, attempt = number, trace_id = %trace_id(), nodes, "started an attempt");
            counter!("slotwise_attempts_started_total").increment(1);
        }
        if known.is_none_or(|known| known.stop.is_none())
            && let Some(why) = attempt.stop_reason()
        {
            tracing::info!(job = job.id.0, attempt = number, trace_id = %trace_id(), why, "stopping an attempt");
        }
    }
    if has_just_ended(old, job) {
        let exit_code = job.exit_code();
        tracing::info!(job = job.id.0, trace_id = %trace_id(), state = %job.state, exit_code, "a job has ended");
        counter!("slotwise_jobs_ended_total", "state" => job.state.to_string()).increment(1);
    }
}
