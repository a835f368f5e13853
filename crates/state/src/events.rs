//! What has happened lately, in order. It is in the state, so a reader keeps its place through a failover.

use serde::{Deserialize, Serialize};
use slotwise_model::{AttemptId, JobId, JobState, NodeName, Timestamp, UserName};

use crate::{Node, Presence, State};

const EVENTS_KEPT: usize = 50_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Counts up from 1, with no gaps.
    pub number: u64,
    pub at: Timestamp,
    pub what: Happening,
}

/// The details are in the job's record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Happening {
    /// A job, or a whole array.
    Submitted(JobId),
    Held {
        job: JobId,
        by: UserName,
    },
    Released {
        job: JobId,
        by: UserName,
    },
    Started(AttemptId),
    Stopping(AttemptId),
    Requeued(AttemptId),
    Ended(JobId, JobState),
    Node(NodeName, Condition),
}

/// As much of a node as is worth an event when it changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub presence: Presence,
    pub draining: bool,
    pub gpus_quarantined: u32,
}

impl Node {
    pub(crate) fn condition(&self) -> Condition {
        let gpus_quarantined = self.health.quarantine.len() as u32;
        Condition { presence: self.presence, draining: self.drain.is_some(), gpus_quarantined }
    }
}

impl Happening {
    pub fn job(&self) -> Option<JobId> {
        match *self {
            Self::Submitted(job) | Self::Held { job, .. } | Self::Released { job, .. } | Self::Ended(job, _) => {
                Some(job)
            }
            Self::Started(attempt) | Self::Stopping(attempt) | Self::Requeued(attempt) => Some(attempt.job),
            Self::Node(..) => None,
        }
    }
}

impl State {
    /// 0 before the first.
    pub fn last_event(&self) -> u64 {
        self.events.back().map_or(0, |event| event.number)
    }

    /// Those that are still kept, oldest first.
    pub fn events_after(&self, number: u64) -> impl DoubleEndedIterator<Item = &Event> {
        let later = self.last_event().saturating_sub(number).min(self.events.len() as u64) as usize;
        (self.events.len() - later..self.events.len()).map(|position| &self.events[position])
    }

    pub(crate) fn record(&mut self, what: Happening) {
        self.events.push_back(Event { number: self.last_event() + 1, at: self.now, what });
        if self.events.len() > EVENTS_KEPT {
            self.events.pop_front();
        }
    }
}
