//! The actor that delivers the outbox. A notice leaves it only once delivered, so after a failover one may come twice.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use slotwise_actors::Failure;
use slotwise_model::{Occasion, Span};
use slotwise_state::{Command, Notice, State};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::leader::{contacts::Contacts, couriers::Couriers, leadership::Leadership};

const INTERVAL: Duration = Duration::from_millis(200);
/// Idle jobs are looked for once in this many intervals.
const IDLE_LOOK_ONE_IN: u64 = 10;
/// Of destinations. Each gets its notices one at a time, in order.
const AT_ONCE_MAX: usize = 64;
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(600));
const GIVEN_UP_AFTER: Span = Span::from_days(1);

#[derive(Clone)]
pub(crate) struct Notifier {
    pub leadership: Leadership,
    pub contacts: Contacts,
}

impl Notifier {
    pub async fn run(self) -> Result<Infallible, Failure> {
        let (couriers, mut ticks, mut turn) = (Couriers::default(), interval(INTERVAL), 0);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // For each destination that is being sent to, `None`. For each that has failed, when to try again.
        let (mut busy, mut sending) = (BTreeMap::<String, Option<Instant>>::new(), FuturesUnordered::new());
        loop {
            tokio::select! {
                Some((to, again_at)) = sending.next() => match again_at {
                    Some(at) => _ = busy.insert(to, Some(at)),
                    None => _ = busy.remove::<String>(&to),
                },
                _ = ticks.tick() => {
                    turn += 1;
                    if turn % IDLE_LOOK_ONE_IN == 0 {
                        self.note_idle_jobs(&self.leadership.state()).await;
                    }
                }
            }
            busy.retain(|_, again_at| again_at.is_none_or(|at| at > Instant::now()));
            for (&number, notice) in self.leadership.state().outbox() {
                if sending.len() < AT_ONCE_MAX && !busy.contains_key(&notice.to) {
                    busy.insert(notice.to.clone(), None);
                    sending.push(self.deliver(&couriers, number, notice.clone()));
                }
            }
        }
    }

    /// Returns the destination, and when to try it again if it failed.
    async fn deliver(&self, couriers: &Couriers, number: u64, notice: Notice) -> (String, Option<Instant>) {
        let (state, age) = (self.leadership.state(), self.leadership.now().since(notice.at));
        let id = format!("{}-{}-{number}", state.id().unwrap_or_default(), notice.at.as_millis());
        let sent = match state.policy().allows_notice_to(&notice.to) {
            true => couriers.send(state.policy().mail_relay.as_deref(), &id, &notice).await,
            false => Ok(()),
        };
        if let Err(why) = sent {
            tracing::warn!(job = notice.job.0, user = %notice.user, why, "a notice was not delivered");
            if age < GIVEN_UP_AFTER {
                return (notice.to, Some(Instant::now() + (Duration::from(age) / 2).clamp(PAUSES.0, PAUSES.1)));
            }
        }
        // It fails only as the term ends.
        let is_cleared = self.leadership.propose(Command::ClearNotices { numbers: vec![number] }).await.is_ok();
        (notice.to, (!is_cleared).then(|| Instant::now() + PAUSES.0))
    }

    async fn note_idle_jobs(&self, state: &State) {
        let has_destinations = state.policy().webhooks.is_some() || state.policy().mail_domains.is_some();
        let running = state.running().iter().take_while(|_| has_destinations).map(|id| &state.jobs()[id]);
        let watched =
            running.filter(|job| job.spec.notify.on.contains(&Occasion::Idle)).filter_map(|job| job.current());
        let is_idle = |attempt: &&_| {
            self.contacts.activity_of(attempt).is_some_and(|it| it.idle_for > state.policy().idle_after())
        };
        for attempt in
            Vec::from_iter(watched.filter(|attempt| !attempt.was_idle).filter(is_idle).map(|attempt| attempt.id))
        {
            let _ = self.leadership.propose(Command::Idle { attempt }).await;
        }
    }
}
