//! What the state's past runs say about how long its present jobs will take.

use std::collections::BTreeSet;

use imbl::{OrdMap, OrdSet, ordset::DiffItem};
use slotwise_forecast::runtime::{self, Estimate, Estimator, Run};
use slotwise_model::{JobId, Span, Timestamp};
use slotwise_state::{Job, JobFeatures, State};

/// Running jobs count as far as they have got. Without them, a new sweep would be judged by its shortest runs alone.
pub fn train(state: &State, now: Timestamp) -> Estimator {
    let jobs = state.running().iter().map(|id| &state.jobs()[id]).filter(|job| job.service().is_none());
    let running: Vec<_> = jobs.map(|job| (state.features(job), job.ran(now))).collect();
    let ended =
        state.past_runs().iter().map(|run| Run { job: described(&run.features), ran: run.ran, finished: run.finished });
    let running = running.iter().map(|(features, ran)| Run { job: described(features), ran: *ran, finished: false });
    Estimator::train(&ended.chain(running).collect::<Vec<_>>())
}

pub fn described(features: &JobFeatures) -> runtime::Job<'_> {
    runtime::Job {
        user: features.user.as_str(),
        name: &features.name,
        command: &features.command,
        gpus: Some(features.gpus),
        gpu_type: features.gpu_type.as_ref().map_or("", |gpu_type| gpu_type.as_str()),
        time_limit: Some(features.time_limit).filter(|&limit| limit != Span::FOREVER),
        work: features.work.as_ref(),
    }
}

/// Of its whole run, given how long it has run so far.
pub fn estimate(estimator: &Estimator, state: &State, job: &Job, now: Timestamp) -> Estimate {
    estimator.estimate_after(&described(&state.features(job)), job.ran(now))
}

/// Of its present or next attempt, from that attempt's start. Run times have a long tail, so what a start costs on
/// average lies well above the median: this is halfway to the 90th percentile, in proportion.
fn of_attempt(estimator: &Estimator, state: &State, job: &Job, now: Timestamp) -> Span {
    let Estimate { p50, p90, .. } = estimate(estimator, state, job, now);
    let expected = Span::from_secs_f64((p50.as_secs_f64() * p90.as_secs_f64()).sqrt()).clamp(p50, p90);
    so_far(job, now) + (expected - job.ran(now))
}

/// The expected run time of every job that waits or runs, kept up to date at the cost of what has changed.
#[derive(Debug, Clone, Default)]
pub struct RunTimes {
    pub expected: OrdMap<JobId, Span>,
    pending: OrdSet<JobId>,
    running: OrdSet<JobId>,
    /// When running jobs outlive their estimates.
    outlived_at: OrdSet<(Timestamp, JobId)>,
}

impl RunTimes {
    /// Estimates the jobs that are new, were requeued or have outlived their estimates, and those to `renew`.
    pub fn update(
        &mut self,
        estimator: &Estimator,
        state: &State,
        renew: impl IntoIterator<Item = JobId>,
        now: Timestamp,
    ) {
        let changed = self.pending.diff(state.pending()).chain(self.running.diff(state.running()));
        let mut due: BTreeSet<_> =
            changed.map(|(DiffItem::Add(&id) | DiffItem::Remove(&id))| id).chain(renew).collect();
        (self.pending, self.running) = (state.pending().clone(), state.running().clone());
        while self.outlived_at.get_min().is_some_and(|&(at, _)| at <= now) {
            due.extend(self.outlived_at.remove_min().map(|(_, id)| id));
        }
        // A sweep's jobs follow each other, and are alike until they start.
        let mut last: Option<(JobFeatures, Span)> = None;
        for id in due {
            let is_live = self.pending.contains(&id) || self.running.contains(&id);
            let Some(job) = state.jobs().get(&id).filter(|job| is_live && job.service().is_none()) else {
                self.expected.remove(&id);
                continue;
            };
            let expected = if job.attempts.is_empty() {
                let features = state.features(job);
                last.take_if(|(before, _)| *before != features);
                last.get_or_insert_with(|| (features, of_attempt(estimator, state, job, now))).1
            } else {
                of_attempt(estimator, state, job, now)
            };
            if self.expected.get(&id) != Some(&expected) {
                self.expected.insert(id, expected);
            }
            if let Some(end) = job.current().map(|attempt| attempt.started_at + expected).filter(|&end| end > now) {
                self.outlived_at.insert((end, id));
            }
        }
    }
}

fn so_far(job: &Job, now: Timestamp) -> Span {
    job.current().map_or(Span::ZERO, |attempt| now.since(attempt.started_at))
}
