//! When simulated nodes fail.

use slotwise_model::{Span, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Failures {
    /// The mean time from a node's repair to its next failure.
    pub every: Span,
    pub repair: Span,
    /// Of a resumable job's progress. A failure loses what came after the last checkpoint.
    pub checkpoint_every: Span,
}

impl Failures {
    /// It depends on the node and the moment alone, so every policy meets the same failures.
    pub(crate) fn next(self, node: usize, repaired_at: Timestamp) -> Timestamp {
        let mut rng =
            fastrand::Rng::with_seed(fastrand::Rng::with_seed(node as u64).u64(..) ^ repaired_at.as_millis() as u64);
        repaired_at + Span::from_secs_f64(-self.every.as_secs_f64() * (1.0 - rng.f64()).ln()).max(Span::from_millis(1))
    }

    /// The part of an attempt's progress that outlasts a failure.
    pub(crate) fn saved(self, progress: Span) -> Span {
        Span::from_millis(progress.as_millis() - progress.as_millis() % self.checkpoint_every.as_millis())
    }
}
