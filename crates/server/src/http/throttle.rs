//! Back-pressure on the API's callers. Past a limit a call is refused at once, and below it calls take turns, so that
//! however hard users push, an exit waits behind few of their writes and the planners keep their cores.

use std::{
    collections::HashMap,
    io,
    num::NonZeroU32,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use slotwise_model::{Span, UserName};
use tokio::{sync::Semaphore, task::spawn_blocking, time::sleep};

use crate::http::cost::Cost;

/// A user who has been quiet may make this long's worth of calls at once.
const BURST: Duration = Duration::from_secs(1);
/// Of all users together. Enough to fill each commit.
const WRITES_MAX: usize = 256;
/// Of one user, so that another's write waits for no place.
const OWN_WRITES_MAX: usize = 224;
/// A write takes one more place for each so many bytes.
const BYTES_A_PLACE: usize = 4 << 10;
/// What one user's commands may cost. The bursts allow the largest array to be submitted and cancelled.
const JOBS: Rate = Rate { a_second: 1000.0, burst: 220_000.0 };
const BYTES: Rate = Rate { a_second: (8 << 20) as f64, burst: (32 << 20) as f64 };
/// A write past those waits its turn. If that is further off than this, it is refused.
const WAIT_MAX: Duration = Duration::from_secs(5);
/// Before such a refusal, since reading a large call again and again would cost more than doing it.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
const COMPUTATIONS_MAX: usize = 2;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Overload {
    #[error("{0} is over the limit of {1} calls a second: slow down, or submit an array")]
    Rate(UserName, NonZeroU32),
    #[error("{0} has {1} calls under way, which is the limit: wait for many jobs in one call, or as an array")]
    Calls(UserName, usize),
    #[error("this replica has {0} connections, which is the limit: close some, or try again in a moment")]
    Connections(usize),
    #[error("too many large requests are on their way in: try again in a moment")]
    Bodies,
    #[error("{0} has submitted or changed very many jobs lately: try again in {1}")]
    Work(UserName, Span),
}

struct Rate {
    a_second: f64,
    burst: f64,
}

impl Rate {
    /// When what is owed `until` then would be paid up with `amount` more, and how long from `now` that is past the burst.
    fn charge(&self, until: Instant, amount: usize, now: Instant) -> (Instant, Duration) {
        let [more, burst] = [amount as f64, self.burst].map(|amount| Duration::from_secs_f64(amount / self.a_second));
        let until = until.max(now) + more.min(burst);
        (until, if amount == 0 { Duration::ZERO } else { (until - now).saturating_sub(burst) })
    }
}

pub(crate) struct Throttle {
    rate_max: NonZeroU32,
    /// Of one user.
    calls_max: usize,
    users: Mutex<HashMap<UserName, Allowance>>,
    writes: Semaphore,
    computations: Arc<Semaphore>,
}

struct Allowance {
    /// When its calls so far would be over, if they came at the highest rate.
    paid_up_at: Instant,
    /// Each of its calls that are under way has a clone.
    turns: Arc<Turns>,
}

struct Turns {
    user: UserName,
    /// The user's one place in the queue for computing.
    computing: Arc<Semaphore>,
    writes: Semaphore,
    /// By [`JOBS`] and by [`BYTES`].
    paid_up_at: Mutex<[Instant; 2]>,
}

/// One call that is within its user's limits.
pub(crate) struct Pass {
    throttle: Arc<Throttle>,
    own: Arc<Turns>,
}

impl Throttle {
    pub fn new(rate_max: NonZeroU32, calls_max: usize) -> Arc<Self> {
        let computations = Arc::new(Semaphore::new(COMPUTATIONS_MAX));
        Arc::new(Self {
            rate_max,
            calls_max,
            users: Mutex::default(),
            writes: Semaphore::new(WRITES_MAX),
            computations,
        })
    }

    pub fn admit(self: &Arc<Self>, user: UserName, now: Instant) -> Result<Pass, Overload> {
        let mut users = self.users.lock().unwrap();
        let fresh = || {
            let (computing, writes) = (Arc::new(Semaphore::new(1)), Semaphore::new(OWN_WRITES_MAX));
            Allowance {
                paid_up_at: now,
                turns: Arc::new(Turns { user: user.clone(), computing, writes, paid_up_at: [now; 2].into() }),
            }
        };
        let allowance = users.entry(user.clone()).or_insert_with(fresh);
        if allowance.paid_up_at >= now + BURST {
            return Err(Overload::Rate(user, self.rate_max));
        } else if Arc::strong_count(&allowance.turns) > self.calls_max {
            return Err(Overload::Calls(user, self.calls_max));
        }
        allowance.paid_up_at = allowance.paid_up_at.max(now) + Duration::from_secs(1) / self.rate_max.get();
        Ok(Pass { throttle: self.clone(), own: allowance.turns.clone() })
    }
}

impl Pass {
    pub async fn write<T>(&self, cost: Cost, write: impl Future<Output = T>) -> Result<T, Overload> {
        match self.charge(cost, Instant::now()) {
            Ok(Duration::ZERO) => {}
            Ok(wait) => sleep(wait).await,
            Err(overload) => return Err((sleep(REFUSAL_PAUSE).await, overload).1),
        }
        let places = (1 + cost.bytes / BYTES_A_PLACE + cost.jobs).min(OWN_WRITES_MAX) as u32;
        let _turns = (self.own.writes.acquire_many(places).await, self.throttle.writes.acquire_many(places).await);
        Ok(write.await)
    }

    /// Returns how long the write has to wait.
    fn charge(&self, cost: Cost, now: Instant) -> Result<Duration, Overload> {
        let mut paid_up_at = self.own.paid_up_at.lock().unwrap();
        let (jobs, bytes) = (JOBS.charge(paid_up_at[0], cost.jobs, now), BYTES.charge(paid_up_at[1], cost.bytes, now));
        let further = if cost.is_relief { Duration::from_secs_f64(JOBS.burst / JOBS.a_second) } else { Duration::ZERO };
        let wait = jobs.1.max(bytes.1).saturating_sub(further);
        if wait > WAIT_MAX {
            return Err(Overload::Work(self.own.user.clone(), Span::from(wait).rough()));
        }
        *paid_up_at = [jobs.0, bytes.0];
        Ok(wait)
    }

    pub async fn turn_to_compute(&self) -> impl Send + use<> {
        (self.own.computing.clone().acquire_owned().await, self.throttle.computations.clone().acquire_owned().await)
    }

    /// For what walks many jobs or nodes. Users take turns, however many calls each has waiting.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        let turns = self.turn_to_compute().await;
        // The thread keeps the turns, since it goes on if the caller hangs up.
        Ok(spawn_blocking(move || (work(), drop(turns)).0).await?)
    }
}

impl Overload {
    /// The label of [`crate::capacity::REFUSED_FOR_LOAD`].
    pub fn limit(&self) -> &'static str {
        match self {
            Self::Rate(..) | Self::Work(..) => "rate",
            Self::Calls(..) => "calls",
            Self::Connections(_) => "connections",
            Self::Bodies => "bodies",
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use futures::FutureExt;

    use super::*;

    fn pass(throttle: &Arc<Throttle>, user: &str, now: Instant) -> Result<Pass, Overload> {
        throttle.admit(user.parse().unwrap(), now)
    }

    #[test]
    fn a_user_gets_a_burst_and_then_the_rate_whatever_another_does() {
        let (throttle, start) = (Throttle::new(NonZeroU32::new(100).unwrap(), 1), Instant::now());
        let admitted = |user, millis| {
            (0..1000).filter(|_| pass(&throttle, user, start + Duration::from_millis(millis)).is_ok()).count()
        };
        assert_eq!([admitted("ann", 0), admitted("ann", 0), admitted("bob", 0)], [100, 0, 100]);
        assert_eq!([admitted("ann", 250), admitted("ann", 60_000)], [25, 100]);
    }

    #[test]
    fn a_user_who_churns_large_arrays_is_slowed_and_can_still_cancel_and_submit_single_jobs() {
        let (throttle, now) = (Throttle::new(NonZeroU32::MAX, 10), Instant::now());
        let charge = |user, jobs, is_relief, secs| {
            let cost = Cost { jobs, bytes: 100, is_relief };
            pass(&throttle, user, now)
                .unwrap()
                .charge(cost, now + Duration::from_secs(secs))
                .ok()
                .map(|it| it.as_secs())
        };
        assert_eq!([0, 1, 2].map(|_| charge("ann", 100_000, false, 0)), [Some(0), Some(0), None]);
        assert_eq!([charge("ann", 23_000, false, 0), charge("ann", 0, false, 0)], [Some(3), Some(0)]);
        assert_eq!([charge("ann", 100_000, true, 0), charge("bob", 100_000, false, 0)], [Some(0); 2]);
        assert_eq!([150, 210].map(|secs| charge("ann", 100_000, false, secs)), [None, Some(0)]);
    }

    #[test]
    fn a_user_with_too_many_calls_under_way_is_refused_until_one_ends() {
        let (throttle, now) = (Throttle::new(NonZeroU32::MAX, 3), Instant::now());
        let mut under_way: Vec<_> = (0..10).flat_map(|_| pass(&throttle, "ann", now)).collect();
        assert!(under_way.len() == 3 && pass(&throttle, "bob", now).is_ok());
        under_way.pop();
        assert!(pass(&throttle, "ann", now).is_ok());
    }

    #[tokio::test]
    async fn one_users_slow_calls_keep_no_other_waiting() {
        let (throttle, barrier) = (Throttle::new(NonZeroU32::MAX, 100), Arc::new(Barrier::new(2)));
        let [ann, bob] = ["ann", "bob"].map(|user| pass(&throttle, user, Instant::now()).unwrap());
        let mut hers: Vec<_> =
            vec![barrier.clone(); 10].into_iter().map(|barrier| ann.compute(move || barrier.wait()).boxed()).collect();
        assert!(hers.iter_mut().all(|call| call.now_or_never().is_none()));
        assert_eq!(bob.compute(|| 7).await.unwrap(), 7);
        barrier.wait();
    }
}
