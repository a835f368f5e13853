//! What has happened lately, in order. It is in the state, so a reader keeps its place through a failover.

use crate::{Event, EventKind, State};

const EVENTS_KEPT: usize = 50_000;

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

    pub(crate) fn record(&mut self, what: EventKind) {
        self.give_notice_of(&what);
        self.events.push_back(Event { number: self.last_event() + 1, at: self.now, what });
        if self.events.len() > EVENTS_KEPT {
            self.events.pop_front();
        }
    }
}
