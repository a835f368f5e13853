//! Who held how many GPUs, and when. Usage stays here after its jobs are forgotten.

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use slotwise_model::{BudgetPath, ClusterName, Span, Timestamp, UserName};

/// Reports are exact at multiples of this, and at the present.
const REPORT_STEP: Span = Span::from_hours(1);
/// A year and a month: enough to compare a month with the same one a year before.
const REPORTS_KEPT: Span = Span::from_days(400);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    pub cluster: ClusterName,
    pub budget: Option<BudgetPath>,
    pub user: UserName,
    /// What a GPU-hour costs the budget, in thousandths of one. Free time costs 0.
    pub weight_permille: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    accounts: OrdMap<Account, Meter>,
    capacity: OrdMap<ClusterName, Capacity>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub installed: Meter,
    pub available: Meter,
}

/// The integral of a level that changes in steps, such as the GPUs that an account holds.
///
/// A change of `d` at `t` adds `d × (T − t)` to the integral up to any later `T`. So a step keeps only `Σd` and `Σd×t`,
/// in integers: nothing is rounded, and a change that is learned of late goes where it belongs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    steps: OrdMap<Timestamp, (i64, i128)>,
}

impl Meter {
    fn change(&mut self, at: Timestamp, by: i64) {
        let millis = at.as_millis();
        let step = Timestamp::from_millis(millis - millis.rem_euclid(REPORT_STEP.as_millis()));
        let (sum, moment) = self.steps.entry(step).or_default();
        *sum += by;
        *moment += i128::from(by) * i128::from(millis);
        // The oldest step stands for all before it.
        while let Some(second) = self.steps.keys().nth(1).copied().filter(|&second| second < at - REPORTS_KEPT) {
            let (oldest, (sum, moment)) = *self.steps.get_min().expect("there are two");
            self.steps.remove(&oldest);
            let kept = &mut self.steps[&second];
            *kept = (kept.0 + sum, kept.1 + moment);
        }
    }

    fn until(&self, end: Timestamp) -> i128 {
        let end_millis = i128::from(end.as_millis());
        self.steps.range(..end).map(|(_, &(sum, moment))| i128::from(sum) * end_millis - moment).sum()
    }

    /// In level × hours. Exact where each bound is a whole hour, or no earlier than the last change.
    pub fn hours(&self, from: Timestamp, to: Timestamp) -> f64 {
        (self.until(to) - self.until(from)) as f64 / Span::from_hours(1).as_millis() as f64
    }
}

impl Ledger {
    /// GPUs held, by account.
    pub fn accounts(&self) -> &OrdMap<Account, Meter> {
        &self.accounts
    }

    pub fn capacity(&self) -> &OrdMap<ClusterName, Capacity> {
        &self.capacity
    }

    /// From `at`, the account holds `gpus` more, or fewer if that is negative.
    pub(crate) fn hold(&mut self, account: &Account, at: Timestamp, gpus: i64) {
        self.accounts.entry(account.clone()).or_default().change(at, gpus);
    }

    pub(crate) fn resize(&mut self, cluster: &ClusterName, at: Timestamp, installed: i64, available: i64) {
        if (installed, available) != (0, 0) {
            let capacity = self.capacity.entry(cluster.clone()).or_default();
            capacity.installed.change(at, installed);
            capacity.available.change(at, available);
        }
    }
}
