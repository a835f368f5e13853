//! What the log holds. Variants are stored by position: only append.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use slotwise_model::{
    AgentId, AttemptId, BudgetPath, Changes, ClusterName, ControlPlaneId, Digest, Environment, ExpectedDemand, Fault,
    JobId, JobSpec, Manifest, NodeName, NodeSpec, OrphanedAttempt, Principal, Priority, ReplicaName, Report,
    ServiceName, Span, Timestamp, TokenName, UserName, WindowName,
};

use crate::{
    Access, Author, Block, Delivery, Difference, Login, NewGrant, ProviderLogin, Refusal, Reservation, Window,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// By the proposer's clock. One that is earlier than the last counts as the same.
    pub at: Timestamp,
    pub author: Author,
    pub command: Command,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// The first command of a control plane. Any later one changes nothing.
    Found {
        id: ControlPlaneId,
        founder: NewGrant,
    },
    AddToken(NewGrant),
    Login(Login),
    /// With no name, all of the user's.
    RevokeTokens {
        user: UserName,
        name: Option<TokenName>,
    },
    /// As `Join`, for an agent that has shown a join token.
    Enrol {
        token: Digest,
        node: NodeName,
        agent: AgentId,
        spec: NodeSpec,
    },
    RevokeNode {
        node: NodeName,
    },
    SetLoginNode {
        node: NodeName,
        is_login_node: bool,
    },
    Submit(Box<Submission>),
    /// Here and in the next three, an array's id stands for its tasks.
    Cancel {
        jobs: Vec<JobId>,
    },
    Hold {
        jobs: Vec<JobId>,
        note: String,
    },
    Release {
        jobs: Vec<JobId>,
    },
    Prioritize {
        jobs: Vec<JobId>,
        to: Priority,
    },
    /// Lifts `max_min_runtime` for one job.
    Protect {
        job: JobId,
        up_to: Span,
    },
    /// Each decision is accepted or refused on its own, in order.
    Decide(Vec<Decision>),
    Join {
        node: NodeName,
        agent: AgentId,
        spec: NodeSpec,
    },
    /// What an agent sees that the state does not know yet. It also ends a silence.
    Report {
        node: NodeName,
        agent: AgentId,
        report: Report,
    },
    Silence {
        nodes: Vec<NodeName>,
    },
    /// Whatever still runs on the node is stopped after `within`.
    Drain {
        node: NodeName,
        reason: String,
        within: Span,
    },
    Undrain {
        node: NodeName,
    },
    DeclareLost {
        node: NodeName,
    },
    /// The fence hook has succeeded on a node that has been silent `since` then.
    Fenced {
        node: NodeName,
        since: Timestamp,
    },
    Pause {
        cluster: ClusterName,
        reason: String,
    },
    Resume {
        cluster: ClusterName,
    },
    SetWindow {
        name: WindowName,
        window: Window,
    },
    RemoveWindow {
        name: WindowName,
    },
    NoteBackup,
    /// Applied to a backup, and never proposed.
    Restore {
        backup_at: Timestamp,
        suspends_access: bool,
    },
    /// Every attempt that a node has, after a restore.
    Adopt {
        node: NodeName,
        agent: AgentId,
        found: Vec<OrphanedAttempt>,
    },
    /// Only for the audit trail: Raft does the rest.
    HandOver {
        to: ReplicaName,
    },
    RemoveReplica {
        name: ReplicaName,
        /// Its Raft ids.
        folders: BTreeSet<u64>,
    },
    /// Acts on every deadline that has passed. Time before `leading_since` counts against nobody.
    Tick {
        leading_since: Timestamp,
    },
    Configure(Box<Manifest>),
    Delete(Target),
    /// Demand in GPUs.
    RecordDemand {
        service: ServiceName,
        samples: Vec<(Timestamp, f32)>,
    },
    /// A fault of a simulated GPU.
    Inject {
        node: NodeName,
        gpu: u32,
        fault: Fault,
    },
    /// Every rank has been quiet for the job's progress timeout.
    Hung {
        attempt: AttemptId,
    },
    /// Stops an attempt, and puts its job back in the queue.
    Requeue {
        attempt: AttemptId,
        held: bool,
    },
    /// An attempt has saved a checkpoint, or has `loaded` one and is at work again.
    Checkpoint {
        attempt: AttemptId,
        loaded: bool,
    },
    /// Here and in the next, nothing happens unless the service is still at `revision`, so a retry is safe.
    Promote {
        service: ServiceName,
        revision: u32,
    },
    Undo {
        service: ServiceName,
        revision: u32,
    },
    /// Replaces any that it overlaps.
    Expect {
        service: ServiceName,
        demand: ExpectedDemand,
    },
    RecordDelivery {
        service: ServiceName,
        step: Timestamp,
        delivery: Delivery,
    },
    /// Here and in the next, an array's id stands for its tasks.
    Update {
        job: JobId,
        changes: Box<Changes>,
    },
    Retry {
        job: JobId,
        only_failed: bool,
        key: String,
    },
    /// It has used none of its GPUs for `idle_after`.
    Idle {
        attempt: AttemptId,
    },
    /// They have been delivered, or given up.
    ClearNotices {
        numbers: Vec<u64>,
    },
    /// Later commands are judged by the rules of this format version. Earlier ones were acknowledged under the old rules.
    Upgrade {
        rules: u8,
    },
    /// As `Cancel`, with no grace.
    Kill {
        jobs: Vec<JobId>,
    },
    MoveBudget {
        from: BudgetPath,
        to: BudgetPath,
    },
    DisableUser {
        user: UserName,
        reason: String,
        /// Unset, their services are deleted.
        heir: Option<UserName>,
    },
    EnableUser {
        user: UserName,
    },
    SignOn(ProviderLogin),
    /// What a login node now knows of users who logged in earlier: their groups, unless their account has gone.
    UpdateGroups {
        node: NodeName,
        agent: AgentId,
        users: Vec<(UserName, Option<BTreeSet<Principal>>)>,
    },
    /// Ends the suspension that a restore began.
    ResumeAccess,
    /// Only for the audit trail: a call that changed nothing.
    Note(Access),
    /// Most replicas have the accounting records up to this number on their disks.
    Archived {
        up_to: u64,
    },
    /// Attempts that start from now on have their secrets from this one of the authority's file.
    UseSecret {
        id: u64,
    },
    /// Replaces environments that the first release stored in the clear, each known by its digest.
    Seal {
        environments: Vec<(Digest, Environment)>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    /// A user's later submissions with the same key make no second job.
    pub key: Option<String>,
    pub spec: JobSpec,
    pub environment: Arc<Environment>,
}

/// Something that can be deleted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Service(ServiceName),
    Budget(BudgetPath),
    Node(NodeName),
}

/// What a planner wants done now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    /// Claims `blocks`, one for each rank, and stops `evict`. The job starts once everything in its way has left:
    /// at once if nothing is. A block may lie under an attempt that is stopping already.
    Start {
        job: JobId,
        blocks: Vec<Block>,
        evict: Vec<AttemptId>,
    },
    /// As `Start`, for a new replica of a service.
    AddReplica {
        service: ServiceName,
        blocks: Vec<Block>,
        evict: Vec<AttemptId>,
        /// It is the first of a new version.
        is_trial: bool,
    },
    RemoveReplica {
        job: JobId,
    },
    /// Makes or replaces a reservation.
    Reserve {
        job: JobId,
        reservation: Reservation,
    },
    Unreserve {
        job: JobId,
    },
    /// Stops a flexible gang that is past its protection, to start it again on more nodes.
    Grow {
        attempt: AttemptId,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Done,
    Submitted(JobId),
    /// The decisions that were refused, by position.
    Decided(Vec<(usize, Refusal)>),
    Changed(Vec<Difference>),
}
