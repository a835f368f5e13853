//! Renaming a budget, or moving it in the tree. Its children, jobs, services and history go with it.

use std::sync::Arc;

use serde_json::json;
use slotwise_model::{BudgetPath, JobSpec, Role};

use crate::{Author, Difference, Outcome, Refusal, State, Subject, refusal::require};

impl State {
    pub(crate) fn move_budget(
        &mut self,
        author: &Author,
        from: &BudgetPath,
        to: &BudgetPath,
    ) -> Result<Outcome, Refusal> {
        self.check_move(author, from, to)?;
        // Only a deleted budget's name can be too deep, and its history then keeps that name.
        let renamed = |name: &BudgetPath| name.moved(from, to).unwrap_or_else(|| name.clone());
        let rename = |name: &mut Option<BudgetPath>| *name = name.as_ref().map(renamed);
        for (name, mut spec) in std::mem::take(&mut self.budgets.0) {
            spec.name = renamed(&name);
            self.budgets.0.insert(spec.name.clone(), spec);
        }
        self.ledger.rename_budgets(renamed);
        self.edit_service_specs(|spec| rename(&mut spec.budget));
        let profiles = Arc::make_mut(&mut self.policy).profiles.iter_mut().flat_map(|profiles| profiles.values_mut());
        profiles.for_each(|profile| rename(&mut profile.budget));

        // An array's tasks share their spec, and go on doing so.
        let mut last: Option<(Arc<JobSpec>, Arc<JobSpec>)> = None;
        for old in self.jobs.clone().values() {
            let paid_by = old.attempts.iter().filter_map(|attempt| attempt.account.budget.as_ref());
            if !paid_by.chain(old.cap_budget()).any(|name| from.covers(name)) {
                continue;
            }
            if last.as_ref().is_none_or(|(before, _)| !Arc::ptr_eq(before, &old.spec)) {
                let budget = old.spec.budget.as_ref().map(renamed);
                last = Some((old.spec.clone(), Arc::new(JobSpec { budget, ..JobSpec::clone(&old.spec) })));
            }
            let job = self.job_mut(old.id);
            (job.spec, job.is_changed) = (last.as_ref().expect("just set").1.clone(), true);
            job.attempts
                .iter_mut()
                .map(|attempt| &mut attempt.account.budget)
                .chain([&mut job.capped_by])
                .for_each(rename);
        }
        self.recount();
        let [before, after] = [from, to].map(|name| Some(json!(name).to_string()));
        Ok(self.changed(vec![Difference {
            subject: Subject::Budget(to.clone()),
            field: Some("name".into()),
            before,
            after,
        }]))
    }

    fn check_move(&self, author: &Author, from: &BudgetPath, to: &BudgetPath) -> Result<(), Refusal> {
        let subject = Subject::Budget(self.budgets.get(from)?.name.clone());
        // It changes its share among the siblings in both places.
        let aliases = self.aliases(&author.name());
        if let Some(name) =
            [from, to].into_iter().find(|name| !self.budgets.is_managed_by(&aliases, name.parent().as_ref()))
            && author.role() < Role::Admin
        {
            return Err(Refusal::NotManager { user: author.name(), budget: name.clone(), what: "the name" });
        }
        // Only an admin can set these two, so only an admin can take them elsewhere, or out from under them.
        let terms = |name: &BudgetPath| {
            let above = self
                .budgets
                .lineage(Some(name))
                .filter(|it| it.name != *name)
                .map(|it| (it.max_min_runtime, it.max_service_gpus));
            Vec::from_iter(above.filter(|&terms| terms != (None, None)))
        };
        if terms(from) != terms(to) {
            author.require(Role::Admin, "move a budget under another max_min_runtime or max_service_gpus")?;
        }
        require(!self.budgets.0.contains_key(to), &subject, format_args!("{to} exists already: choose another name"))?;
        require(!from.covers(to), &subject, "it cannot move below itself")?;
        to.parent().map(|parent| self.budgets.get(&parent).map(drop)).transpose()?;
        require(
            self.budgets.0.keys().all(|name| name.moved(from, to).is_some()),
            &subject,
            "the tree would be too deep",
        )
    }
}
