//! Services, their demand and their endpoints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_model::{
    BudgetPath, ClusterName, ExpectedDemand, JobId, NodeName, ServiceName, Span, Timestamp, UserName,
};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Service {
    pub name: ServiceName,
    pub user: UserName,
    pub cluster: ClusterName,
    pub budget: Option<BudgetPath>,
    pub revision: u32,
    /// On each of its nodes.
    pub gpus_per_replica: u32,
    pub nodes_per_replica: u32,
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// Those that hold or are about to hold GPUs, whether warming, ready or stopping.
    pub replicas: usize,
    pub ready: usize,
    /// Unset while the signal is missing.
    pub demand_gpus: Option<f64>,
    /// The highest demand of the last day.
    pub peak_gpus: Option<f64>,
    /// The highest upper quantile of the next day.
    pub forecast_peak_gpus: Option<f64>,
    /// Why demand cannot be scraped, or why a replica failed.
    pub error: Option<String>,
    pub endpoints: Vec<Endpoint>,
    pub expected: Vec<ExpectedDemand>,
    /// In the last week: the time with fewer GPUs ready than its demand.
    pub short_for: Span,
    /// In the last week: what other work used of the GPUs that its `max_replicas` would have reserved.
    pub lent_gpu_hours: f64,
    pub rollout: Rollout,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rollout {
    pub state: RolloutState,
    /// Ready replicas of the latest revision.
    pub updated: usize,
    /// Replicas of any other.
    pub outdated: usize,
    /// What it waits for, or why it failed.
    pub reason: Option<String>,
    /// Where to try the new version, while the rollout is paused.
    pub canary: Option<Endpoint>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RolloutState {
    Trying,
    Paused,
    Updating,
    Done,
    Failed,
}

impl std::fmt::Display for RolloutState {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AtRevision {
    /// The service's, as the caller last saw it. So the call can be repeated.
    pub revision: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    pub service: ServiceName,
    /// Host and port.
    pub address: String,
    pub node: NodeName,
    pub job: JobId,
}

/// Either the demand now, or samples of the past, or both.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewDemand {
    pub gpus: Option<f32>,
    pub history: Vec<Sample>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    pub time: Timestamp,
    pub gpus: f32,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DemandHistory {
    pub now: Timestamp,
    pub day: Span,
    pub step: Span,
    /// The peak of each step that has one.
    pub history: Vec<Sample>,
}
