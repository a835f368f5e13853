//! Users, tokens, and the audit trail.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_model::{NodeName, Principal, Role, Span, Timestamp, Token, TokenName, UserName};

use crate::Difference;

/// On the leader's answers: the URL of each replica, with commas between.
pub const REPLICAS_HEADER: &str = "slotwise-replicas";
/// Beside it, unless the API has the operator's own certificate: the fingerprint of what `GET /v1/authority` gives.
pub const AUTHORITY_HEADER: &str = "slotwise-authority";

/// Whom a token speaks for.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Me {
    pub user: UserName,
    pub role: Role,
    pub token: TokenName,
    pub groups: Vec<Principal>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: TokenName,
    pub user: Option<UserName>,
    pub role: Option<Role>,
    /// From now.
    pub expires: Option<Span>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewJoinToken {
    pub name: TokenName,
    /// The only name that may join with it.
    pub node: Option<NodeName>,
    pub expires: Option<Span>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    pub token: Token,
}

/// What is kept of a token.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    pub user: UserName,
    pub name: TokenName,
    /// Unset for a join token.
    pub role: Option<Role>,
    pub node: Option<NodeName>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub expired: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoginNodeSetting {
    pub vouches: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct User {
    pub name: UserName,
    pub groups: Vec<Principal>,
    pub logged_in_at: Option<Timestamp>,
    /// Who has disabled them, when and why.
    pub disabled: Option<String>,
    pub jobs_waiting: u64,
    pub jobs_ended: usize,
    /// Of the commands and environments of their jobs that have not ended.
    pub bytes: usize,
}

/// One that the policy or a budget names, or that a known user is in.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    pub name: Principal,
    /// Of those who have logged in.
    pub users: usize,
    /// Like `budget research`.
    pub named_by: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Disabling {
    pub reason: String,
    /// Who gets their services. Unset, those are deleted.
    pub services_to: Option<UserName>,
}

/// The certificates that replicas' own are signed by.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Authority {
    pub pem: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AccountingQuery {
    /// The `number` of the last record of the page before.
    pub after: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    /// Unset, the latest.
    pub after: Option<u64>,
    pub user: Option<UserName>,
    /// Its first words, like `node` or `job 12`.
    pub subject: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub number: u64,
    pub at: Timestamp,
    pub by: UserName,
    pub token: Option<TokenName>,
    #[serde(flatten)]
    pub difference: Difference,
}
