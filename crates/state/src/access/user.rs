//! What is recorded of a person, beside their tokens and groups.

use serde::{Deserialize, Serialize};
use slotwise_model::{NodeName, Timestamp, UserName};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// Of their last login.
    pub voucher: Option<Voucher>,
    pub logged_in_at: Timestamp,
    /// The provider's own id for them. Whoever else comes from there with their name is refused.
    pub subject: Option<String>,
    /// Their login node no longer knows their account.
    pub is_gone: bool,
    pub disabled: Option<Disabling>,
}

/// Who has said which groups a user is in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Voucher {
    Node(NodeName),
    Provider,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disabling {
    pub by: UserName,
    pub at: Timestamp,
    pub reason: String,
}
