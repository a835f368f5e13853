//! Applying a manifest: the policy here, and budgets and services in their own folders.

use std::{collections::BTreeSet, sync::Arc};

use slotwise_model::{Manifest, Policy, Role, Span};

use crate::{
    Author, Difference, Outcome, Refusal, State, Subject, Target, access::differences::compare, refusal::require,
};

const BUDGETS_MAX: usize = 10_000;
const PROFILES_MAX: usize = 2000;
const SERVICES_MAX: usize = 1000;

impl State {
    /// Takes the whole manifest, or none of it.
    pub(crate) fn configure(&mut self, author: &Author, manifest: &Manifest) -> Result<Outcome, Refusal> {
        require_distinct("budget", manifest.budgets.iter().map(|budget| budget.name.as_str()))?;
        require_distinct("service", manifest.services.iter().map(|service| service.name.as_str()))?;
        let mut draft = self.clone();
        let mut differences = draft.set_policy(author, &manifest.policy)?;
        // In this order a parent comes before its children.
        let mut budgets: Vec<_> = manifest.budgets.iter().collect();
        budgets.sort_by_key(|budget| &budget.name);
        for budget in budgets {
            differences.extend(draft.set_budget(author, budget)?);
        }
        for service in &manifest.services {
            differences.extend(draft.set_service(author, service)?);
        }
        require(draft.budgets.0.len() <= BUDGETS_MAX, "budgets", format_args!("the most is {BUDGETS_MAX}"))?;
        require(draft.services.len() <= SERVICES_MAX, "services", format_args!("the most is {SERVICES_MAX}"))?;
        *self = draft;
        Ok(self.changed(differences))
    }

    fn set_policy(&mut self, author: &Author, newer: &Policy) -> Result<Vec<Difference>, Refusal> {
        let policy = self.policy.overlaid(newer);
        let differences = compare(&Subject::Policy, Some(&*self.policy), Some(&policy));
        if !differences.is_empty() {
            author.require(Role::Admin, "change the policy")?;
        }
        let lookback = Span::from_secs(1)..=Span::from_days(90);
        require(lookback.contains(&policy.lookback()), "policy.lookback", "give 1s to 90d: fairness needs a window")?;
        for (field, span) in [("lost_after", policy.lost_after()), ("start_timeout", policy.start_timeout())] {
            require(span > Span::ZERO, format_args!("policy.{field}"), "it is 0: give a longer time, or `never`")?;
        }
        let login_life = Span::from_secs(1)..=Span::from_days(7);
        require(login_life.contains(&policy.login_life()), "policy.login_life", "give 1s to 7d")?;
        for (gpu_type, weight) in &policy.gpu_weights {
            require(
                (0.001..=1000.0).contains(weight),
                format_args!("policy.gpu_weights.{gpu_type}"),
                "give 0.001 to 1000",
            )?;
        }
        let profiles = policy.profiles.as_ref().map_or(0, |profiles| profiles.len());
        require(profiles <= PROFILES_MAX, "policy.profiles", format_args!("the most is {PROFILES_MAX}"))?;
        let is_url = |url: &String| {
            ["http://", "https://"]
                .iter()
                .any(|scheme| url.strip_prefix(scheme).is_some_and(|rest| !rest.trim_matches('/').is_empty()))
        };
        require(
            policy.webhooks.iter().flatten().all(is_url),
            "policy.webhooks",
            "write each like https://hooks.slack.com/services",
        )?;
        let is_relay = |url: &String| (url.starts_with("smtp://") || url.starts_with("smtps://")) && !url.contains('@');
        let relay = "write it like smtp://mail:25, with no password, since anyone can read the policy";
        require(policy.mail_relay.iter().all(is_relay), "policy.mail_relay", relay)?;
        for (field, span) in
            [("default_time_limit", policy.default_time_limit()), ("max_time_limit", policy.max_time_limit())]
        {
            require(span > Span::ZERO, format_args!("policy.{field}"), "it is 0: give a longer time, or `never`")?;
        }
        let is_within =
            policy.default_time_limit.is_none_or(|span| span <= policy.max_time_limit() || span == Span::FOREVER);
        require(is_within, "policy.default_time_limit", "it is above max_time_limit: lower it")?;
        let issuer = "give the provider's https:// URL, as its own discovery document has it";
        require(policy.sign_on().is_none_or(|it| it.is_issuer_safe()), "policy.sign_on.issuer", issuer)?;
        let claim = "name the claim that holds users' Unix names, and that they cannot edit, like preferred_username";
        require(policy.sign_on().is_none_or(|it| !it.user_claim.is_empty()), "policy.sign_on.user_claim", claim)?;
        self.policy = Arc::new(policy);
        Ok(differences)
    }

    pub(crate) fn delete(&mut self, author: &Author, target: &Target) -> Result<Outcome, Refusal> {
        let differences = match target {
            Target::Service(name) => self.delete_service(author, name)?,
            Target::Budget(name) => self.delete_budget(author, name)?,
            Target::Node(name) => self.delete_node(author, name)?,
        };
        Ok(self.changed(differences))
    }

    pub(crate) fn changed(&mut self, differences: Vec<Difference>) -> Outcome {
        self.rules_revision = self.revision;
        Outcome::Changed(differences)
    }
}

fn require_distinct<'a>(kind: &str, mut names: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
    let mut seen = BTreeSet::new();
    let twice = names.find(|name| !seen.insert(*name));
    twice.map_or(Ok(()), |name| Err(Refusal::invalid(format_args!("{kind} {name}"), "it is listed twice: keep one")))
}
