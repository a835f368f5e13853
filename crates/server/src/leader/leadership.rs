//! The right to act as the leader, for one term.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use slotwise_consensus::{Consensus, LeaderTerm, Unavailable};
use slotwise_model::Timestamp;
use slotwise_protocol::HEARTBEAT_INTERVAL;
use slotwise_state::{Author, Command, Outcome, Refusal, State};
use tokio::sync::watch;

/// Of all nodes together. News is reported at once whatever this is, and a dead node is found by its link, so it only sets how soon
/// an agent that hangs is noticed.
const HEARTBEATS_A_SECOND_MAX: u32 = 1000;
const HEARTBEATS_MISSED: u32 = 3;
const RESTART_TIME: Duration = Duration::from_secs(3);
/// In a small fleet.
pub(crate) const PATIENCE_MIN: Duration =
    HEARTBEAT_INTERVAL.saturating_mul(HEARTBEATS_MISSED).saturating_add(RESTART_TIME);

#[derive(Clone)]
pub(crate) struct Leadership {
    pub consensus: Consensus,
    pub term: LeaderTerm,
    pub began: Instant,
    /// Its sender is dropped with the leader's actors.
    alive: watch::Receiver<()>,
}

impl Leadership {
    /// It lasts as long as the second value.
    pub fn begin(consensus: Consensus, term: LeaderTerm) -> (Self, watch::Sender<()>) {
        let (keeper, alive) = watch::channel(());
        (Self { consensus, term, began: Instant::now(), alive }, keeper)
    }

    pub fn is_current(&self) -> bool {
        self.alive.has_changed().is_ok() && self.consensus.leader_term() == Some(self.term)
    }

    pub async fn ended(&self) {
        let _ = self.alive.clone().changed().await;
    }

    pub fn now(&self) -> Timestamp {
        self.consensus.now()
    }

    /// What this replica has applied. Another may lead by now: see [`Self::read`].
    pub fn state(&self) -> Arc<State> {
        self.consensus.state()
    }

    /// A state with every write that was acknowledged before this call.
    pub async fn read(&self) -> Result<Arc<State>, Unavailable> {
        self.consensus.read(self.term).await
    }

    /// Proposes a command in the scheduler's own name.
    pub fn propose(&self, command: Command) -> impl Future<Output = Result<Result<Outcome, Refusal>, Unavailable>> {
        self.consensus.propose(self.term, Author::Scheduler, command)
    }

    /// A node is silent once it has missed a few heartbeats, and had time to be restarted.
    pub fn patience(&self) -> Duration {
        HEARTBEATS_MISSED * self.heartbeat() + RESTART_TIME
    }

    /// How often a node with no news reports.
    pub fn heartbeat(&self) -> Duration {
        let nodes = self.state().nodes().len();
        HEARTBEAT_INTERVAL.max(Duration::from_secs(nodes as u64) / HEARTBEATS_A_SECOND_MAX)
    }
}
