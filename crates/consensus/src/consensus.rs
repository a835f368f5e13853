//! A running replica of the log, as the rest of the program sees it.

use std::{
    fs::File,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, AtomicUsize},
    },
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use openraft::{Instant as _, LinearizerOption, RaftMetrics, ReadPolicy, ServerState, async_runtime::WatchReceiver};
use slotwise_model::Timestamp;
use slotwise_state::{Author, Command, Entry, Outcome, Refusal, State};
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

use crate::{
    Failure, Member, Settings, acknowledged::Acknowledged, archive::Archive, clock::Clock, failure::FirstFailure,
    formats::ENTRY, log::Log, machine::Raft, proposer::Proposal, records::Types, routes::Routes,
};

/// Longer than any commit under a working quorum, and short enough that a client still has time to try elsewhere.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
/// Entries that a follower may have yet to apply and still count as current: a busy moment, not a catching up.
const LAG_MAX: u64 = 16;

/// This replica cannot answer for the control plane. A write that gets this may or may not have happened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("this replica is not the working leader")]
pub struct Unavailable;

#[derive(Clone)]
pub struct Consensus(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub settings: Settings,
    pub raft: Raft,
    pub log: Log,
    pub clock: Arc<Clock>,
    pub first_failure: FirstFailure,
    pub leader_term: watch::Sender<Option<LeaderTerm>>,
    pub proposals: mpsc::UnboundedSender<Proposal>,
    pub admissions: tokio::sync::Mutex<()>,
    pub state: watch::Receiver<Arc<State>>,
    /// When the last round began in which a quorum confirmed this leader.
    pub confirmed: tokio::sync::Mutex<Instant>,
    pub leader_heard: Mutex<Option<Instant>>,
    pub acknowledged: Mutex<Option<Acknowledged>>,
    pub runtime: Handle,
    /// How many of the other replicas were of an earlier version when they were last dialed.
    pub older_peers: AtomicUsize,
    pub routes: Routes,
    pub archive: Mutex<Archive>,
    pub archived_up_to: AtomicU64,
    pub _folder_lock: File,
}

impl Consensus {
    /// Resolves if the replica has to stop.
    pub async fn failure(&self) -> Failure {
        self.0.first_failure.raised().await
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub fn me(&self) -> &Member {
        &self.0.settings.member
    }

    /// The control plane's time, which never steps.
    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    /// How far this machine's time of day is ahead of the control plane's, in milliseconds.
    pub fn skew_millis(&self) -> i64 {
        self.0.clock.skew_millis()
    }

    /// What this replica has applied, which may be behind.
    pub fn state(&self) -> Arc<State> {
        self.0.state.borrow().clone()
    }

    /// What this replica has applied, if it hears a leader and is not far behind it.
    pub fn current_state(&self) -> Option<Arc<State>> {
        let metrics = self.metrics();
        let [committed, applied] =
            [metrics.cluster_committed, metrics.last_applied].map(|id| id.map_or(0, |id| id.index));
        self.leader().filter(|_| committed <= applied + LAG_MAX).map(|_| self.state())
    }

    pub fn watch_state(&self) -> watch::Receiver<Arc<State>> {
        self.0.state.clone()
    }

    pub fn leader_term(&self) -> Option<LeaderTerm> {
        *self.0.leader_term.borrow()
    }

    pub fn watch_leader_term(&self) -> watch::Receiver<Option<LeaderTerm>> {
        self.0.leader_term.subscribe()
    }

    /// The leader, if that is this replica at work or one that it has just heard from.
    pub fn leader(&self) -> Option<Member> {
        let metrics = self.metrics();
        let leader = metrics.current_leader?;
        let alive = if leader == metrics.id {
            self.leader_term().is_some()
        } else {
            self.hears_leader(self.0.settings.lease())
        };
        metrics.membership_config.get_node(&leader).filter(|_| alive).cloned()
    }

    /// A state with every write that was acknowledged before this call. Readers that wait together share one round of
    /// messages to the quorum.
    ///
    /// This and a proposal are boxed, since every node's waiting call would otherwise have room for them.
    pub fn read(&self, leader_term: LeaderTerm) -> BoxFuture<'_, Result<Arc<State>, Unavailable>> {
        let (asked, inner) = (Instant::now(), self.0.clone());
        let confirm = async move {
            let mut confirmed = inner.confirmed.lock().await;
            if *confirmed <= asked {
                let began = Instant::now();
                let round = LinearizerOption::from(ReadPolicy::ReadIndex).with_wait_timeout(inner.settings.patience());
                inner.raft.ensure_linearizable(round).await.ok()?;
                *confirmed = began;
            }
            Some(())
        };
        // On a task of its own, so that a reader who is not polled for a while holds up no other.
        let confirm = async { tokio::spawn(timeout(COMMIT_TIMEOUT, confirm)).await.ok()?.ok()? };
        Box::pin(async move { self.during(leader_term, confirm).await?.map(|()| self.state()).ok_or(Unavailable) })
    }

    /// Commits and applies a command, but only within `leader_term`: what one leader decided, no later one takes over.
    pub fn propose(
        &self,
        leader_term: LeaderTerm,
        author: Author,
        command: Command,
    ) -> BoxFuture<'_, Result<Result<Outcome, Refusal>, Unavailable>> {
        Box::pin(async move {
            let started = Instant::now();
            let result = self.during(leader_term, self.write(leader_term.term, author, command)).await??;
            metrics::histogram!("slotwise_commit_seconds").record(started.elapsed());
            Ok(result)
        })
    }

    async fn during<T>(&self, leader_term: LeaderTerm, work: impl Future<Output = T>) -> Result<T, Unavailable> {
        if self.leader_term() != Some(leader_term) || self.working_term() != Some(leader_term.term) {
            return Err(Unavailable);
        }
        let mut terms = self.watch_leader_term();
        tokio::select! {
            done = timeout(COMMIT_TIMEOUT, work) => done.map_err(|_| Unavailable),
            _ = terms.wait_for(|current| *current != Some(leader_term)) => Err(Unavailable),
        }
    }

    pub(crate) fn metrics(&self) -> RaftMetrics<Types> {
        self.0.raft.metrics().borrow_watched().clone()
    }

    pub(crate) fn heard_leader(&self) {
        *self.0.leader_heard.lock().unwrap() = Some(Instant::now());
    }

    pub(crate) fn hears_leader(&self, within: Duration) -> bool {
        self.0.leader_heard.lock().unwrap().is_some_and(|at| at.elapsed() < within)
    }
}

/// One unbroken stretch as a leader that has caught up, and hears from a quorum.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LeaderTerm {
    pub term: u64,
    pub since: Timestamp,
}

impl Consensus {
    /// The term in which this replica leads, if a quorum has answered it lately.
    pub fn working_term(&self) -> Option<u64> {
        let metrics = self.0.raft.metrics();
        let metrics = metrics.borrow_watched();
        let alone = metrics.membership_config.voter_ids().eq([metrics.id]);
        let answered = metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < self.0.settings.patience());
        (metrics.state == ServerState::Leader && (alone || answered)).then_some(metrics.current_term)
    }
}

impl Consensus {
    /// Commits and applies a command, but only while this replica leads in `term`.
    pub(crate) async fn write(
        &self,
        term: u64,
        author: Author,
        command: Command,
    ) -> Result<Result<Outcome, Refusal>, Unavailable> {
        let record = ENTRY.encode(&Entry { at: self.now(), author, command });
        let (answer, answered) = oneshot::channel();
        drop(self.0.proposals.send(Proposal { term, record: record.into(), answer }));
        answered.await.map_err(|_| Unavailable)
    }
}
