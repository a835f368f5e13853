//! Shutting a user out, with all that would let them back in.

use std::collections::BTreeSet;

use serde_json::json;
use slotwise_model::{Role, UserName};

use crate::{
    Author, Difference, Disabling, Grant, Outcome, Refusal, State, StopCause, Subject, User,
    nodes::drain::check_reason, refusal::require,
};

impl State {
    /// Everyone who has logged in, has a token or a job, or is disabled.
    pub fn user_names(&self) -> BTreeSet<&UserName> {
        self.users.keys().chain(self.grants().map(|grant| &grant.user)).chain(self.footprints.by_user.keys()).collect()
    }

    pub fn user(&self, name: &UserName) -> Option<&User> {
        self.users.get(name)
    }

    pub fn check_enabled(&self, name: &UserName) -> Result<(), Refusal> {
        let is_disabled = self.users.get(name).is_some_and(|user| user.disabled.is_some());
        if is_disabled { Err(Refusal::Disabled(name.clone())) } else { Ok(()) }
    }

    /// What runs is killed with no grace: it runs as the user, who may hold its keys.
    pub(crate) fn disable_user(
        &mut self,
        author: &Author,
        user: &UserName,
        reason: &str,
        heir: Option<&UserName>,
    ) -> Result<Outcome, Refusal> {
        author.require(Role::Admin, "disable a user")?;
        check_reason(reason)?;
        require(author.name() != *user, "user", "it is you: ask another admin")?;
        require(heir != Some(user), "services_to", "name someone else")?;
        heir.map(|heir| self.check_enabled(heir)).transpose()?;
        let disabled = Some(Disabling { by: author.name(), at: self.now, reason: reason.into() });
        self.users.entry(user.clone()).or_default().disabled = disabled;
        let mut differences = vec![Difference::set(Subject::User(user.clone()), "disabled", json!(reason))];

        // They have seen every token that they made. The one that asks for this stays, or no admin might be left.
        let is_in_use = |grant: &Grant| grant.user == author.name() && author.token() == Some(&grant.name);
        let is_known =
            |grant: &Grant| grant.user == *user || grant.maker.as_ref().is_some_and(|(maker, _)| maker == user);
        let tokens =
            self.grants().filter(|grant| is_known(grant)).map(|grant| ((&grant.user, &grant.name), is_in_use(grant)));
        for ((holder, name), is_kept) in std::collections::BTreeMap::from_iter(tokens) {
            let subject = Subject::Token(holder.clone(), name.clone());
            differences.push(if is_kept {
                Difference::set(subject, "kept_though_made_by", json!(user))
            } else {
                Difference::removed(subject)
            });
        }
        self.drop_tokens(|grant| is_known(grant) && !is_in_use(grant));

        let unfinished = self.waiting().chain(&self.running).chain(self.claims.keys()).copied();
        let jobs = BTreeSet::from_iter(unfinished.filter(|id| self.jobs[id].owner == *user));
        let submitted = || jobs.iter().filter(|&id| self.jobs[id].service().is_none());
        let (running, all) = (submitted().filter(|&id| self.running.contains(id)).count(), submitted().count());
        for (field, count) in [("running_jobs_killed", running), ("waiting_jobs_cancelled", all - running)] {
            differences.extend((count > 0).then(|| Difference::set(Subject::User(user.clone()), field, json!(count))));
        }
        for id in jobs {
            self.withdraw(id, StopCause::Cancelled { by: author.name() });
            self.take_grace_away(id);
        }
        for (name, _) in self.services.clone().iter().filter(|(_, service)| service.owner == *user) {
            match heir {
                Some(heir) => {
                    self.service_mut(name).expect("it is listed").owner = heir.clone();
                    differences.push(Difference::set(Subject::Service(name.clone()), "owner", json!(heir)));
                }
                None => differences.extend(self.delete_service(author, name)?),
            }
        }
        Ok(self.changed(differences))
    }

    /// It also forgets who they were at the provider, so that a new account can have the name.
    pub(crate) fn enable_user(&mut self, author: &Author, name: &UserName) -> Result<Outcome, Refusal> {
        author.require(Role::Admin, "enable a user")?;
        if !self.user_names().contains(name) {
            return Err(Refusal::unknown("user", name, self.user_names()));
        }
        let user = self.users.entry(name.clone()).or_default();
        (user.disabled, user.subject) = (None, None);
        Ok(Outcome::Changed(vec![Difference::set(Subject::User(name.clone()), "disabled", json!(false))]))
    }
}
