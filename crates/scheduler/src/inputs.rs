//! What a plan is made from.

use std::fmt;

use serde::Serialize;
use slotwise_model::{ClusterName, JobId, Span, Timestamp};
use slotwise_state::State;

use crate::Predictions;

/// The policy, or a rival to measure it against. The rivals reserve each service's peak, and preempt nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Horizon,
    /// Fair share and priority, with reservations and backfill, as in Slurm.
    Backfill,
    /// In order of arrival, with no overtaking.
    Fifo,
}

/// All that a plan is made from.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub state: &'a State,
    pub cluster: &'a ClusterName,
    pub predicted: &'a Predictions,
    pub strategy: Strategy,
    pub now: Timestamp,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl Inputs<'_> {
    /// Of a job's present or next attempt, from its start. `FOREVER` until there is an estimate.
    pub(crate) fn run_time(self, job: JobId) -> Span {
        self.predicted.run_times.get(&job).copied().unwrap_or(Span::FOREVER)
    }

    /// The rivals preempt nothing, as if every job were protected for ever.
    pub(crate) fn honoured(self, protection: Span) -> Span {
        if self.strategy == Strategy::Horizon { protection } else { Span::FOREVER }
    }
}
