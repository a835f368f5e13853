//! Back-pressure on the API's callers. Past a limit a call is refused at once, and below it calls take turns, so that
//! however hard users push, an exit waits behind few of their writes and the planners keep their cores.

use std::{
    collections::HashMap,
    io,
    num::NonZeroU32,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use slotwise_model::UserName;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
};

use crate::telemetry::REFUSED_FOR_LOAD;

/// A user who has been quiet may make this long's worth of calls at once.
const BURST: Duration = Duration::from_secs(1);
/// Of one user's calls that are writing or computing, or waiting to. One that waits for a job is none of these.
const AT_WORK_MAX: usize = 1024;
/// Of all users together. Enough to fill each commit.
const WRITES_MAX: usize = 256;
const COMPUTATIONS_MAX: usize = 2;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Overload {
    #[error("{0} is over the limit of {1} calls a second: slow down, or submit an array")]
    Rate(UserName, NonZeroU32),
    #[error("{0} has {AT_WORK_MAX} calls under way, which is the limit: wait for their answers")]
    AtWork(UserName),
    #[error("this replica has {0} connections, which is the limit: close some, or try again in a moment")]
    Connections(usize),
    #[error("too many large requests are on their way in: try again in a moment")]
    Bodies,
}

/// `Retry-After` tells a client that this refusal, unlike that of a full queue, passes by itself.
impl IntoResponse for Overload {
    fn into_response(self) -> Response {
        let limit = match self {
            Self::Rate(..) => "rate",
            Self::AtWork(_) => "calls",
            Self::Connections(_) => "connections",
            Self::Bodies => "bodies",
        };
        metrics::counter!(REFUSED_FOR_LOAD, "limit" => limit).increment(1);
        (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")], self.to_string()).into_response()
    }
}

pub(crate) struct Throttle {
    rate_max: NonZeroU32,
    users: Mutex<HashMap<UserName, Allowance>>,
    writes: Semaphore,
    computations: Arc<Semaphore>,
}

struct Allowance {
    /// When its calls so far would be over, if they came at the highest rate.
    paid_up_at: Instant,
    at_work: Arc<Semaphore>,
}

/// One call that is within its user's rate.
pub(crate) struct Pass {
    throttle: Arc<Throttle>,
    user: UserName,
    at_work: Arc<Semaphore>,
}

impl Throttle {
    pub fn new(rate_max: NonZeroU32) -> Arc<Self> {
        let computations = Arc::new(Semaphore::new(COMPUTATIONS_MAX));
        Arc::new(Self { rate_max, users: Mutex::default(), writes: Semaphore::new(WRITES_MAX), computations })
    }

    pub fn admit(self: &Arc<Self>, user: UserName, now: Instant) -> Result<Pass, Overload> {
        let mut users = self.users.lock().unwrap();
        let fresh = || Allowance { paid_up_at: now, at_work: Arc::new(Semaphore::new(AT_WORK_MAX)) };
        let allowance = users.entry(user.clone()).or_insert_with(fresh);
        if allowance.paid_up_at >= now + BURST {
            return Err(Overload::Rate(user, self.rate_max));
        }
        allowance.paid_up_at = allowance.paid_up_at.max(now) + Duration::from_secs(1) / self.rate_max.get();
        Ok(Pass { throttle: self.clone(), user, at_work: allowance.at_work.clone() })
    }
}

impl Pass {
    pub async fn write<T>(&self, write: impl Future<Output = T>) -> Result<T, Overload> {
        let _turn = (self.begin_work()?, self.throttle.writes.acquire().await);
        Ok(write.await)
    }

    /// For what walks many jobs or nodes.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<io::Result<T>, Overload> {
        // The thread keeps the turn, since it goes on if the caller hangs up.
        let turn = (self.begin_work()?, self.throttle.computations.clone().acquire_owned().await);
        Ok(spawn_blocking(move || (work(), drop(turn)).0).await.map_err(io::Error::from))
    }

    fn begin_work(&self) -> Result<OwnedSemaphorePermit, Overload> {
        self.at_work.clone().try_acquire_owned().map_err(|_| Overload::AtWork(self.user.clone()))
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::FutureExt;

    use super::*;

    fn pass(throttle: &Arc<Throttle>, user: &str, now: Instant) -> Result<Pass, Overload> {
        throttle.admit(user.parse().unwrap(), now)
    }

    #[test]
    fn a_user_gets_a_burst_and_then_the_rate_whatever_another_does() {
        let (throttle, start) = (Throttle::new(NonZeroU32::new(100).unwrap()), Instant::now());
        let admitted = |user, millis| {
            (0..1000).filter(|_| pass(&throttle, user, start + Duration::from_millis(millis)).is_ok()).count()
        };
        assert_eq!([admitted("ann", 0), admitted("ann", 0), admitted("bob", 0)], [100, 0, 100]);
        assert_eq!([admitted("ann", 250), admitted("ann", 60_000)], [25, 100]);
    }

    #[test]
    fn a_user_with_too_many_writes_under_way_is_refused_and_another_only_waits() {
        let throttle = Throttle::new(NonZeroU32::MAX);
        let [ann, bob] = ["ann", "bob"].map(|user| pass(&throttle, user, Instant::now()).unwrap());
        let mut stuck: Vec<_> = (0..AT_WORK_MAX).map(|_| ann.write(pending::<()>()).boxed()).collect();
        assert!(stuck.iter_mut().all(|write| write.now_or_never().is_none()));
        assert!(matches!(ann.write(ready(())).now_or_never(), Some(Err(Overload::AtWork(_)))));
        let mut waiting = bob.write(ready(())).boxed();
        assert!((&mut waiting).now_or_never().is_none());
        drop(stuck);
        assert!(matches!(waiting.now_or_never(), Some(Ok(()))));
    }
}
