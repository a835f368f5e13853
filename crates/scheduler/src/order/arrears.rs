//! What each budget was owed and did not get, and the points that this gives its jobs.
//!
//! At any moment a budget is owed its share, or what its funded jobs ask for if that is less.

use std::{collections::BTreeMap, sync::Arc};

use slotwise_model::{BudgetPath, Timestamp};
use slotwise_state::Standings;

use crate::{inputs::Inputs, order::groups::Groups};

/// Taken for each whole share of a budget's standing. It divides what nobody is owed.
const POINTS_FOR_STANDING: f64 = 2.0;
/// What a budget holds and is owed now counts as if it lasted for this part of the window, so that each start tells.
const LOOKAHEAD: f64 = 1.0 / 56.0;
/// Time beyond what was owed is time that nobody else had a claim to, so little of it is set against later arrears.
const CREDIT_MAX: f64 = 1.03;
/// Arrears of this part are worth one point, and the points go with their square.
const UNPAID_FOR_POINT: f64 = 0.004;
/// Between budgets that are further behind, as all are under a new leader, their standings decide.
const UNPAID_MAX: f64 = 0.1;
/// Two budgets that cannot both have their shares at once let arrears grow this many times larger before they swap.
const SWAP_PATIENCE: f64 = 6.0;

#[derive(Debug, Clone, Default)]
pub struct Arrears {
    /// In the order of the standings.
    rows: Arc<Vec<Account>>,
    window_hours: f64,
    counted_at: Timestamp,
}

/// Hours are GPU-hours, and fade over the look-back window.
#[derive(Debug, Clone, Default)]
struct Account {
    budget: Option<BudgetPath>,
    owed_gpus: f64,
    held_gpus: f64,
    owed_hours: f64,
    held_hours: f64,
}

impl Arrears {
    /// Nothing changes between two plans, so each counts the time since the last at the rates that it left.
    pub fn count(&mut self, inputs: Inputs, standings: &Standings, groups: &Groups) {
        let (rows, accounts) = (standings.rows(), Arc::make_mut(&mut self.rows));
        if !accounts.iter().map(|account| &account.budget).eq(rows.iter().map(|row| &row.budget)) {
            let mut known: BTreeMap<_, _> = accounts.drain(..).map(|old| (old.budget.clone(), old)).collect();
            accounts.extend(rows.iter().map(|row| {
                known.remove(&row.budget).unwrap_or(Account { budget: row.budget.clone(), ..Account::default() })
            }));
        }
        if rows.len() == 1 || inputs.strategy.is_rival() {
            return;
        }
        let mut waiting = Vec::from_iter((0..rows.len()).map(|row| groups.gpus_wanted(row) as f64));
        let hours = inputs.now.since(self.counted_at).as_secs_f64() / 3600.0;
        let window = inputs.state.policy().lookback().as_secs_f64() / 3600.0;
        let kept = (-hours / window).exp();
        for (index, (account, row)) in accounts.iter_mut().zip(rows).enumerate().skip(1).rev() {
            account.owed_hours = kept * account.owed_hours + (1.0 - kept) * window * account.owed_gpus;
            account.held_hours = kept * account.held_hours + (1.0 - kept) * window * account.held_gpus;
            account.held_hours = account.held_hours.min(CREDIT_MAX * account.owed_hours);
            account.held_gpus = row.held_gpus;
            account.owed_gpus = row.entitled_gpus.min(row.held_gpus + waiting[index]);
            waiting[row.parent] += waiting[index];
        }
        (self.counted_at, self.window_hours) = (inputs.now, window);
    }

    /// The part of what it was owed that a budget has gone without, from 0 to 1.
    pub fn unpaid(&self, standings: &Standings, row: usize) -> f64 {
        self.unpaid_after(LOOKAHEAD * self.window_hours, standings, row)
    }

    fn unpaid_after(&self, hours: f64, standings: &Standings, row: usize) -> f64 {
        self.rows.get(row).map_or(0.0, |account| {
            let owed = account.owed_hours + hours * account.owed_gpus;
            let held = account.held_hours + hours * standings.rows()[row].held_gpus;
            if held < owed { 1.0 - held / owed } else { 0.0 }
        })
    }

    /// What a budget adds to its jobs' points among its siblings.
    pub fn points(&self, standings: &Standings, row: usize) -> f64 {
        points(self.unpaid(standings, row), standings.use_over_share(row))
    }

    /// The same for the jobs charged to a budget itself, among its children.
    pub fn own_points(standings: &Standings, row: usize) -> f64 {
        points(0.0, standings.own_use_over_share(row))
    }

    /// The points by which `ours` is before `theirs`.
    pub fn lead(&self, standings: &Standings, ours: usize, theirs: usize) -> f64 {
        where_paths_part(standings, [ours, theirs], |row| self.points(standings, row))
    }

    /// The same by past arrears alone, and a part of those: it should not flip just because GPUs have changed hands.
    pub fn lasting_lead(&self, standings: &Standings, ours: usize, theirs: usize) -> f64 {
        let points =
            |row| points(self.unpaid_after(0.0, standings, row) / SWAP_PATIENCE, standings.use_over_share(row));
        where_paths_part(standings, [ours, theirs], points)
    }
}

/// Small arrears count for little beside a shorter job, and a fiftieth outweighs any.
fn points(unpaid: f64, standing: f64) -> f64 {
    (unpaid.min(UNPAID_MAX) / UNPAID_FOR_POINT).powi(2) - POINTS_FOR_STANDING * standing
}

fn where_paths_part(standings: &Standings, rows: [usize; 2], points: impl Fn(usize) -> f64) -> f64 {
    let [mut a, mut b] = rows.map(|row| (row, Arrears::own_points(standings, row)));
    while a.0 != b.0 {
        let lower = if a.0 > b.0 { &mut a } else { &mut b };
        *lower = (standings.rows()[lower.0].parent, points(lower.0));
    }
    a.1 - b.1
}
