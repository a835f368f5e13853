//! Who may charge a budget, and how much its caps let them have.

use slotwise_model::{BudgetPath, JobId, JobSpec, Priority, Role, UserName};

use crate::{Author, Job, Refusal, State, refusal::require};

impl State {
    /// Those that name the user or one of their groups as a member. If none does, those that are open to anyone.
    pub fn budgets_of(&self, user: &UserName) -> Vec<&BudgetPath> {
        let (aliases, budgets) = (self.aliases(user), &self.budgets);
        let open = || budgets.iter().filter(|budget| budgets.closed_above(&budget.name).is_none());
        let named: Vec<_> = open().filter(|budget| !budget.members.is_disjoint(&aliases)).map(|it| &it.name).collect();
        if named.is_empty() {
            budgets.unrestricted().filter(|name| budgets.closed_above(name).is_none()).collect()
        } else {
            named
        }
    }

    /// See [`Job::capped_by`].
    pub(crate) fn capping_budget_of(&self, user: &UserName, spec: &JobSpec) -> Option<BudgetPath> {
        (spec.budget.is_none() && self.is_upgraded() && self.budgets.iter().any(|budget| budget.has_caps()))
            .then_some(())?;
        let aliases = self.aliases(user);
        let own = self.budgets.iter().filter(|budget| !budget.members.is_disjoint(&aliases)).map(|budget| &budget.name);
        own.into_iter().find(|name| self.budgets.lineage(Some(name)).any(|budget| budget.has_caps())).cloned()
    }

    pub(crate) fn check_membership(&self, author: &Author, budget: Option<&BudgetPath>) -> Result<(), Refusal> {
        let Some(budget) = budget else { return Ok(()) };
        self.budgets.get(budget)?;
        if let Some(closed) = self.budgets.closed_above(budget) {
            return Err(Refusal::invalid(
                "budget",
                format_args!("{closed} is closed: name another; `slotwise budgets` lists them"),
            ));
        }
        let allowed = author.role() == Role::Admin || self.budgets.admits(&self.aliases(&author.name()), budget);
        if allowed { Ok(()) } else { Err(Refusal::NotMember { user: author.name(), budget: budget.clone() }) }
    }

    pub(crate) fn check_priority(&self, budget: Option<&BudgetPath>, priority: Priority) -> Result<(), Refusal> {
        self.budgets.lineage(budget).try_for_each(|budget| {
            let cap = budget.max_priority.unwrap_or(priority);
            require(priority <= cap, "priority", format_args!("budget {} allows at most {cap}", budget.name))
        })
    }

    /// For `new` jobs that are about to wait under the caps of `budget`.
    pub(crate) fn check_caps(
        &self,
        owner: &UserName,
        budget: Option<&BudgetPath>,
        spec: &JobSpec,
        new: usize,
    ) -> Result<(), Refusal> {
        self.check_priority(budget, spec.priority)?;
        for budget in self.budgets.lineage(budget) {
            let name = &budget.name;
            for (cap, who) in [(budget.max_gpus_per_user, "one user"), (budget.max_gpus, "its jobs")] {
                let cap = cap.unwrap_or(u32::MAX);
                require(
                    spec.shape.total_gpus() <= cap,
                    "gpus",
                    format_args!("budget {name} lets {who} hold at most {cap} GPUs"),
                )?;
            }
            if let Some(limit) = budget.max_queued_per_user.map(|cap| cap as usize)
                && self.user_totals.of(owner, name).waiting_jobs as usize + new > limit
            {
                return Err(Refusal::QueueFull { what: format!("the queue of {owner} in budget {name}"), limit });
            }
        }
        Ok(())
    }

    /// The budget whose cap on GPUs keeps `job` from starting now, after the jobs in `first`.
    pub fn capping_budget<'a, 'f>(
        &'a self,
        job: &'a Job,
        first: impl Iterator<Item = &'f JobId> + Clone,
    ) -> Option<&'a BudgetPath> {
        let wanted = i64::from(job.spec.shape.total_gpus());
        self.gpus_left_under_caps(job, first).find(|&(_, left)| wanted > left).map(|(budget, _)| budget)
    }

    /// Each cap on the GPUs of the job's owner or team, with how many more it allows after the jobs in `first`.
    pub fn gpus_left_under_caps<'a, 'f>(
        &'a self,
        job: &'a Job,
        first: impl Iterator<Item = &'f JobId> + Clone,
    ) -> impl Iterator<Item = (&'a BudgetPath, i64)> {
        let caps = self.budgets.lineage(job.cap_budget()).flat_map(|budget| {
            [(budget.max_gpus_per_user, Some(&job.owner)), (budget.max_gpus, None)]
                .map(|(cap, user)| (&budget.name, cap, user))
        });
        caps.filter_map(move |(budget, cap, user)| {
            let cap = i64::from(cap?);
            let counts = |other: &&Job| {
                (user.is_none_or(|user| other.owner == *user) && other.service().is_none())
                    && other.cap_budget().is_some_and(|own| budget.covers(own))
            };
            let coming =
                self.claims.keys().copied().chain(first.clone().copied()).map(|id| &*self.jobs[&id]).filter(counts);
            let running = match user {
                Some(user) => self.user_totals.of(user, budget).running_gpus,
                None => self.footprints.budget_gpus.get(budget).copied().unwrap_or(0),
            };
            Some((budget, cap - running - coming.map(|job| i64::from(job.spec.shape.total_gpus())).sum::<i64>()))
        })
    }
}
