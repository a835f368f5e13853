//! A team's share of GPU time: one `[[budgets]]` table.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BudgetPath, ClusterName, Principal, Priority, Span};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetSpec {
    pub name: BudgetPath,
    /// Relative to its siblings.
    pub share: f64,
    /// Replaces `share` in the clusters named.
    #[serde(default)]
    pub cluster_shares: BTreeMap<ClusterName, f64>,
    /// Who may charge jobs here and below. Anyone may, where no budget above or below lists any.
    #[serde(default)]
    pub members: BTreeSet<Principal>,
    /// Who may divide it, and set its members and its caps on users.
    #[serde(default)]
    pub managers: BTreeSet<Principal>,
    /// Replaces the policy's, here and below.
    pub max_min_runtime: Option<Span>,
    /// Each cap counts a user's jobs here and below.
    pub max_gpus_per_user: Option<u32>,
    pub max_queued_per_user: Option<u32>,
    pub max_priority: Option<Priority>,
    /// Lets members run services here and below, whose `max_replicas` come to this many GPUs. An operator sets it.
    pub max_service_gpus: Option<u32>,
    /// The most that the jobs here and below hold together. Whoever may set the share sets it.
    pub max_gpus: Option<u32>,
    /// Nothing new can be charged here or below. Whoever may set the share sets it.
    pub closed: Option<bool>,
    /// Settings to take away. One that is only left out, or empty, stays as it is.
    #[serde(default)]
    pub clear: BTreeSet<BudgetKey>,
}

/// The settings that a budget can do without.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum), value(rename_all = "snake_case"))]
#[serde(rename_all = "snake_case")]
pub enum BudgetKey {
    ClusterShares,
    Members,
    Managers,
    MaxMinRuntime,
    MaxGpusPerUser,
    MaxQueuedPerUser,
    MaxPriority,
    MaxServiceGpus,
    MaxGpus,
}

impl BudgetSpec {
    pub fn new(name: BudgetPath, share: f64) -> Self {
        Self {
            name,
            share,
            cluster_shares: BTreeMap::new(),
            members: BTreeSet::new(),
            managers: BTreeSet::new(),
            max_min_runtime: None,
            max_gpus_per_user: None,
            max_queued_per_user: None,
            max_priority: None,
            max_service_gpus: None,
            max_gpus: None,
            closed: None,
            clear: BTreeSet::new(),
        }
    }

    /// Takes what `newer` sets or clears, and keeps the rest, so that leaving a key out opens nothing.
    pub fn overlaid(&self, newer: &Self) -> Self {
        fn pick<T: Clone + Default + PartialEq>(is_cleared: bool, new: &T, old: &T) -> T {
            if is_cleared || *new != T::default() { new.clone() } else { old.clone() }
        }
        macro_rules! overlay {
            ($($field:ident: $key:ident),*) => {
                Self {
                    name: newer.name.clone(),
                    share: newer.share,
                    closed: newer.closed.or(self.closed).filter(|&closed| closed),
                    clear: BTreeSet::new(),
                    $($field: pick(newer.clear.contains(&BudgetKey::$key), &newer.$field, &self.$field)),*
                }
            };
        }
        overlay!(
            cluster_shares: ClusterShares, members: Members, managers: Managers, max_min_runtime: MaxMinRuntime,
            max_gpus_per_user: MaxGpusPerUser, max_queued_per_user: MaxQueuedPerUser, max_priority: MaxPriority,
            max_service_gpus: MaxServiceGpus, max_gpus: MaxGpus
        )
    }

    pub fn has_caps(&self) -> bool {
        self.max_gpus.or(self.max_gpus_per_user).or(self.max_queued_per_user).is_some() || self.max_priority.is_some()
    }

    pub fn share_in(&self, cluster: &ClusterName) -> f64 {
        self.cluster_shares.get(cluster).copied().unwrap_or(self.share)
    }
}
