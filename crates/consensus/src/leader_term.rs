//! Whether this replica is a working leader.
//!
//! openraft calls a replica the leader even when it has lost its quorum, or has just woken from a pause. One that acted
//! on that would blame its nodes for a silence that was its own.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use openraft::{ReadPolicy, async_runtime::WatchReceiver};
use slotwise_model::Role;
use slotwise_state::{Author, Command, NewGrant, Permission, State};

use crate::{Bootstrap, Consensus, LeaderTerm};

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

impl Consensus {
    pub(crate) async fn track_leader_term(self) -> Result<Infallible, slotwise_actors::Failure> {
        let mut bootstrap = Bootstrap::read(&self.0.settings.folder)?;
        let (inner, mut changes) = (&self.0, self.0.raft.metrics());
        let mut last_nudge = Instant::now();
        loop {
            let asleep_since = Instant::now();
            let current = self.leader_term();
            if current.is_some() {
                tokio::time::sleep(CHECK_INTERVAL).await;
            } else {
                let _ = tokio::time::timeout(CHECK_INTERVAL, changes.changed()).await;
            }
            let (term, stalled) = (self.working_term(), asleep_since.elapsed() > inner.settings.patience());
            match (current, term) {
                (Some(leader_term), Some(term)) if leader_term.term == term && !stalled => {
                    if last_nudge.elapsed() >= Duration::from_secs(1) {
                        last_nudge = Instant::now();
                        inner.clock.lead();
                    }
                }
                (Some(leader_term), _) => {
                    tracing::warn!(term = leader_term.term, "no longer the working leader");
                    inner.leader_term.send_replace(None);
                }
                (None, Some(term)) => self.begin_term(term, bootstrap.as_ref()).await,
                (None, None) => {}
            }
            if self.state().id().is_some()
                && bootstrap.take().is_some()
                && let Err(failure) = Bootstrap::use_up(&inner.settings.folder)
            {
                inner.first_failure.raise(failure);
            }
        }
    }

    async fn begin_term(&self, term: u64, bootstrap: Option<&Bootstrap>) {
        let caught_up = self.0.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        if !matches!(tokio::time::timeout(self.0.settings.patience(), caught_up).await, Ok(Ok(_))) {
            return;
        }
        if !self.state().is_upgraded() {
            let _ = self.write(term, Author::Scheduler, Command::Upgrade { rules: State::RULES }).await;
        }
        if let (None, Some(Bootstrap { id, founder, token, life })) = (self.state().id(), bootstrap.cloned()) {
            let name = "founder".parse().expect("a valid name");
            let founder = NewGrant { token, user: founder, name, permission: Permission::Act(Role::Admin), life };
            let _ = self.write(term, Author::Scheduler, Command::Found { id, founder }).await;
        }
        if self.state().id().is_some() && self.state().is_upgraded() && self.working_term() == Some(term) {
            self.0.clock.lead();
            tracing::info!(term, "leading");
            metrics::counter!("slotwise_reigns_total").increment(1);
            self.0.leader_term.send_replace(Some(LeaderTerm { term, since: self.now() }));
        }
    }
}
