//! Who goes next: the kind of job first, then its points, then users in turn.

use std::cmp::Reverse;

use imbl::OrdMap;
use slotwise_model::{JobId, Span, Timestamp, UserName};

use crate::{
    Strategy,
    inputs::Inputs,
    order::{
        groups::{GroupHead, QueueEntry},
        points::{FOR_OVERDUE, OVERDUE_AFTER, WAIT_FOR_POINT, ageing_rate, overdue_after},
        terms::JobKind,
    },
};

/// The order in which users last had a job started. It is only a tie-break, so a new leader may forget it.
#[derive(Debug, Clone, Default)]
pub struct Turns {
    last: OrdMap<UserName, u64>,
    taken: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Debug,
    Funded,
    Free,
}

/// Its points inside its budget, in milliseconds of waiting. The least goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority(Reverse<i64>, JobId);

impl QueueEntry {
    pub fn overdue_at(self, nodes: u32) -> Timestamp {
        self.since + overdue_after(nodes)
    }

    fn age(self, nodes: u32, now: Timestamp) -> Span {
        Span::from_millis(now.since(self.since).as_millis().saturating_mul(ageing_rate(nodes)))
    }

    /// Against the jobs of other budgets, where priority counts for nothing.
    pub fn outward_points(self, kind: &JobKind, inputs: Inputs) -> f64 {
        if inputs.strategy.is_rival() {
            return 0.0;
        }
        let age = self.age(kind.shape.nodes, inputs.now).min(OVERDUE_AFTER);
        f64::from(kind.terms.brevity) + age.as_secs_f64() / WAIT_FOR_POINT.as_secs_f64()
    }
}

impl Turns {
    pub fn take(&mut self, user: &UserName) {
        self.taken += 1;
        self.last.insert(user.clone(), self.taken);
    }

    /// Zero for a user who has had none.
    pub fn last(&self, user: &UserName) -> u64 {
        self.last.get(user).copied().unwrap_or(0)
    }
}

impl Tier {
    /// `skips` says whether a debug job may skip the line.
    pub fn of(kind: &JobKind, skips: impl Fn(&JobKind) -> bool) -> Self {
        match kind.terms {
            terms if terms.scavenges => Self::Free,
            terms if terms.debug && skips(kind) => Self::Debug,
            _ => Self::Funded,
        }
    }
}

impl Seniority {
    pub fn of(&GroupHead { kind, entry, .. }: &GroupHead, inputs: Inputs) -> Self {
        if inputs.strategy == Strategy::Fifo {
            return Self(Reverse(inputs.now.since(entry.since).as_millis()), entry.job);
        }
        let age = entry.age(kind.shape.nodes, inputs.now);
        let points = if age >= OVERDUE_AFTER { FOR_OVERDUE + kind.terms.brevity } else { kind.class.points };
        Self(Reverse(age.as_millis().saturating_add(i64::from(points) * WAIT_FOR_POINT.as_millis())), entry.job)
    }
}
