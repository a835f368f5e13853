//! Answering another replica's calls.

use std::{sync::Arc, time::Instant};

use openraft::{
    raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest},
    type_config::alias::SnapshotOf,
};
use serde_bytes::ByteBuf;
use slotwise_protocol::{Connection, Declined};
use tarpc::context::Context;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::{
    Consensus, Failure, Member,
    acknowledged::Question,
    machine::Raft,
    member::Lineage,
    peer::{Append, Appended, Peer, VoteCall, VoteReply},
    records::{Applied, LogId, RaftId, Types, Vote},
};

/// Answers one connection from another replica.
#[derive(Clone)]
pub(crate) struct PeerService {
    pub consensus: Consensus,
    /// A snapshot on its way in. It has no name on disk, so nothing is left if the connection or the replica dies.
    pub incoming: Arc<tokio::sync::Mutex<Option<tokio::fs::File>>>,
}

impl PeerService {
    fn raft(&self, to: RaftId) -> Result<&Raft, String> {
        let raft = &self.consensus.0.raft;
        if *raft.node_id() == to { Ok(raft) } else { Err("another replica, or one with a new disk, is here".into()) }
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl Peer for PeerService {
    async fn append(self, _: Context, to: RaftId, request: Append) -> Result<Appended, String> {
        self.raft(to)?;
        if self.consensus.has_acknowledged(&request) {
            // Raft still has to hear of its leader, and of what is committed.
            tokio::spawn(self.consensus.append(request));
            return Ok(Appended::Success);
        }
        self.consensus.append(request).await
    }

    async fn vote(self, _: Context, to: RaftId, vote_call: VoteCall) -> Result<VoteReply, String> {
        let (raft, VoteCall { vote, last, pre_vote, transfer }) = (self.raft(to)?, vote_call);
        let request =
            VoteRequest { vote: vote.into(), last_log_id: last.map(Into::into), leadership_transfer: transfer };
        let response = if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await }.map_err(text)?;
        Ok(VoteReply {
            vote: response.vote.into(),
            granted: response.vote_granted,
            last: response.last_log_id.map(Into::into),
            clock: self.consensus.0.clock.agreed(),
        })
    }

    async fn snapshot_chunk(self, _: Context, to: RaftId, offset: u64, bytes: ByteBuf) -> Result<(), String> {
        self.raft(to)?;
        let inner = &self.consensus.0;
        let failed = |cause| text(inner.first_failure.raise(Failure::unwritable(&inner.settings.folder, cause)));
        let mut incoming = self.incoming.lock().await;
        if offset == 0 {
            *incoming = Some(tempfile::tempfile_in(&inner.settings.folder).map_err(failed)?.into());
        }
        let file = incoming.as_mut().ok_or("the snapshot's start came on another connection")?;
        file.write_all(&bytes).await.and(file.flush().await).map_err(failed)
    }

    async fn install_snapshot(self, _: Context, to: RaftId, vote: Vote, applied: Applied) -> Result<Vote, String> {
        let file = self.incoming.lock().await.take().ok_or("the snapshot came on another connection")?;
        let snapshot = SnapshotOf::<Types, _> { meta: applied.into(), snapshot: file.into_std().await };
        Ok(self.raft(to)?.install_full_snapshot(vote.into(), snapshot).await.map_err(text)?.vote.into())
    }

    async fn take_over(self, _: Context, to: RaftId, from: Vote, last: Option<LogId>) -> Result<(), String> {
        let request = TransferLeaderRequest::new(from.into(), to, last.map(Into::into));
        self.raft(to)?.handle_transfer_leader(request).await.map_err(text)?.map_err(text)
    }

    async fn archived_up_to(self, _: Context, to: RaftId) -> Result<u64, String> {
        self.raft(to).map(|_| self.consensus.archived_up_to())
    }

    async fn archived_after(self, _: Context, to: RaftId, number: u64) -> Result<ByteBuf, String> {
        self.raft(to)?;
        self.consensus.archived_after(number).await.map(ByteBuf::from).map_err(text)
    }

    async fn admit(self, _: Context, id: RaftId, member: Member, knows: Option<Lineage>) -> Result<(), Declined> {
        // On a task of its own: a handler is dropped at its deadline, and a change of members should be finished.
        let admission = tokio::spawn(async move { self.consensus.admit(id, member, knows).await });
        admission.await.unwrap_or(Err(Declined::NotLeader))
    }
}

impl Consensus {
    fn has_acknowledged(&self, request: &Append) -> bool {
        let (said, patience) = (*self.0.acknowledged.lock().unwrap(), self.0.settings.patience());
        said.is_some_and(|said| said.answers(Question::of(request), self.0.log.vote(), patience, Instant::now()))
    }

    async fn append(self, request: Append) -> Result<Appended, String> {
        let question = Question::of(&request);
        let raft_request = AppendEntriesRequest {
            vote: request.vote.into(),
            prev_log_id: request.previous.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            leader_commit: request.committed.map(Into::into),
        };
        let appended = match self.0.raft.append_entries(raft_request).await.map_err(text)? {
            AppendEntriesResponse::HigherVote(vote) => return Ok(Appended::HigherVote(vote.into())),
            AppendEntriesResponse::Success => {
                let mut said = self.0.acknowledged.lock().unwrap();
                *said = Some(question.granted(*said, Instant::now()));
                Appended::Success
            }
            AppendEntriesResponse::PartialSuccess(up_to) => Appended::Partly(up_to.map(Into::into)),
            AppendEntriesResponse::Conflict => Appended::Conflict,
        };
        self.0.clock.follow(request.clock);
        self.heard_leader();
        Ok(appended)
    }

    /// Has Raft's threads watch a socket that greeted as another replica. Its handshake can still be done elsewhere.
    pub fn adopt(&self, stream: TcpStream) -> std::io::Result<TcpStream> {
        let _raft = self.0.runtime.enter();
        TcpStream::from_std(stream.into_std()?)
    }

    /// Takes a connection that has proved to be another replica's.
    pub fn serve_peer(&self, connection: Connection) {
        let service = PeerService { consensus: self.clone(), incoming: Arc::default() };
        self.0.runtime.spawn(connection.serve(service.serve()));
    }
}
