//! Which calls that change nothing get a record in the audit trail. Without a bound, anyone could make the log grow.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use slotwise_model::{JobId, UserName};

const PERIOD: Duration = Duration::from_secs(60);
/// Of one user in a period. The rest are counted in the next record.
const REFUSALS_MAX: u64 = 100;
/// Of all unknown callers together. Records are kept for years, and anyone who reaches the port can cause these.
const UNKNOWN_REFUSALS_MAX: u64 = 2;

#[derive(Default)]
pub(crate) struct AuditGate {
    /// When the period began, and the refusals in it.
    refusals: Mutex<HashMap<Option<UserName>, (Instant, u64)>>,
    reads: Mutex<HashMap<(UserName, JobId, &'static str), Instant>>,
}

impl AuditGate {
    /// Unset if it gets no record. Otherwise how many have gone without since the last.
    pub fn refusal(&self, user: Option<UserName>, now: Instant) -> Option<u64> {
        let most = if user.is_some() { REFUSALS_MAX } else { UNKNOWN_REFUSALS_MAX };
        let mut refusals = self.refusals.lock().unwrap();
        let (began, count) = refusals.entry(user).or_insert((now, 0));
        if now >= *began + PERIOD {
            *began = now;
            return Some(std::mem::replace(count, 1).saturating_sub(most));
        }
        *count += 1;
        (*count <= most).then_some(0)
    }

    /// Following a job's output takes many calls, and is recorded once in each period.
    pub fn is_read_recorded(&self, read: &(UserName, JobId, &'static str)) -> bool {
        self.reads.lock().unwrap().get(read).is_some_and(|at| at.elapsed() < PERIOD)
    }

    pub fn note_read(&self, read: (UserName, JobId, &'static str)) {
        let mut reads = self.reads.lock().unwrap();
        if reads.len().is_power_of_two() {
            reads.retain(|_, at| at.elapsed() < PERIOD);
        }
        reads.insert(read, Instant::now());
    }
}

#[test]
fn refusals_past_the_bound_are_counted_in_the_next_record_and_cost_no_other_user_theirs() {
    let (gate, now) = (AuditGate::default(), Instant::now());
    let refuse = |user: &str, at| gate.refusal(user.parse().ok(), at);
    assert_eq!((0..130).filter_map(|_| refuse("ann", now)).count(), 100);
    assert_eq!((0..130).filter_map(|_| gate.refusal(None, now)).count(), 2);
    assert_eq!(
        [refuse("bob", now), refuse("ann", now + PERIOD), refuse("ann", now + PERIOD)],
        [Some(0), Some(30), Some(0)]
    );
}
