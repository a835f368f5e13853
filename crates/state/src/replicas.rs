//! What the state knows of the scheduler's own replicas. Who they are is Raft's business.

use std::collections::BTreeSet;

use slotwise_model::Role;

use crate::{Author, Outcome, Refusal, State};

impl State {
    /// Whether the replica with this Raft id was removed, and so must not let itself in again.
    pub fn is_removed(&self, folder: u64) -> bool {
        self.removed_replicas.contains(&folder)
    }

    pub(crate) fn note_removal(&mut self, author: &Author, folders: &BTreeSet<u64>) -> Result<Outcome, Refusal> {
        author.require(Role::Admin, "remove a replica")?;
        self.removed_replicas.extend(folders.iter().copied());
        Ok(Outcome::Done)
    }
}
