//! The service that replicas offer each other.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use slotwise_model::Timestamp;
use slotwise_protocol::Declined;

use crate::{
    Member,
    member::Lineage,
    records::{Applied, LogEntry, LogId, RaftId, Vote},
};

/// `to` keeps a replica with a new disk from answering for its old self.
#[tarpc::service]
pub(crate) trait Peer {
    async fn append(to: RaftId, request: Append) -> Result<Appended, String>;
    async fn vote(to: RaftId, request: VoteCall) -> Result<VoteReply, String>;
    async fn snapshot_chunk(to: RaftId, offset: u64, bytes: ByteBuf) -> Result<(), String>;
    async fn install_snapshot(to: RaftId, vote: Vote, applied: Applied) -> Result<Vote, String>;
    async fn take_over(to: RaftId, from: Vote, last: Option<LogId>) -> Result<(), String>;
    async fn admit(id: RaftId, member: Member, knows: Option<Lineage>) -> Result<(), Declined>;
    async fn archived_up_to(to: RaftId) -> Result<u64, String>;
    async fn archived_after(to: RaftId, number: u64) -> Result<ByteBuf, String>;
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Append {
    pub vote: Vote,
    pub previous: Option<LogId>,
    pub entries: Vec<LogEntry>,
    pub committed: Option<LogId>,
    pub clock: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Appended {
    Success,
    Partly(Option<LogId>),
    Conflict,
    HigherVote(Vote),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct VoteCall {
    pub vote: Vote,
    pub last: Option<LogId>,
    /// A pre-vote: it asks whether an election could be won, and changes nothing.
    pub pre_vote: bool,
    pub transfer: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct VoteReply {
    pub vote: Vote,
    pub granted: bool,
    pub last: Option<LogId>,
    /// For a candidate that has just started, and has heard no leader's clock.
    pub clock: Option<Timestamp>,
}
