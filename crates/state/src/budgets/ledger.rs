//! Who held how many GPUs, and when. Usage stays here after its jobs are forgotten.

use std::ops::Range;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use slotwise_model::{BudgetPath, ClusterName, Span, Timestamp, UserName};

/// Reports are exact at multiples of this, and at the present.
const REPORT_STEP: Span = Span::from_hours(1);
/// Hours of a year and a month: enough to compare a month with the same one a year before.
const STEPS_KEPT: usize = 400 * 24;
/// The look-back window slides in at least this many steps: hours, for a week.
const WINDOW_STEPS: i64 = 168;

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
    /// Thousandths of weighted GPUs, in steps that are fine enough for the look-back window.
    charges: OrdMap<(BudgetPath, ClusterName), Meter>,
    capacity: OrdMap<ClusterName, Capacity>,
    /// The part of `accounts` that went on restarts, and on work that was then lost.
    lost: OrdMap<Account, Meter>,
    /// GPUs that are charged to an account which holds their CPUs or memory, and not them.
    stranded: OrdMap<Account, Meter>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub installed: Meter,
    pub available: Meter,
}

/// The integral of a level that changes in steps, such as the GPUs that an account holds.
///
/// A change of `d` at `t` adds `d × (T − t)` to the integral up to any later `T`. So a step keeps only `Σd` and `Σd×t`
/// over all changes up to its end, in integers: nothing is rounded, any reading is one look-up, and a change that is
/// learned of late goes where it belongs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    steps: OrdMap<Timestamp, (i64, i128)>,
}

impl Meter {
    fn change(&mut self, at: Timestamp, by: i64, step: Span) {
        let start = step_start(at, step);
        let so_far = self.steps.get_prev(&start).map(|(_, &sums)| sums).unwrap_or_default();
        self.steps.insert(start, so_far);
        for later in self.steps.range(start..).map(|(&later, _)| later).collect::<Vec<_>>() {
            let (level, moment) = &mut self.steps[&later];
            *level += by;
            *moment += i128::from(by) * i128::from(at.as_millis());
        }
        if self.steps.len() > STEPS_KEPT {
            self.steps = self.steps.without_min().1;
        }
    }

    fn add(&mut self, other: &Self) {
        let sums = self.steps.keys().chain(other.steps.keys()).map(|&start| {
            let [one, other] =
                [&*self, other].map(|meter| meter.steps.get_prev(&start).map_or((0, 0), |(_, &sums)| sums));
            (start, (one.0 + other.0, one.1 + other.1))
        });
        self.steps = sums.collect();
    }

    fn until(&self, end: Timestamp) -> i128 {
        let last = self.steps.get_prev(&(end - Span::from_millis(1)));
        last.map_or(0, |(_, &(level, moment))| i128::from(level) * i128::from(end.as_millis()) - moment)
    }

    pub fn level(&self) -> i64 {
        self.steps.get_max().map_or(0, |(_, (level, _))| *level)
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

    pub(crate) fn charges(&self) -> &OrdMap<(BudgetPath, ClusterName), Meter> {
        &self.charges
    }

    /// From `at`, the account holds and strands so many GPUs more, or fewer if those are negative.
    pub(crate) fn hold(&mut self, account: &Account, at: Timestamp, gpus: i64, stranded: i64, lookback: Span) {
        if stranded != 0 {
            self.stranded.entry(account.clone()).or_default().change(at, stranded, REPORT_STEP);
        }
        self.accounts.entry(account.clone()).or_default().change(at, gpus, REPORT_STEP);
        if let Some(budget) = account.budget.clone().filter(|_| account.weight_permille > 0) {
            let charges = self.charges.entry((budget, account.cluster.clone())).or_default();
            charges.change(at, (gpus + stranded) * i64::from(account.weight_permille), window_step(lookback));
        }
    }

    pub fn stranded_hours(&self, account: &Account, from: Timestamp, to: Timestamp) -> f64 {
        self.stranded.get(account).map_or(0.0, |meter| meter.hours(from, to))
    }

    /// Where a new name has a history already, from a budget that was deleted, the two are added up.
    pub(crate) fn rename_budgets(&mut self, renamed: impl Fn(&BudgetPath) -> BudgetPath) {
        fn rekey<K: Ord + Clone>(meters: &mut OrdMap<K, Meter>, new_key: impl Fn(K) -> K) {
            for (key, meter) in std::mem::take(meters) {
                meters.entry(new_key(key)).and_modify(|other| other.add(&meter)).or_insert(meter);
            }
        }
        for meters in [&mut self.accounts, &mut self.lost, &mut self.stranded] {
            rekey(meters, |account| Account { budget: account.budget.as_ref().map(&renamed), ..account });
        }
        rekey(&mut self.charges, |(budget, cluster)| (renamed(&budget), cluster));
    }

    pub fn lost_hours(&self, account: &Account, from: Timestamp, to: Timestamp) -> f64 {
        self.lost.get(account).map_or(0.0, |meter| meter.hours(from, to))
    }

    pub(crate) fn lose(&mut self, account: &Account, during: Range<Timestamp>, gpus: u32) {
        if !during.is_empty() {
            let meter = self.lost.entry(account.clone()).or_default();
            meter.change(during.start, gpus.into(), REPORT_STEP);
            meter.change(during.end, -i64::from(gpus), REPORT_STEP);
        }
    }

    pub(crate) fn resize(&mut self, cluster: &ClusterName, at: Timestamp, installed: i64, available: i64) {
        if (installed, available) != (0, 0) {
            let capacity = self.capacity.entry(cluster.clone()).or_default();
            capacity.installed.change(at, installed, REPORT_STEP);
            capacity.available.change(at, available, REPORT_STEP);
        }
    }
}

/// Where the look-back window that ends at `now` begins: on a step, so that what was charged in it is exact.
pub(crate) fn window_start(now: Timestamp, lookback: Span) -> Timestamp {
    step_start(now - lookback, window_step(lookback))
}

fn window_step(lookback: Span) -> Span {
    Span::from_millis((lookback.as_millis() / WINDOW_STEPS).max(1)).min(REPORT_STEP)
}

fn step_start(at: Timestamp, step: Span) -> Timestamp {
    Timestamp::from_millis(at.as_millis() - at.as_millis().rem_euclid(step.as_millis()))
}
