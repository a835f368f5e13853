//! What each user has waiting and running in each budget, so that checking a cap walks no queue.

use std::collections::BTreeMap;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use slotwise_model::{BudgetPath, UserName};

use crate::Job;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct UserTotals(OrdMap<UserName, BTreeMap<BudgetPath, UserTotal>>);

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct UserTotal {
    pub waiting_jobs: i64,
    pub running_gpus: i64,
}

impl UserTotals {
    /// In `budget` and below it.
    pub fn of(&self, user: &UserName, budget: &BudgetPath) -> UserTotal {
        let within = self.0.get(user).into_iter().flatten().filter(|(own, _)| budget.covers(own));
        within.fold(UserTotal::default(), |sum, (_, one)| UserTotal {
            waiting_jobs: sum.waiting_jobs + one.waiting_jobs,
            running_gpus: sum.running_gpus + one.running_gpus,
        })
    }

    pub fn count_waiting(&mut self, job: &Job, sign: i64) {
        self.change(job, |total| total.waiting_jobs += sign);
    }

    pub fn count_running(&mut self, job: &Job, sign: i64) {
        self.change(job, |total| total.running_gpus += sign * i64::from(job.spec.shape.total_gpus()));
    }

    /// No cap binds a service's replica.
    fn change(&mut self, job: &Job, change: impl FnOnce(&mut UserTotal)) {
        let Some(budget) = job.cap_budget().filter(|_| job.service().is_none()) else { return };
        let own = self.0.entry(job.owner.clone()).or_default();
        change(own.entry(budget.clone()).or_default());
        own.retain(|_, total| *total != UserTotal::default());
        if own.is_empty() {
            self.0.remove(&job.owner);
        }
    }
}
