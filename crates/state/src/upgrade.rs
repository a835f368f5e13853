//! Going over to this release's rules. Until then, commands come to what they came to under the first release.

use slotwise_model::JobState;

use crate::{Outcome, State, Subject, restore::epoch::IDS_PER_EPOCH};

impl State {
    pub const RULES: u8 = 2;

    pub fn is_upgraded(&self) -> bool {
        self.rules >= Self::RULES
    }

    pub(crate) fn upgrade(&mut self, rules: u8) -> Outcome {
        if std::mem::replace(&mut self.rules, rules).max(1) < rules {
            self.find_makers_of_tokens();
            self.account_for_what_is_remembered();
        }
        Outcome::Done
    }

    /// The first release noted them only in the audit trail.
    fn find_makers_of_tokens(&mut self) {
        let grants = self.changes_after(0).into_iter().filter_map(|change| match &change.difference.subject {
            Subject::Token(user, name) if change.difference.after.is_some() => Some(((user, name, change.at), change)),
            _ => None,
        });
        let grants: std::collections::BTreeMap<_, _> = grants.collect();
        let mut tokens = self.tokens.clone();
        for (digest, grant) in &self.tokens {
            if let Some(change) = grants.get(&(&grant.user, &grant.name, grant.created_at)) {
                tokens[digest].maker = change.token.clone().map(|token| (change.by.clone(), token));
            }
        }
        self.tokens = tokens;
    }

    fn account_for_what_is_remembered(&mut self) {
        self.accounting.skip_to(u64::from(self.epoch) * IDS_PER_EPOCH);
        for change in Vec::from_iter(self.changes_after(0).into_iter().cloned()) {
            self.account_for_change(change.into());
        }
        for job in self.jobs.clone().values() {
            for attempt in &job.attempts {
                let is_last = attempt.id.number as usize == job.attempts.len();
                let next = if is_last { job.state } else { JobState::Pending };
                attempt.ended_at.inspect(|&ended_at| self.account_for_attempt(job, attempt, ended_at, next));
            }
        }
    }
}
