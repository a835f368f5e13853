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
        }
    }

    pub fn share_in(&self, cluster: &ClusterName) -> f64 {
        self.cluster_shares.get(cluster).copied().unwrap_or(self.share)
    }
}
