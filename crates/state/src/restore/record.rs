//! What is remembered of the last restore.

use std::collections::BTreeSet;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use slotwise_model::{AttemptId, Timestamp};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Restoration {
    pub backup_at: Timestamp,
    pub at: Timestamp,
    /// The ranks that have been reported, of each adopted gang that lacks some.
    pub incomplete_gangs: OrdMap<AttemptId, BTreeSet<u32>>,
    /// Tokens from the backup and logins are refused, since some may have been taken away after it.
    pub suspends_access: bool,
}
