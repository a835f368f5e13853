//! The audit trail, as recorded.

use std::{fmt, sync::Arc};

use imbl::Vector;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slotwise_model::{
    BudgetPath, ClusterName, JobId, NodeName, ReplicaName, ServiceName, Timestamp, TokenName, UserName, WindowName,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Counts up from 1.
    pub number: u64,
    pub at: Timestamp,
    pub by: UserName,
    /// Unset where the control plane acted itself.
    pub token: Option<TokenName>,
    pub difference: Difference,
}

/// Two kinds are kept apart, so that no flood of jobs pushes out the record of who let whom in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AuditTrail {
    pub made: u64,
    pub routine: Vector<Arc<Change>>,
    pub lasting: Vector<Arc<Change>>,
}

/// One setting that changed. Values are JSON; a subject that was added or deleted has no `field`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub subject: Subject,
    pub field: Option<String>,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Difference {
    pub(crate) fn added(subject: Subject) -> Self {
        Self { subject, field: None, before: None, after: Some("true".into()) }
    }

    pub(crate) fn removed(subject: Subject) -> Self {
        Self { subject, field: None, before: Some("true".into()), after: None }
    }

    pub(crate) fn set(subject: Subject, field: &str, value: Value) -> Self {
        Self { subject, field: Some(field.into()), before: None, after: Some(value.to_string()) }
    }

    /// Of `before` or `after`.
    pub fn value(text: &Option<String>) -> Value {
        text.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

/// A call that is audited although it changes nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// An admin has read this part of another user's job.
    Read { job: JobId, part: String },
    /// `unlisted` are the same caller's refusals since the last record, which came too fast for one each.
    Refused { call: String, unlisted: u64 },
}

/// What a change was made to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    Policy,
    Backup,
    /// Stands for the changes of a large command that are not listed.
    SameCommand,
    Job(JobId),
    Node(NodeName),
    Cluster(ClusterName),
    Service(ServiceName),
    Budget(BudgetPath),
    Window(WindowName),
    Replica(ReplicaName),
    Token(UserName, TokenName),
    EveryToken(UserName),
    Login(NodeName),
    SignOn,
    User(UserName),
    Call,
    Authority,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Policy => f.write_str("policy"),
            Self::Backup => f.write_str("backup"),
            Self::SameCommand => f.write_str("the same command"),
            Self::Job(id) => write!(f, "job {id}"),
            Self::Node(name) => write!(f, "node {name}"),
            Self::Cluster(name) => write!(f, "cluster {name}"),
            Self::Service(name) => write!(f, "service {name}"),
            Self::Budget(name) => write!(f, "budget {name}"),
            Self::Window(name) => write!(f, "maintenance {name}"),
            Self::Replica(name) => write!(f, "replica {name}"),
            Self::Token(user, name) => write!(f, "token {name} of {user}"),
            Self::EveryToken(user) => write!(f, "every token of {user}"),
            Self::Login(node) => write!(f, "login at node {node}"),
            Self::SignOn => f.write_str("login at the provider"),
            Self::User(name) => write!(f, "user {name}"),
            Self::Call => f.write_str("call"),
            Self::Authority => f.write_str("authority"),
        }
    }
}
