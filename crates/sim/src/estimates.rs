//! What the simulated planners are told of run times.

use imbl::OrdMap;
use slotwise_forecast::runtime::Estimator;
use slotwise_model::{JobId, Span, Timestamp};
use slotwise_scheduler::run_times::{self, RunTimes};
use slotwise_state::State;

/// Training takes as long as thousands of events, so it waits until the history is longer by this part, or by the most.
const RETRAIN_ONE_IN: i64 = 4;
const RETRAIN_AFTER_MAX: Span = Span::from_hours(6);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Estimates {
    /// Limits and contracts alone.
    None,
    /// From the jobs that have ended, as on a live control plane.
    #[default]
    Learned,
    /// The true durations, which bound what any estimator could add.
    Perfect,
}

/// Stands in for the actor that learns run times.
#[derive(Default)]
pub struct Learner {
    estimator: Estimator,
    known: RunTimes,
    retrain_at: Timestamp,
}

impl Learner {
    pub fn run_times(&mut self, state: &State, now: Timestamp) -> OrdMap<JobId, Span> {
        let mut renew = Vec::new();
        if now >= self.retrain_at {
            let rest = Span::from_millis(now.as_millis() / RETRAIN_ONE_IN).min(RETRAIN_AFTER_MAX);
            (self.estimator, self.retrain_at) = (run_times::train(state, now), now + rest);
            renew.extend(self.known.expected.keys());
        }
        self.known.update(&self.estimator, state, renew, now);
        self.known.expected.clone()
    }
}
