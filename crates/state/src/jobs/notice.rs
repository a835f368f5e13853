//! A notice that has yet to be delivered, as recorded.

use serde::{Deserialize, Serialize};
use slotwise_model::{JobId, JobState, Occasion, Timestamp, UserName};

/// It says all that there is to say, since its job may be forgotten first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub to: String,
    pub at: Timestamp,
    pub occasion: Occasion,
    /// A job, or a whole array.
    pub job: JobId,
    pub name: String,
    pub user: UserName,
    pub state: JobState,
    pub detail: Option<String>,
}
