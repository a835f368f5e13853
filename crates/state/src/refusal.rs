//! Why a command changed nothing. Each message names the cause and, where a person can act, the cure.

use std::fmt::Display;

use slotwise_model::{
    AttemptId, BudgetPath, ClusterName, JobId, JobState, Memory, NodeName, ReplicaName, Role, ServiceName, Timestamp,
    UserName,
};

use crate::Subject;

/// More would bury the message.
const NAMES_SHOWN_MAX: usize = 12;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the token is missing, unknown or revoked: run `slotwise login`, or ask an admin for another")]
    UnknownToken,
    #[error("the token expired at {0}: run `slotwise login`, or ask an admin for another")]
    ExpiredToken(Timestamp),
    #[error("{0} has been disabled: ask an admin, who can see why with `slotwise user list`")]
    Disabled(UserName),
    #[error("the login node no longer knows the account {0}, so its tokens do not count: ask an admin")]
    AccountGone(UserName),
    #[error(
        "tokens and logins are suspended after a restore, until an admin has run `slotwise token recover` and then \
         `slotwise token resume`"
    )]
    Suspended,
    #[error("node {0} was deleted, or another agent has its name: join again with a token from `slotwise node token`")]
    NotEnrolled(NodeName),
    #[error("node {0} is revoked or deleted: it can join again only with a new token from `slotwise node token`")]
    Revoked(NodeName),
    #[error("node {0} is not a login node: use one, or have an admin run `slotwise node vouch {0}`")]
    NotLoginNode(NodeName),

    #[error("it takes the role {least} to {action}: ask someone who has it; `slotwise whoami` shows yours")]
    NeedsRole { least: Role, action: &'static str },
    #[error("{what} belongs to {owner}: ask them, or an {others}")]
    NotOwner { what: String, owner: UserName, others: Role },
    #[error("job {job} belongs to {owner}, and only they may run or type anything in it")]
    OwnerOnly { job: JobId, owner: UserName },
    #[error("{user} is not a member of budget {budget}: ask its manager to add them to `members`")]
    NotMember { user: UserName, budget: BudgetPath },
    #[error("{user} may not change {what} of budget {budget}: ask an admin, or the manager of a budget above it")]
    NotManager { user: UserName, budget: BudgetPath, what: &'static str },

    #[error(
        "there is no job {0}: it never existed, or ended long enough ago to be forgotten; see `slotwise jobs --all`"
    )]
    NoSuchJob(JobId),
    #[error("job {0} is an array: name one of its tasks, which `slotwise jobs --all --array {0}` lists")]
    IsArray(JobId),
    #[error("there is no {kind} named {name}; {known}")]
    Unknown { kind: &'static str, name: String, known: String },

    #[error("{field}: {problem}")]
    Invalid { field: String, problem: String },
    #[error("the job can never fit: it needs {needs}, and {exists}")]
    NeverFits { needs: String, exists: String },
    #[error("{what} would go over its limit of {limit}: wait for some jobs to start, or cancel some")]
    QueueFull { what: String, limit: usize },
    #[error(
        "the commands and environments of {what} would go over the limit of {limit}: wait for some to end, cancel some, \
         or submit an array, whose tasks share theirs"
    )]
    TooManyBytes { what: String, limit: Memory },

    #[error("the idempotency key was used for job {0}, which differs from this one: use a new key for each job")]
    KeyReused(JobId),
    #[error("job {job} is {state}")]
    WrongState { job: JobId, state: JobState },
    #[error(
        "another agent is node {0}: choose another --name; or, if that machine or its folder is gone for good, \
         run `slotwise node declare-lost {0}`"
    )]
    NameTaken(NodeName),

    #[error(
        "node {0} is not silent: to empty a working node, use `slotwise drain --now`; to retire it, stop its agent"
    )]
    NodeIsUp(NodeName),
    #[error("{what} is in use by {by}: {cure}")]
    InUse { what: Subject, by: String, cure: &'static str },

    #[error("replica {0} cannot lead: it is unreachable, or still catching up; see `slotwise status`")]
    ReplicaUnfit(ReplicaName),
    #[error("without {0}, no majority of the replicas would be working: add one first, or bring one back")]
    NoMajorityWithout(ReplicaName),

    #[error("the command ran into a bug in Slotwise, and changed nothing: please report it, with the leader's log")]
    Failed,

    // A plan made from an older state runs into these.
    #[error("job {0} is about to start already")]
    Claimed(JobId),
    #[error("the blocks are not the job's shape on nodes that it may use")]
    BadPlacement,
    #[error("cluster {0} is paused")]
    Paused(ClusterName),
    #[error("node {0} has no such room")]
    NoRoom(NodeName),
    #[error("attempt {0} is protected, or is not in the way")]
    NotEvictable(AttemptId),
    #[error("service {0} is at its limit of replicas or of swaps")]
    ServiceLimit(ServiceName),
    #[error("{user} or their team holds as many GPUs as budget {budget} allows")]
    UserCap { user: UserName, budget: BudgetPath },
}

impl Refusal {
    pub fn invalid(field: impl Display, problem: impl Display) -> Self {
        Self::Invalid { field: field.to_string(), problem: problem.to_string() }
    }

    pub fn unknown(kind: &'static str, name: impl Display, known: impl IntoIterator<Item = impl Display>) -> Self {
        let known = match listing(known) {
            names if names.is_empty() => "there are none yet".into(),
            names => format!("choose from {names}"),
        };
        Self::Unknown { kind, name: name.to_string(), known }
    }
}

pub(crate) fn listing(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(NAMES_SHOWN_MAX).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Refuses with `problem` unless `holds`.
pub(crate) fn require(holds: bool, field: impl Display, problem: impl Display) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::invalid(field, problem)) }
}
