//! A predicted start, and the range that it may be off by.

use std::ops::RangeInclusive;

use slotwise_model::{Span, Timestamp};

use crate::explain::prospect::Certainty;

/// Jobs end early and shorter ones arrive, so a wait is off by a factor. Four in five long waits lie between this part
/// of the predicted one and this many times it.
const SOONEST_ONE_IN: i64 = 10;
const LATEST_TIMES: i64 = 4;
/// A wait that is predicted to be shorter is no surer.
const DOUBT_MIN: Span = Span::from_mins(15);
/// For what is in the way of a promised start to leave.
const VACATING: Span = Span::from_mins(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PredictedStart {
    pub at: Timestamp,
    pub range: RangeInclusive<Timestamp>,
}

impl PredictedStart {
    pub(crate) fn of((at, certainty): (Timestamp, Certainty), now: Timestamp) -> Self {
        let wait = at.since(now);
        let range = match certainty {
            Certainty::Settled => now..=at,
            Certainty::Promised => now..=at + VACATING,
            Certainty::Planned | Certainty::Rough => {
                let latest = Span::from_millis(wait.max(DOUBT_MIN).as_millis().saturating_mul(LATEST_TIMES));
                now + Span::from_millis(wait.as_millis() / SOONEST_ONE_IN)..=now + latest
            }
        };
        Self { at, range }
    }
}
