//! A replica's health, pauses and maintenance.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_model::{ClusterName, JobId, NodeName, ReplicaName, Span, Timestamp, UserName, WindowName};

/// What one replica knows of itself, with or without a leader.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    pub name: ReplicaName,
    pub version: String,
    /// It votes, hears a working leader or is one, and is up to date.
    pub ready: bool,
    pub leader: Option<ReplicaName>,
    /// Those whose agents are connected to it. An agent connects to every replica that it was told of.
    pub nodes_linked: usize,
    pub disk_free_bytes: Option<u64>,
    pub clock_skew_s: f64,
    pub heartbeat: Span,
    pub fence_hook: bool,
    /// It has been upgraded, and waits until most of the replicas have been.
    #[serde(default)]
    pub standing_by: bool,
    /// Since it started.
    #[serde(default)]
    pub actor_restarts: u64,
    /// The fingerprint of the authorities that it trusts.
    #[serde(default)]
    pub authority: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    /// From the top of the supervision tree down.
    pub path: Vec<String>,
    pub restarts: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPause {
    pub reason: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    pub cluster: ClusterName,
    pub reason: String,
    pub by: UserName,
    pub since: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWindow {
    pub name: WindowName,
    pub reason: String,
    pub from: Timestamp,
    pub until: Timestamp,
    #[serde(default)]
    pub clusters: BTreeSet<ClusterName>,
    #[serde(default)]
    pub nodes: BTreeSet<NodeName>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    pub name: WindowName,
    pub reason: String,
    pub from: Timestamp,
    pub until: Timestamp,
    pub clusters: BTreeSet<ClusterName>,
    pub nodes: BTreeSet<NodeName>,
    /// Running jobs that it will stop while they are protected, unless they end first.
    pub cuts_short: Vec<JobId>,
}
