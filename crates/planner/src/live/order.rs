//! Who goes next: budgets by their standing, then priority and waiting inside each, then users in turn.

use std::{cmp::Reverse, collections::btree_set};

use imbl::OrdMap;
use slotwise_model::{Span, Timestamp, UserName};

use super::{
    Scene, Strategy,
    line::{Ask, Line, Ticket},
};

/// Waiting this long is worth one level of priority.
const AGEING_STEP: Span = Span::from_hours(8);
const PRIORITY_LEVELS: i64 = 10;
/// Having waited out the whole range of priorities, a job is overdue, and priority no longer counts against it.
const OVERDUE_AFTER: i64 = (PRIORITY_LEVELS - 1) * AGEING_STEP.as_millis();

/// The first job of a lane that a pass has not started.
#[derive(Debug, Clone)]
pub struct Front<'a> {
    pub ask: &'a Ask,
    pub ticket: Ticket,
    rest: btree_set::Iter<'a, Ticket>,
}

/// The order in which users last had a job started. It is only a tie-break, so a new leader may forget it.
#[derive(Debug, Clone, Default)]
pub struct Turns {
    last: OrdMap<UserName, u64>,
    taken: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Debug,
    Funded,
    Free,
}

/// The order as it stands between two starts.
pub struct Order<'a> {
    pub scene: Scene<'a>,
    /// Of each budget.
    pub ranks: Vec<usize>,
    pub turns: &'a Turns,
}

impl Ticket {
    pub fn overdue_at(self, nodes: u32) -> Timestamp {
        self.since + Span::from_millis(OVERDUE_AFTER / ageing_rate(nodes))
    }
}

/// Each of a gang's nodes waits, and they have then still to be lined up.
fn ageing_rate(nodes: u32) -> i64 {
    if nodes > 1 { 2 * i64::from(nodes) } else { 1 }
}

impl Turns {
    pub fn take(&mut self, user: &UserName) {
        self.taken += 1;
        self.last.insert(user.clone(), self.taken);
    }
}

impl<'a> Front<'a> {
    pub fn all(line: &'a Line) -> Vec<Self> {
        let fronts = line.lanes().filter_map(|(ask, lane)| {
            let mut rest = lane.iter();
            Some(Self { ask, ticket: *rest.next()?, rest })
        });
        fronts.collect()
    }

    /// Moves `fronts[index]` on to the next job of its lane, or removes it.
    pub fn advance(fronts: &mut Vec<Self>, index: usize) {
        match fronts[index].rest.next() {
            Some(&next) => fronts[index].ticket = next,
            None => drop(fronts.swap_remove(index)),
        }
    }
}

impl Order<'_> {
    /// The position of the job that goes first. `skips` says whether a debug job may skip the line.
    pub fn first(&self, fronts: &[Front], skips: impl Fn(&Ask) -> bool) -> Option<usize> {
        if self.scene.strategy == Strategy::Fifo {
            return (0..fronts.len()).min_by_key(|&index| fronts[index].ticket);
        }
        let group = |ask: &Ask| {
            let tier = match ask.terms {
                terms if terms.is_free() => Tier::Free,
                terms if terms.debug && skips(ask) => Tier::Debug,
                _ => Tier::Funded,
            };
            (tier, self.ranks[ask.terms.budget])
        };
        let leading = fronts.iter().map(|front| group(front.ask)).min()?;
        let rivals: Vec<_> = fronts.iter().enumerate().filter(|(_, front)| group(front.ask) == leading).collect();
        let seniority = |front: &Front| (Reverse(self.level(front.ask, front.ticket)), front.ticket.job);
        let (_, senior) = rivals.iter().min_by_key(|(_, front)| seniority(front))?;

        // Waiting has decided which priority is served. Among its jobs, users take turns.
        let peers = rivals.iter().filter(|(_, front)| front.ask.terms.priority == senior.ask.terms.priority);
        peers.min_by_key(|(_, front)| (self.turns.last.get(&front.ask.user), seniority(front))).map(|&(index, _)| index)
    }

    /// Priority with ageing, in milliseconds of waiting.
    fn level(&self, ask: &Ask, ticket: Ticket) -> i64 {
        let waited = self.scene.now.since(ticket.since).as_millis().saturating_mul(ageing_rate(ask.shape.nodes));
        let priority = if waited >= OVERDUE_AFTER { PRIORITY_LEVELS } else { ask.terms.priority.get().into() };
        waited.saturating_add(priority * AGEING_STEP.as_millis())
    }
}
