//! Beginning again from a backup, in a new epoch. Every job is held, because the backup cannot tell which have run.

use imbl::OrdMap;
use slotwise_model::{Contract, JobId, Role, Timestamp};

use crate::{Author, Hold, HoldReason, Outcome, Refusal, State, restore::record::Restoration};

/// An epoch is the control plane's age in seconds, so two restores from one backup differ. No control plane makes this
/// many jobs in a second, so the ids of one epoch never reach the next.
pub(crate) const IDS_PER_EPOCH: u64 = 1_000_000;

impl State {
    /// 0 until it is restored from a backup.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn backed_up_at(&self) -> Option<Timestamp> {
        self.backed_up_at
    }

    /// The jobs that wait for an operator to say whether they are still to run.
    pub fn held_by_restore(&self) -> impl Iterator<Item = JobId> {
        let hold = restore_hold();
        self.blocked.iter().copied().filter(move |id| self.epoch > 0 && self.jobs[id].hold.as_ref() == Some(&hold))
    }

    /// An order from before a restore may have been taken back since the backup, so it stops no job.
    pub(crate) fn is_from_backup(&self, given_at: Timestamp) -> bool {
        given_at < self.restoration.at
    }

    pub(crate) fn note_backup(&mut self, author: &Author) -> Result<Outcome, Refusal> {
        if author.role() != Role::Backup {
            author.require(Role::Admin, "take a backup")?;
        }
        self.backed_up_at = Some(self.now);
        Ok(Outcome::Done)
    }

    pub fn is_access_suspended(&self) -> bool {
        self.restoration.suspends_access
    }

    pub(crate) fn resume_access(&mut self, author: &Author) -> Result<Outcome, Refusal> {
        author.require(Role::Admin, "let tokens and logins in again")?;
        self.restoration.suspends_access = false;
        Ok(Outcome::Done)
    }

    pub(crate) fn restore(&mut self, backup_at: Timestamp, suspends_access: bool) -> Outcome {
        let age_secs = self.now.since(self.founded_at).as_millis() / 1000;
        self.epoch = u32::try_from(age_secs).unwrap_or(u32::MAX).max(self.epoch.saturating_add(1));
        self.jobs_made = self.jobs_made.max(u64::from(self.epoch) * IDS_PER_EPOCH);
        self.restoration = Restoration { backup_at, at: self.now, incomplete_gangs: OrdMap::new(), suspends_access };
        if self.is_upgraded() {
            self.accounting.skip_to(u64::from(self.epoch) * IDS_PER_EPOCH);
        }
        for id in self.waiting().chain(&self.running).copied().collect::<Vec<_>>() {
            let is_held_for_good = self.jobs[&id].hold.as_ref().is_some_and(|hold| hold.lifted_by >= Role::Operator);
            if self.jobs[&id].service().is_none() && !is_held_for_good {
                self.hold_job(id, restore_hold());
            }
            // A launch that was on its way has happened by now, and must not be sent again.
            if let Some(attempt) = self.jobs[&id].current().map(|attempt| attempt.id) {
                self.attempt_mut(attempt).ranks.iter_mut().for_each(|rank| rank.confirmed = true);
            }
        }
        self.starting.clear();
        // One that would stop jobs now may have been called off since.
        let imminent = self.now + Contract::GRACE_MAX;
        self.windows = self.windows.clone().into_iter().filter(|(_, window)| window.from > imminent).collect();
        self.advance_maintenance(None);
        self.silence(&Vec::from_iter(self.nodes.keys().cloned()))
    }
}

pub(crate) fn restore_hold() -> Hold {
    Hold { by: Author::Scheduler.name(), lifted_by: Role::Operator, reason: HoldReason::Restored }
}
