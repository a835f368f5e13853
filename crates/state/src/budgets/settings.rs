//! Making, changing and deleting budgets.

use slotwise_model::{BudgetPath, BudgetSpec, Role};

use crate::{
    Author, Difference, Refusal, State, Subject,
    access::differences::compare,
    refusal::{listing, require},
};

const NAMES_MAX: usize = 1000;

impl State {
    pub(crate) fn set_budget(&mut self, author: &Author, budget: &BudgetSpec) -> Result<Vec<Difference>, Refusal> {
        let (name, old) = (&budget.name, self.budgets.0.get(&budget.name));
        let subject = Subject::Budget(name.clone());
        let budget = &old.filter(|_| self.is_upgraded()).unwrap_or(budget).overlaid(budget);
        for share in budget.cluster_shares.values().chain([&budget.share]) {
            let problem = format_args!("a share of {share} is not allowed: give a number above 0, up to 1000000000");
            require(*share > 0.0 && *share <= 1e9, &subject, problem)?;
        }
        let too_many =
            format_args!("it lists over {NAMES_MAX} members, managers and clusters: name Unix groups, like @vision");
        require(
            budget.members.len() + budget.managers.len() + budget.cluster_shares.len() <= NAMES_MAX,
            &subject,
            too_many,
        )?;
        if let Some(parent) = name.parent() {
            let problem = format_args!("its parent {parent} does not exist: add a [[budgets]] table for it");
            require(self.budgets.0.contains_key(&parent), &subject, problem)?;
        }
        if old.and_then(|old| old.max_service_gpus) != budget.max_service_gpus {
            author.require(Role::Operator, "set a budget's max_service_gpus")?;
        }
        let is_same =
            old.is_some_and(|old| *budget == BudgetSpec { max_service_gpus: budget.max_service_gpus, ..old.clone() });
        if !is_same && author.role() < Role::Admin {
            let user = self.aliases(&author.name());
            let refuse = |what| Err(Refusal::NotManager { user: author.name(), budget: name.clone(), what });
            // Protection costs other teams, so it stays with the admins.
            if old.and_then(|old| old.max_min_runtime) != budget.max_min_runtime {
                return Err(Refusal::NeedsRole { least: Role::Admin, action: "set a budget's max_min_runtime" });
            }
            let part = |it: &BudgetSpec| (it.share, it.cluster_shares.clone(), it.max_gpus, it.closed);
            let same_share = old.is_some_and(|old| part(old) == part(budget));
            if !same_share && !self.budgets.is_managed_by(&user, name.parent().as_ref()) {
                return refuse("the share, the ceiling or the closing");
            }
            if !self.budgets.is_managed_by(&user, Some(name)) {
                return refuse("the settings");
            }
        }
        let differences = compare(&subject, old, Some(budget));
        self.budgets.0.insert(name.clone(), budget.clone());
        Ok(differences)
    }

    pub(crate) fn delete_budget(&mut self, author: &Author, name: &BudgetPath) -> Result<Vec<Difference>, Refusal> {
        let what = Subject::Budget(self.budgets.get(name)?.name.clone());
        if author.role() < Role::Admin
            && !self.budgets.is_managed_by(&self.aliases(&author.name()), name.parent().as_ref())
        {
            return Err(Refusal::NotManager { user: author.name(), budget: name.clone(), what: "the existence" });
        }
        let children = self.budgets.children(Some(name)).map(|child| format!("budget {}", child.name));
        let services = self.services.values().filter(|service| service.spec.budget.as_ref() == Some(name));
        let jobs = self.waiting().chain(&self.running).filter(|&id| self.jobs[id].spec.budget.as_ref() == Some(name));
        let by = listing(
            (children.chain(services.map(|service| format!("service {}", service.spec.name))))
                .chain(jobs.map(|id| format!("job {id}"))),
        );
        if !by.is_empty() {
            return Err(Refusal::InUse { what, by, cure: "delete or cancel those first" });
        }
        Ok(compare(&what, self.budgets.0.remove(name).as_ref(), None))
    }
}
