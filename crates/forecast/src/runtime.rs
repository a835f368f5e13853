//! How long a job will run, with a median and a 90th percentile.
//!
//! Work that describes itself starts from its [`physics`], and learns a [`correction`] from similar runs. Anything else
//! is judged by its user's [`habits`]. Either way the answer is a whole distribution, so a job that has outlived one
//! estimate gets the next from what remains of it.

mod backtest;
mod basis;
mod correction;
mod gpu;
mod habits;
mod job;
mod log_logistic;
mod memory;
mod physics;
mod sizes;

use std::collections::BTreeMap;

use slotwise_model::{Span, work::Kind};

use self::{correction::Correction, habits::Habits, log_logistic::LogLogistic};

pub use self::{
    backtest::{Folds, Score, backtest},
    basis::{Basis, Checked, Likeness},
    job::{Job, Run},
    memory::{MemoryShortfall, memory_shortfall},
};

/// With nothing else to go by, a job runs this long, or this share of its limit. Spreads are in logarithms.
const UNKNOWN_JOB: LogLogistic = LogLogistic { median_secs: 3600.0, spread: 2.0 };
const LIMIT_SHARE_USED: f64 = 1.0 / 3.0;
const LIMIT_SPREAD: f64 = 1.2;
/// A description that leaves this much spread open says less than earlier runs of the same name do.
const VAGUE_SPREAD: f64 = 0.7;
/// An estimate is said to rest on runs only if it is within this many times the longest of them.
const REACH: f64 = 3.0;

/// Of the whole run, and never past its time limit.
#[derive(Debug, Clone, PartialEq)]
pub struct Estimate {
    pub p50: Span,
    pub p90: Span,
    pub basis: Basis,
}

/// What a cluster's runs have taught. The default has seen none.
#[derive(Debug, Clone, Default)]
pub struct Estimator {
    corrections: BTreeMap<Kind, Correction>,
    habits: Habits,
}

impl Estimator {
    /// Learns from `runs`, oldest first. The same runs give the same estimator.
    pub fn train(runs: &[Run]) -> Self {
        let of_kind = |kind| runs.iter().filter(move |run| run.job.work.is_some_and(|work| work.task.kind() == kind));
        let kinds = [Kind::Training, Kind::Inference, Kind::Quantization];
        Self {
            corrections: kinds.map(|kind| (kind, Correction::train(of_kind(kind)))).into(),
            habits: Habits::train(runs),
        }
    }

    pub fn estimate(&self, job: &Job) -> Estimate {
        self.estimate_after(job, Span::ZERO)
    }

    /// For a job that has run for `elapsed` and not ended.
    pub fn estimate_after(&self, job: &Job, elapsed: Span) -> Estimate {
        let limit = job.time_limit.unwrap_or(Span::FOREVER);
        let mut basis = Basis::default();
        let (distribution, loosest) = match job.work {
            None if limit == Span::FOREVER => (UNKNOWN_JOB, Some(Likeness::Limit)),
            None => (
                LogLogistic { median_secs: limit.as_secs_f64() * LIMIT_SHARE_USED, spread: LIMIT_SPREAD },
                Some(Likeness::Limit),
            ),
            Some(work) => {
                let prior = physics::prior(job, work);
                let untrained = Correction::default();
                let correction = self.corrections.get(&work.task.kind()).unwrap_or(&untrained);
                let (distribution, is_vague) = (correction.apply(&prior), prior.vagueness > VAGUE_SPREAD);
                basis = Basis {
                    prior: Some(prior.method),
                    checked: prior.checked,
                    corrected_by: correction.runs(),
                    assumed: prior.assumed,
                    ..basis
                };
                (distribution, is_vague.then_some(Likeness::Name))
            }
        };
        let groups = loosest.map(|loosest| self.habits.groups(job, loosest)).unwrap_or_default();
        let survival = habits::survival(&groups, |secs| distribution.survival(secs));
        let [p50, p90] = [0.5, 0.9].map(|share| quantile_after(&survival, elapsed, share).min(limit).max(elapsed));
        // Runs that all stopped far sooner say nothing of this length.
        match groups.iter().rfind(|group| group.longest_secs() * REACH >= p50.as_secs_f64()) {
            Some(closest) => (basis.alike_in, basis.alike_runs) = (Some(closest.likeness), closest.runs),
            None => basis.shorter_runs = groups.last().map_or(0, |group| group.runs),
        }
        Estimate { p50, p90, basis }
    }
}

/// When `share` of the runs that outlast `elapsed` have ended, by bisection in logarithms.
fn quantile_after(survival: impl Fn(f64) -> f64, elapsed: Span, share: f64) -> Span {
    let (mut early, mut late) = (elapsed.as_secs_f64().max(1e-3), Span::WRITTEN_MAX.as_secs_f64());
    let still_running = survival(early) * (1.0 - share);
    while late > early * (1.0 + 1e-9) {
        let middle = (early * late).sqrt();
        if survival(middle) > still_running { early = middle } else { late = middle }
    }
    Span::from_secs_f64(late)
}
