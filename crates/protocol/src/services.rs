//! The calls between agents and replicas. A change here is a change of layout: see `slotwise-codec`.

use std::{
    collections::BTreeSet,
    io,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use slotwise_certificates::{Certificate, NodeKey, PublicKey};
use slotwise_model::{
    Assignments, AttemptId, ControlPlaneId, Fault, Lease, Memory, NodeName, NodeSpec, OrphanedAttempt, Principal,
    Report, Session, Span, Stream, Timestamp, Token, UserName,
};

use crate::Dialer;

/// The shortest. The leader of a large fleet asks for a longer one.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a replica holds a call that is waiting for something, before it answers that there is nothing yet.
pub const LONG_POLL: Duration = Duration::from_secs(10);
const HEARTBEATS_A_POLL: u32 = 10;
const POLL_MAX: Duration = Duration::from_secs(600);
const ANSWER_TIME: Duration = Duration::from_secs(5);
pub const OUTPUT_CHUNK_BYTES: usize = 1 << 20;

/// What the leader offers an agent that has no good certificate.
#[tarpc::service]
pub trait Enrolment {
    /// Waits for this replica to lead.
    async fn enrol(token: Token, node: NodeName, key: PublicKey, spec: NodeSpec)
    -> Result<IssuedCertificate, Declined>;
}

/// What the leader offers whoever has the authority's key.
#[tarpc::service]
pub trait Recovery {
    /// Waits for this replica to lead.
    async fn admin_token(user: UserName) -> Result<Token, Declined>;
}

/// What the leader offers agents. No call names a node: the connection's certificate does.
#[tarpc::service]
pub trait Control {
    /// Waits for this replica to lead.
    async fn join(spec: NodeSpec) -> Result<(), Declined>;

    /// Returns once whatever was news in it is committed.
    async fn report(heartbeat: Heartbeat) -> Result<Receipt, Declined>;

    /// Waits for assignments later than revision `after`. With none, the answer is at once, and confirmed by a
    /// quorum: an agent that has just started has nothing to tell stale assignments by.
    async fn assignments(after: Option<u64>) -> Result<NodeUpdate, Declined>;

    async fn renew(key: PublicKey) -> Result<IssuedCertificate, Declined>;

    async fn log_in(user: UserName, groups: BTreeSet<Principal>) -> Result<Session, Declined>;

    /// The answer to [`Declined::Restored`].
    async fn adopt(found: Vec<OrphanedAttempt>) -> Result<(), Declined>;

    /// Any replica answers this.
    async fn directory() -> Result<Directory, Declined>;

    /// A login node says what has changed of the accounts that it was last given, and is given them again.
    async fn accounts(changed: Vec<Account>) -> Result<Accounts, Declined>;
}

/// What an agent offers the leader, over a connection that the agent opens when it is told to.
#[tarpc::service]
pub trait NodeOutput {
    /// Fewer than [`OUTPUT_CHUNK_BYTES`] are all that there are so far.
    async fn read(range: OutputRange) -> Result<Chunk, String>;

    /// To the terminal of an attempt that has one.
    async fn write(attempt: AttemptId, keys: Keystrokes) -> Result<(), String>;
}

/// Where the replicas are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory {
    /// The RPC address under which the replica that answers is listed.
    pub own: String,
    /// The rest is empty for a node that it does not know.
    pub rpc: Vec<String>,
    pub api: Vec<String>,
    /// In PEM.
    pub authority: String,
}

/// A user and their groups, unless the account has gone.
pub type Account = (UserName, Option<BTreeSet<Principal>>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accounts {
    pub known: Vec<Account>,
    pub ask_again_in: Duration,
}

/// What ends a wait for assignments.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum NodeUpdate {
    NothingYet,
    Assigned(Assignments),
    /// Someone wants a job's output or terminal: dial, and serve [`NodeOutput`].
    OpenOutput,
}

/// A node's certificate, and what it needs beside it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IssuedCertificate {
    pub control_plane: ControlPlaneId,
    pub authority: Certificate,
    pub certificate: Certificate,
    pub life: Duration,
    /// These two are for the replicas that an authority's replacement has yet to reach.
    pub previous_authority: Option<Certificate>,
    pub chain: Vec<Certificate>,
}

impl IssuedCertificate {
    pub fn trusted(&self) -> Vec<Certificate> {
        [&self.authority].into_iter().chain(&self.previous_authority).cloned().collect()
    }

    pub fn dialer(&self, key: &NodeKey) -> io::Result<Dialer> {
        Dialer::node(&self.trusted(), key.with(&self.certificate, &self.chain)?)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Of the agent's binary.
    pub version: String,
    pub report: Report,
    /// By the node's own clock, only so that its skew can be shown.
    pub sent_at: Timestamp,
    pub loads: Vec<(AttemptId, Load)>,
    /// By index.
    pub gpus: Vec<GpuStatus>,
    pub activity: Vec<(AttemptId, Activity)>,
    /// Of the agent's actors, since it started.
    pub actor_restarts: u64,
    /// How long it has been answered by a leader without a break, as it would tell a node whose witness it is.
    pub in_touch_for: Span,
    /// In words, if the disk of its folder is full.
    pub full_disk: Option<String>,
    /// The fingerprint of the authorities that its certificate came with.
    pub trust: u128,
}

/// The answer to a heartbeat, which renews the node's lease.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// How long to wait for news before reporting anyway.
    pub interval: Duration,
    /// The epoch and revision of its assignments. The renewal counts once it has those.
    pub assigned: (u32, u64),
    /// The lease that it should hold.
    pub offer: Lease,
    /// The fingerprint of the leader's authorities. A node with others renews its certificate.
    pub trust: u128,
    /// It changes when the replicas do.
    pub membership: u64,
}

/// What the latest probe of a GPU found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuStatus {
    pub uuid: String,
    pub memory: Option<Memory>,
    pub utilization_percent: Option<u32>,
    pub active_faults: Vec<Fault>,
    pub obstacle: Option<Obstacle>,
    pub memory_used: Memory,
}

/// Why a GPU can take no job for now, in words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    Unknown(String),
    Occupied(String),
}

/// What one rank of an attempt is doing.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// The mean over its GPUs. Simulated ones have none.
    pub utilization_percent: Option<f64>,
    /// Since any of its GPUs was last at work.
    pub idle_for: Span,
    /// Since its output last changed. Only that of a job with a progress timeout is watched.
    pub quiet_for: Span,
    pub consumption: slotwise_model::Consumption,
}

/// The latest reading of a service's replica: its requests running and waiting, or why they could not be read.
pub type Load = Result<f64, String>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Declined {
    #[error("it is not the working leader")]
    NotLeader,
    #[error("{0}")]
    Refused(String),
    /// The certificate is good, and its node has been deleted or replaced.
    #[error("{0}")]
    NotEnrolled(String),
    #[error("{0}")]
    Revoked(String),
    #[error("it has been restored from a backup, and has to be told what is on the node")]
    Restored,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputRange {
    pub attempt: AttemptId,
    /// A file of the job's own choosing is read as this user.
    pub owner: UserName,
    pub stream: Stream,
    pub offset: u64,
    /// How long to wait for more, if there is nothing past `offset` yet.
    pub wait: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// Later than was asked for, if the output there has been dropped. Never past the end.
    pub offset: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keystrokes {
    /// These two tell a repeat: each client counts up.
    pub client_id: u32,
    pub number: u32,
    /// The size of the window, or zeros if there is none.
    pub rows: u16,
    pub columns: u16,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// The context of an agent's call that waits for something. A large fleet's calls wait longer, and so are fewer.
pub fn long_poll(heartbeat: Duration) -> tarpc::context::Context {
    within(heartbeat * HEARTBEATS_A_POLL + ANSWER_TIME)
}

/// How long such a call may be held.
pub fn patience_of(context: &tarpc::context::Context) -> Duration {
    context.deadline.saturating_duration_since(Instant::now()).saturating_sub(ANSWER_TIME).min(POLL_MAX)
}

/// How long an agent waits before it dials a replica again, after `failures` in a row. It is up to one heartbeat, and
/// drawn at random, so that a large fleet neither hammers a replica that is down nor falls on it all at once.
pub fn redial_pause(failures: u32, heartbeat: Duration) -> Duration {
    let most = heartbeat * failures.clamp(1, 4) / 4;
    most.mul_f64(fastrand::f64()).max(most / 4)
}

/// The context of a call that is given up after `timeout`. The handler at the other end is then dropped too.
pub fn within(timeout: Duration) -> tarpc::context::Context {
    let mut context = tarpc::context::current();
    context.deadline = Instant::now() + timeout;
    context
}
