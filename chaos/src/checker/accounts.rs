//! Holding the accounting export against the report of usage, and against the jobs' own notes.

use std::collections::BTreeMap;

use slotwise_local::stand_in::Execution;

use crate::history::{Accounts, History};

/// Of rounding each attempt's two ends to the clock's step, in GPU-seconds.
const ROUNDING: f64 = 0.05;
/// A process runs within its attempt, but a leader that has just been elected takes its time from the log.
const NOTED_EXCESS_MAX: f64 = 1.05;

/// What was compared, and what does not agree.
pub fn audit(history: &History, Accounts { exported, usage_gpu_hours }: &Accounts) -> (String, Vec<String>) {
    let mut counts = BTreeMap::<_, [usize; 2]>::new();
    let told =
        history.told.iter().flatten().flat_map(|(&id, job)| (1..=job.attempts.len() as u32).map(move |n| (id, n)));
    told.for_each(|attempt| counts.entry(attempt).or_default()[0] += 1);
    exported.iter().for_each(|record| counts.entry((record.job, record.attempt)).or_default()[1] += 1);
    let odd = counts.into_iter().filter(|(_, counts)| *counts != [1, 1]);
    let mut faults = Vec::from_iter(odd.map(|((job, attempt), [told, records])| {
        format!("attempt {job}.{attempt} is listed {told} times, and has {records} records")
    }));

    let held = |run: &Execution| Some(run.gpus.len() as f64 * run.end?.since(run.start).as_secs_f64());
    let noted: f64 = history.executions.iter().filter_map(held).sum();
    let (export, usage) =
        (3600.0 * exported.iter().map(|record| record.gpu_hours).sum::<f64>(), 3600.0 * usage_gpu_hours);
    let totals = format!("GPU-seconds exported: {export:.1}, in usage: {usage:.1}, noted by jobs: {noted:.1}");
    if (export - usage).abs() > ROUNDING || noted > NOTED_EXCESS_MAX * export {
        faults.push(totals.clone());
    }
    (totals, faults)
}

#[test]
fn a_record_of_no_known_attempt_and_hours_that_usage_lacks_are_both_found() {
    let record = crate::history::Exported { job: slotwise_model::JobId(1), attempt: 1, gpu_hours: 1.0 };
    let faults =
        |exported, usage_gpu_hours| audit(&History::default(), &Accounts { exported, usage_gpu_hours }).1.len();
    assert_eq!(
        [faults(vec![], 0.0), faults(vec![], 1.0), faults(vec![record.clone()], 1.0), faults(vec![record], 2.0)],
        [0, 1, 1, 2]
    );
}
