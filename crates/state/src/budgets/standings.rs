//! Each budget's use against its share, which bears on the order between budgets.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use slotwise_model::{BudgetPath, BudgetSpec, ClusterName, Timestamp};

use crate::{State, budgets::ledger::window_start};

/// What a budget holds now counts as if it were held for this part of another window. On past use alone, the budget
/// that is furthest behind would take the whole cluster until it had caught up, and then lose all of it.
const LOOKAHEAD: f64 = 1.0 / 7.0;
/// Shares are fractions, so exactly a half can come out a hair over.
const ROUNDING: f64 = 1.0 + 1e-9;

/// The tree of budgets as one cluster's planner sees it. A parent comes before its children.
///
/// The first row is the root, and stands for work with no budget. Siblings are compared over this cluster alone if one
/// of them has a share of its own here, and otherwise over all clusters where none has.
#[derive(Debug, Clone, PartialEq)]
pub struct Standings {
    rows: Vec<Standing>,
    lookback_hours: f64,
}

/// GPUs and GPU-hours are weighted by their type, and include the budgets below.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Standing {
    pub budget: Option<BudgetPath>,
    #[serde(skip)]
    pub parent: usize,
    /// Its part of the whole tree, from 0 to 1.
    pub share: f64,
    /// Its share of the GPUs that are available now.
    pub entitled_gpus: f64,
    pub held_gpus: f64,
    /// Its share of the GPU-hours that were available in the look-back window.
    pub entitled_gpu_hours: f64,
    pub used_gpu_hours: f64,
    /// The part of the above that is charged to this budget itself.
    #[serde(skip)]
    own: Use,
    #[serde(skip)]
    children: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Use {
    gpus: f64,
    gpu_hours: f64,
}

impl State {
    pub fn standings(&self, cluster: &ClusterName, now: Timestamp) -> Standings {
        let lookback = self.policy.lookback();
        let mut standings = Standings {
            rows: vec![Standing { share: 1.0, ..Standing::default() }],
            lookback_hours: lookback.as_secs_f64() / 3600.0,
        };
        if self.budgets.is_empty() {
            return standings;
        }
        let from = window_start(now, lookback);
        let specs: Vec<&BudgetSpec> = self.budgets.iter().collect();
        standings
            .rows
            .extend(specs.iter().map(|spec| Standing { budget: Some(spec.name.clone()), ..Standing::default() }));

        // For each family of siblings, by its parent's row: their shares added up, and where they have special ones.
        let mut families = vec![(0.0, BTreeSet::new()); standings.rows.len()];
        for (row, spec) in (1..).zip(&specs) {
            let parent = standings.row_of(spec.name.parent().as_ref());
            standings.rows[row].parent = parent;
            standings.rows[parent].children += 1;
            families[parent].0 += spec.share_in(cluster);
            families[parent].1.extend(spec.cluster_shares.keys());
        }
        let counts = |parent: usize, other: &ClusterName| {
            let special = &families[parent].1;
            other == cluster || !(special.contains(cluster) || special.contains(other))
        };

        let capacities = self.weighted_capacities(from, now);
        for (row, spec) in (1..).zip(&specs) {
            let parent = standings.rows[row].parent;
            let share = standings.rows[parent].share * spec.share_in(cluster) / families[parent].0;
            let standing = &mut standings.rows[row];
            standing.share = share;
            for (_, capacity) in capacities.iter().filter(|(other, _)| counts(parent, other)) {
                standing.entitled_gpus += share * capacity.gpus;
                standing.entitled_gpu_hours += share * capacity.gpu_hours;
            }
        }
        for ((budget, other), meter) in self.ledger.charges() {
            let (gpus, gpu_hours) = (meter.level() as f64 / 1000.0, meter.hours(from, now) / 1000.0);
            // Deleting a budget does not erase its use from those above it.
            let charged = standings.row_of(budget.lineage().find(|path| self.budgets.0.contains_key(path)).as_ref());
            standings.charge(charged, Use { gpus, gpu_hours }, |parent| counts(parent, other));
        }
        standings
    }

    /// What each cluster has available now, and had in the window.
    fn weighted_capacities(&self, from: Timestamp, now: Timestamp) -> Vec<(&ClusterName, Use)> {
        let mut weights = BTreeMap::new();
        for (spec, nodes) in self.nodes.kinds().filter(|_| !self.policy.gpu_weights.is_empty()) {
            *weights.entry(&spec.cluster).or_default() +=
                f64::from(spec.gpus * nodes) * self.policy.gpu_weight(spec.gpu_type.as_ref());
        }
        let capacities = self.ledger.capacity().iter().map(|(cluster, capacity)| {
            let weight = weights.get(cluster).map_or(1.0, |sum: &f64| sum / capacity.installed.level().max(1) as f64);
            let available = &capacity.available;
            (cluster, Use { gpus: weight * available.level() as f64, gpu_hours: weight * available.hours(from, now) })
        });
        capacities.collect()
    }
}

impl Standings {
    pub fn rows(&self) -> &[Standing] {
        &self.rows
    }

    /// The root's, for a budget that does not exist.
    pub fn row_of(&self, budget: Option<&BudgetPath>) -> usize {
        self.rows.binary_search_by(|row| row.budget.as_ref().cmp(&budget)).unwrap_or(0)
    }

    /// The number that orders siblings, lowest first: 1 is exactly its share, held for a whole window.
    pub fn use_over_share(&self, row: usize) -> f64 {
        self.pressure(self.whole(row))
    }

    /// The same for the jobs that are charged to a budget itself, which stand among its children.
    pub fn own_use_over_share(&self, row: usize) -> f64 {
        self.pressure(self.own(row))
    }

    /// Counts GPUs that a budget is about to gain or, if negative, to lose in this cluster.
    pub fn hold(&mut self, row: usize, gpus: f64) {
        self.charge(row, Use { gpus, gpu_hours: 0.0 }, |_| true);
    }

    pub fn holds_within_share(&self, row: usize) -> bool {
        self.rows[row].held_gpus <= ROUNDING * self.rows[row].entitled_gpus
    }

    /// Whether a budget holds no more than its share, and has used no more.
    pub fn is_within_share(&self, row: usize) -> bool {
        self.holds_within_share(row) && self.rows[row].used_gpu_hours <= ROUNDING * self.rows[row].entitled_gpu_hours
    }

    /// `counts` says whether a family, named by its parent, is compared on this charge.
    fn charge(&mut self, charged: usize, amount: Use, counts: impl Fn(usize) -> bool) {
        if charged > 0 && counts(charged) {
            self.rows[charged].own.gpus += amount.gpus;
            self.rows[charged].own.gpu_hours += amount.gpu_hours;
        }
        let mut row = charged;
        while row > 0 {
            let standing = &mut self.rows[row];
            if counts(standing.parent) {
                standing.held_gpus += amount.gpus;
                standing.used_gpu_hours += amount.gpu_hours;
            }
            row = standing.parent;
        }
    }

    /// A row's use, and the GPUs that it is entitled to.
    fn whole(&self, row: usize) -> (Use, f64) {
        let row = &self.rows[row];
        (Use { gpus: row.held_gpus, gpu_hours: row.used_gpu_hours }, row.entitled_gpus.max(1e-12))
    }

    /// A budget's own jobs stand among its children as one with the average share.
    fn own(&self, row: usize) -> (Use, f64) {
        (self.rows[row].own, self.whole(row).1 / self.rows[row].children.max(1) as f64)
    }

    fn pressure(&self, (used, entitled): (Use, f64)) -> f64 {
        (used.gpu_hours / self.lookback_hours + used.gpus * LOOKAHEAD) / (entitled * (1.0 + LOOKAHEAD))
    }
}
