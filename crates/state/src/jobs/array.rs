//! An array of jobs, as recorded.

use std::ops::RangeInclusive;

use imbl::OrdSet;
use serde::{Deserialize, Serialize};
use slotwise_model::{JobId, Occasion};

/// Its tasks are jobs, with the ids that follow its own. It is remembered for as long as one of them is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Array {
    pub id: JobId,
    pub tasks: u32,
    pub cap: Option<u32>,
    pub unfinished: u32,
    /// Those that have ended in any way but success.
    pub unsuccessful: u32,
    /// Under a cap: those that are in line or running.
    pub(crate) admitted: OrdSet<JobId>,
    /// Those that only the cap blocks.
    pub(crate) next_up: OrdSet<JobId>,
    /// An array sends one notice of each kind.
    pub(crate) noticed: OrdSet<Occasion>,
}

impl Array {
    pub(crate) fn new(id: JobId, tasks: u32, cap: Option<u32>) -> Self {
        Self {
            id,
            tasks,
            cap,
            unfinished: tasks,
            unsuccessful: 0,
            admitted: OrdSet::new(),
            next_up: OrdSet::new(),
            noticed: OrdSet::new(),
        }
    }

    pub fn task_ids(&self) -> RangeInclusive<JobId> {
        JobId(self.id.0 + 1)..=JobId(self.id.0 + u64::from(self.tasks))
    }
}
