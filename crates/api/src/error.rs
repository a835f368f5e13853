//! Errors.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The body of every answer that is not a success.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// For people. Its wording may change.
    pub error: String,
    #[serde(default)]
    pub code: ErrorCode,
    /// With the code `invalid`, what is.
    pub field: Option<String>,
}

/// For programs. A code keeps its meaning, and later versions may add more. `docs/api.md` explains each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorCode {
    NotLeader,
    NoLeader,
    Overloaded,
    NodeUnreachable,
    UnknownToken,
    ExpiredToken,
    AccessDenied,
    ProviderFailed,
    NeedsRole,
    NotOwner,
    NotMember,
    NotManager,
    NotFound,
    NoSuchRoute,
    Malformed,
    Invalid,
    TooLarge,
    Timeout,
    NeverFits,
    QueueFull,
    IsArray,
    KeyReused,
    InUse,
    WrongState,
    NoMajority,
    Internal,
    #[default]
    #[serde(other)]
    Other,
}
