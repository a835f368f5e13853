//! What a plan is made from.

use std::fmt;

use serde::Serialize;
use slotwise_model::{ClusterName, JobId, Span, Timestamp};
use slotwise_state::State;

use crate::Predictions;

/// The policy, or a rival to measure it against.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Horizon,
    /// The policy without its search over the horizon.
    Line,
    /// As a well-tuned Slurm: debug jobs first, fair share, and backfill by limits. Funded jobs preempt only free ones.
    /// A service follows the demand that it is told, and preempts whatever is past its protection.
    Tuned,
    /// Fair share and priority, with reservations and backfill. It preempts nothing, and reserves each service's peak.
    Backfill,
    /// The same in order of arrival, with no overtaking.
    Fifo,
}

impl Strategy {
    pub(crate) fn is_rival(self) -> bool {
        !matches!(self, Self::Horizon | Self::Line)
    }

    pub(crate) fn preempts(self) -> bool {
        !matches!(self, Self::Backfill | Self::Fifo)
    }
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

    /// To preempt nothing is as if every job were protected for ever.
    pub(crate) fn honoured(self, protection: Span) -> Span {
        if self.strategy.preempts() { protection } else { Span::FOREVER }
    }
}
