//! The control plane's clock.
//!
//! Contracts and charges are differences of its readings, so it must never step: not when an operator sets a machine's
//! time, and not when leadership moves to a machine whose time is wrong. It runs on the monotonic clock, followers keep
//! to the leader's, and the leader edges it toward the time of day.

use std::{
    sync::Mutex,
    time::{Instant, SystemTime},
};

use slotwise_model::{Span, Timestamp};

pub(crate) struct Clock {
    origin: Instant,
    setting: Mutex<Setting>,
}

struct Setting {
    at_origin: Timestamp,
    /// It has been a leader's, or been set by one that was. Until then it is only this machine's guess.
    agreed: bool,
}

const NUDGE: Span = Span::from_millis(1);

impl Clock {
    pub fn new() -> Self {
        let at_origin = SystemTime::now().into();
        Self { origin: Instant::now(), setting: Mutex::new(Setting { at_origin, agreed: false }) }
    }

    /// Keeps a machine whose time was set back from starting before the last command that it holds.
    pub fn not_before(&self, last: Timestamp) {
        let mut setting = self.setting.lock().unwrap();
        setting.at_origin = setting.at_origin.max(last - self.origin.elapsed().into());
    }

    pub fn now(&self) -> Timestamp {
        self.setting.lock().unwrap().at_origin + self.origin.elapsed().into()
    }

    pub fn agreed(&self) -> Option<Timestamp> {
        let agreed = self.setting.lock().unwrap().agreed;
        agreed.then(|| self.now())
    }

    /// Takes another replica's reading. That may have been long on its way, so an early one moves this only a little.
    pub fn follow(&self, theirs: Timestamp) {
        let mut setting = self.setting.lock().unwrap();
        let at_origin = theirs - self.origin.elapsed().into();
        setting.at_origin = if setting.agreed { at_origin.max(setting.at_origin - NUDGE) } else { at_origin };
        setting.agreed = true;
    }

    /// The leader calls this once a second, which changes the clock's rate by at most 0.1%.
    pub fn lead(&self) {
        let mut setting = self.setting.lock().unwrap();
        let by_the_wall = Timestamp::from(SystemTime::now()) - self.origin.elapsed().into();
        setting.at_origin = by_the_wall.clamp(setting.at_origin - NUDGE, setting.at_origin + NUDGE);
        setting.agreed = true;
    }

    /// How far this machine's time of day is ahead, in milliseconds.
    pub fn skew_millis(&self) -> i64 {
        Timestamp::from(SystemTime::now()).as_millis() - self.now().as_millis()
    }
}
