//! Sending Raft's messages to the other replicas.

use std::{fs::File, sync::Arc, time::Duration};

use openraft::{
    RaftNetworkFactory,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::{RPCOption, v2::RaftNetworkV2},
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
        VoteRequest, VoteResponse,
    },
    type_config::alias::SnapshotOf,
};
use serde_bytes::ByteBuf;
use slotwise_protocol::within;
use tarpc::client::RpcError;
use tokio::io::AsyncReadExt;

use crate::{
    Member,
    clock::Clock,
    peer::{Append, Appended, PeerClient, VoteCall},
    records::{Applied, RaftId, RaftVote, Types, Vote},
    routes::{Route, Routes},
};

/// Long enough for a slow disk. openraft has its own, shorter timeouts on heartbeats and votes.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const INSTALL_TIMEOUT: Duration = Duration::from_secs(300);
const SNAPSHOT_CHUNK_BYTES: u64 = 1 << 20;

pub(crate) struct Network {
    pub clock: Arc<Clock>,
    pub routes: Routes,
}

pub(crate) struct PeerCaller {
    to: RaftId,
    route: Arc<Route>,
    clock: Arc<Clock>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = PeerCaller;

    async fn new_client(&mut self, to: RaftId, member: &Member) -> PeerCaller {
        PeerCaller { to, route: self.routes.to(member), clock: self.clock.clone() }
    }
}

impl PeerCaller {
    async fn call<T, Reply>(
        &self,
        is_urgent: bool,
        call: impl FnOnce(PeerClient) -> Reply,
    ) -> Result<T, Unreachable<Types>>
    where
        Reply: Future<Output = Result<Result<T, String>, RpcError>>,
    {
        self.route.call(is_urgent, call).await.map_err(|error| Unreachable::new(&error))
    }

    async fn ask_for_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (request.vote.into(), request.last_log_id.map(Into::into));
        let (to, vote_call) = (self.to, VoteCall { vote, last, pre_vote, transfer: request.leadership_transfer });
        let reply = self.call(true, |peer| async move { peer.vote(within(CALL_TIMEOUT), to, vote_call).await }).await?;
        if let (None, Some(theirs)) = (self.clock.agreed(), reply.clock) {
            self.clock.follow(theirs);
        }
        Ok(VoteResponse::new(RaftVote::from(reply.vote), reply.last.map(Into::into), reply.granted))
    }

    async fn send_snapshot(&self, vote: Vote, applied: Applied, file: File) -> Result<Vote, Unreachable<Types>> {
        let (to, mut file, mut offset) = (self.to, tokio::fs::File::from_std(file), 0);
        loop {
            let mut bytes = ByteBuf::new();
            let read = (&mut file).take(SNAPSHOT_CHUNK_BYTES).read_to_end(&mut bytes).await;
            let length = read.map_err(|error| Unreachable::new(&error))? as u64;
            if length == 0 {
                let install = |peer: PeerClient| async move {
                    peer.install_snapshot(within(INSTALL_TIMEOUT), to, vote, applied).await
                };
                return self.call(false, install).await;
            }
            let send =
                |peer: PeerClient| async move { peer.snapshot_chunk(within(CALL_TIMEOUT), to, offset, bytes).await };
            self.call(false, send).await?;
            offset += length;
        }
    }
}

impl RaftNetworkV2<Types> for PeerCaller {
    type SnapshotData = File;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let (to, is_heartbeat) = (self.to, request.entries.is_empty());
        let append = Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
            clock: self.clock.now(),
        };
        Ok(
            match self
                .call(is_heartbeat, |peer| async move { peer.append(within(CALL_TIMEOUT), to, append).await })
                .await?
            {
                Appended::Success => AppendEntriesResponse::Success,
                Appended::Partly(up_to) => AppendEntriesResponse::PartialSuccess(up_to.map(Into::into)),
                Appended::Conflict => AppendEntriesResponse::Conflict,
                Appended::HigherVote(vote) => AppendEntriesResponse::HigherVote(vote.into()),
            },
        )
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: RaftVote,
        snapshot: SnapshotOf<Types, File>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote.into(), (&snapshot.meta).into(), snapshot.snapshot) => {
                Ok(SnapshotResponse::new(sent?.into()))
            }
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        // The others hear of it from their new leader, whose request for votes overrides their lease.
        if *request.to_node_id() == self.to {
            let (to, from, last) =
                (self.to, (*request.from_leader()).into(), request.last_log_id().map(|&id| id.into()));
            self.call(true, |peer| async move { peer.take_over(within(CALL_TIMEOUT), to, from, last).await }).await?;
        }
        Ok(Ok(()))
    }
}
