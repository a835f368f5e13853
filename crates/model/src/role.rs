//! What a token lets its user do.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each may do all that the ones before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Takes backups, and can do nothing else
    Backup,
    /// Looks, and changes nothing
    Viewer,
    /// Runs jobs, and divides the budgets that they manage
    User,
    /// Also drains and revokes nodes, cancels anyone's job, and runs services
    Operator,
    /// Also sets the policy, lets users and nodes in, and reads anyone's output
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
