//! Budgets and usage.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use slotwise_model::{BudgetPath, BudgetSpec, ClusterName, Span, Timestamp, UserName};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BudgetsQuery {
    /// Unset, the caller's default.
    pub cluster: Option<ClusterName>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    pub name: BudgetPath,
    pub cluster: Option<ClusterName>,
    pub lookback: Span,
    /// Its part of the whole tree, from 0 to 1.
    pub fraction: f64,
    /// Over the look-back window, weighted by GPU type, with the budgets below it.
    pub owed_gpu_hours: f64,
    pub delivered_gpu_hours: f64,
    pub held_gpus: f64,
    /// Of two siblings, the one with the lower number goes first.
    pub standing: f64,
    /// As `apply` takes it.
    #[serde(serialize_with = "without_unset_new_keys")]
    pub spec: BudgetSpec,
}

/// The first release's command line, which is in use during an upgrade, refuses a spec with a key that it does not know.
fn without_unset_new_keys<S: Serializer>(spec: &BudgetSpec, serializer: S) -> Result<S::Ok, S::Error> {
    let mut json = serde_json::json!(spec);
    let is_new = |key: &str| ["max_service_gpus", "max_gpus", "closed"].contains(&key);
    json.as_object_mut().expect("a struct").retain(|key, value| key != "clear" && !(is_new(key) && value.is_null()));
    json.serialize(serializer)
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetMove {
    pub from: BudgetPath,
    pub to: BudgetPath,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UsageQuery {
    /// Both are moved out to whole hours. Unset, they are the look-back window, moved out to a whole period.
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    /// Unset, the whole is one period.
    pub period: Option<Period>,
}

/// Of the calendar, in UTC. Weeks begin on Monday.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Hour,
    Day,
    Week,
    Month,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub from: Timestamp,
    pub to: Timestamp,
    pub rows: Vec<UsageRow>,
    pub clusters: Vec<ClusterUsage>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    /// When it begins.
    pub period: Timestamp,
    pub cluster: ClusterName,
    pub budget: Option<BudgetPath>,
    pub user: UserName,
    pub gpu_hours: f64,
    /// Weighted by GPU type, and with the GPUs that its jobs stranded. Free time is not charged.
    pub charged_gpu_hours: f64,
    pub free_gpu_hours: f64,
    /// Held, less restarts and work that was lost.
    #[serde(default)]
    pub goodput_gpu_hours: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ClusterUsage {
    pub period: Timestamp,
    pub cluster: ClusterName,
    pub installed_gpu_hours: f64,
    /// Available over installed.
    pub availability: f64,
    /// Held over available.
    pub occupancy: f64,
    /// Held by free jobs over held.
    pub free_share: f64,
    /// Held, less restarts and work that was lost, over held.
    #[serde(default)]
    pub goodput: f64,
}
