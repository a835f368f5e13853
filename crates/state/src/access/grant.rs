//! What a token grants, as recorded.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use slotwise_model::{AgentId, Digest, NodeName, Principal, Role, Span, Timestamp, TokenName, UserName};

/// A token as it is asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewGrant {
    pub token: Digest,
    pub user: UserName,
    pub name: TokenName,
    pub permission: Permission,
    pub life: Span,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub user: UserName,
    pub name: TokenName,
    pub permission: Permission,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// Who made it, and with which token.
    pub maker: Option<(UserName, TokenName)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Permission {
    Act(Role),
    /// Lets agents join: any number under any names, or only as this node.
    Join(Option<NodeName>),
}

/// A node's word for who one of its users is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub node: NodeName,
    pub agent: AgentId,
    pub user: UserName,
    pub groups: BTreeSet<Principal>,
    pub token: Digest,
}

/// An OpenID Connect provider's word for the same.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProviderLogin {
    pub user: UserName,
    pub subject: String,
    pub groups: BTreeSet<Principal>,
    pub token: Digest,
}
