//! Putting commands in the log, in batches.
//!
//! A round of Raft costs every replica a write to disk and several messages, however little it carries. So one round is
//! under way at a time, and whatever has been proposed meanwhile makes the next. A lone command waits for nothing.

use std::{convert::Infallible, sync::Arc, time::Duration};

use openraft::{
    errors::{ClientWriteError, ForwardReason},
    impls::{ProgressResponder, leader_id_adv::LeaderId},
};
use serde_bytes::ByteBuf;
use slotwise_state::{Outcome, Refusal};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use crate::{machine::Raft, records::Batch};

/// A batch is closed once it has this much.
const BATCH_BYTES: usize = 256 << 10;
/// After a large batch the next is left to fill, for a millisecond for each so many commands, up to the most below.
const COMMANDS_A_PAUSE: usize = 4;
const PAUSE_MAX: Duration = Duration::from_millis(5);
const PAUSE_FOR_LEASE: Duration = Duration::from_millis(10);

pub(crate) struct Proposal {
    pub term: u64,
    pub record: ByteBuf,
    /// Dropped if the outcome is not known.
    pub answer: oneshot::Sender<Result<Outcome, Refusal>>,
}

#[derive(Clone)]
pub(crate) struct Proposer {
    pub raft: Raft,
    pub heartbeat: Duration,
    /// It needs no bound of its own: each proposal has a caller waiting, and those are bounded.
    pub queue: Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<Proposal>>>,
}

impl Proposer {
    pub async fn run(self) -> Result<Infallible, slotwise_actors::Failure> {
        let mut queue = self.queue.lock().await;
        loop {
            let first = queue.recv().await.ok_or("the replica has stopped")?;
            let (mut bytes, mut batch) = (first.record.len(), vec![first]);
            while bytes < BATCH_BYTES
                && let Ok(next) = queue.try_recv()
            {
                bytes += next.record.len();
                batch.push(next);
            }
            // Only the latest term can still commit, and a caller who has given up has been told as much.
            let term = batch.iter().map(|proposal| proposal.term).max().unwrap_or_default();
            batch.retain(|proposal| proposal.term == term && !proposal.answer.is_closed());
            let pause = Duration::from_millis((batch.len() / COMMANDS_A_PAUSE) as u64).min(PAUSE_MAX);
            if !batch.is_empty() {
                // A round with no quorum may never end, so a slow one does not hold up the next.
                let _ = timeout(self.heartbeat, tokio::spawn(commit(self.raft.clone(), term, batch))).await;
            }
            if !pause.is_zero() && bytes < BATCH_BYTES {
                sleep(pause).await;
            }
        }
    }
}

/// openraft refuses a write, before appending it, while no quorum has answered for a quarter of a second. On a busy machine
/// that is over a moment later. So it is tried for as long as someone waits, which nobody does past the leader's term.
async fn commit(raft: Raft, term: u64, batch: Vec<Proposal>) {
    let (records, answers): (Vec<_>, Vec<_>) = batch.into_iter().map(|one| (one.record, one.answer)).unzip();
    let (leader, batch) = (LeaderId { term, node_id: *raft.node_id() }, Batch(records.into()));
    while !answers.iter().all(oneshot::Sender::is_closed) {
        let (responder, applied) = ProgressResponder::complete_only();
        let Ok(()) = raft.write(batch.clone()).with_leader(leader).responder(responder).await else { return };
        match applied.await {
            Ok(Ok(response)) => {
                return answers.into_iter().zip(response.data).for_each(|(answer, outcome)| drop(answer.send(outcome)));
            }
            Ok(Err(ClientWriteError::ForwardToLeader(refusal))) if refusal.reason == ForwardReason::LeaseExpired => {
                sleep(PAUSE_FOR_LEASE).await;
            }
            _ => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, fs::File};

    use openraft::{
        Config, RaftNetworkFactory,
        errors::{RPCError, ReplicationClosed, StreamingError},
        network::{RPCOption, v2::RaftNetworkV2},
        raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse},
        type_config::alias::SnapshotOf,
    };
    use slotwise_model::Timestamp;
    use slotwise_state::{Author, Command, Entry};

    use super::*;
    use crate::{
        Member,
        formats::ENTRY,
        records::{RaftId, RaftVote, Types},
    };

    /// A follower that agrees to everything.
    struct Follower;

    impl RaftNetworkFactory<Types> for Follower {
        type Network = Self;

        async fn new_client(&mut self, _: RaftId, _: &Member) -> Self {
            Self
        }
    }

    impl RaftNetworkV2<Types> for Follower {
        type SnapshotData = File;

        async fn append_entries(
            &mut self,
            _: AppendEntriesRequest<Types>,
            _: RPCOption,
        ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
            Ok(AppendEntriesResponse::Success)
        }

        async fn vote(
            &mut self,
            asked: VoteRequest<Types>,
            _: RPCOption,
        ) -> Result<VoteResponse<Types>, RPCError<Types>> {
            Ok(VoteResponse::new(asked.vote, None, true))
        }

        async fn full_snapshot(
            &mut self,
            vote: RaftVote,
            _: SnapshotOf<Types, File>,
            _: impl Future<Output = ReplicationClosed> + Send + 'static,
            _: RPCOption,
        ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
            Ok(SnapshotResponse::new(vote))
        }
    }

    #[tokio::test]
    async fn a_write_waits_for_a_lease_that_has_lapsed() {
        let folder = tempfile::tempdir().unwrap();
        let (log, machine) = crate::tests::open(folder.path()).unwrap();
        let config = Config { enable_heartbeat: false, ..Config::default() };
        let raft = Raft::new(1, config.into(), Follower, log, machine).await.unwrap();
        raft.initialize(BTreeMap::from([1, 2].map(|id| (id, Member::default())))).await.unwrap();
        let term = raft.wait(None).applied_index_at_least(Some(1), "it leads").await.unwrap().current_term;
        while raft.client_write(Batch([].into())).await.is_ok() {
            sleep(Duration::from_millis(Config::default().election_timeout_max)).await;
        }

        let command = Command::Tick { leading_since: Timestamp::EPOCH };
        let record = ENTRY.encode(&Entry { at: Timestamp::EPOCH, author: Author::Scheduler, command }).into();
        let (answer, mut answered) = oneshot::channel();
        tokio::spawn(commit(raft.clone(), term, vec![Proposal { term, record, answer }]));
        assert!(timeout(5 * PAUSE_FOR_LEASE, &mut answered).await.is_err(), "it has not waited");
        raft.runtime_config().heartbeat(true);
        assert_eq!(answered.await, Ok(Ok(Outcome::Done)));
    }
}
