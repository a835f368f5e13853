//! The control plane, its nodes and its settings.

use std::fmt;

use serde::{Deserialize, Serialize};
pub use slotwise_consensus::Role;
use slotwise_model::{
    ClusterName, Cpus, GpuType, JobId, Memory, NodeName, RackName, ReplicaName, Span, Timestamp, UserName,
};

use crate::Token;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub leader: ReplicaName,
    pub term: u64,
    pub control_plane: String,
    pub version: String,
    pub time: Timestamp,
    /// How far the leader's time of day is ahead of `time`.
    pub clock_skew_s: f64,
    pub replicas: Vec<Replica>,
    pub nodes: usize,
    pub nodes_ready: usize,
    pub gpus: u32,
    pub gpus_held: u32,
    pub gpus_simulated: u32,
    pub jobs_pending: usize,
    pub jobs_running: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Replica {
    pub name: ReplicaName,
    pub role: Role,
    pub reachable: bool,
    /// Log entries behind the leader.
    pub lag: u64,
    pub api: String,
    pub rpc: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LeaderWait {
    /// Whether to wait up to 10 s for this replica to lead.
    pub wait: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Leading {
    pub leader: ReplicaName,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub state: NodeState,
    pub cluster: ClusterName,
    pub rack: Option<RackName>,
    pub address: String,
    pub gpu_type: Option<GpuType>,
    pub simulated: bool,
    pub gpus: u32,
    pub gpus_free: u32,
    pub gpus_unusable: Vec<u32>,
    pub cpus: Cpus,
    pub cpus_free: f64,
    pub memory: Memory,
    pub memory_free_mib: u64,
    pub jobs: Vec<JobId>,
    pub drain: Option<Drain>,
    pub silent_since: Option<Timestamp>,
    /// How far its clock is ahead of the control plane's.
    pub clock_skew_s: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Ready,
    Draining,
    Drained,
    Silent,
    Lost,
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Drain {
    pub reason: String,
    pub by: UserName,
    pub since: Timestamp,
    pub deadline: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewDrain {
    pub reason: String,
    /// From now. Unset, every contract is honoured.
    pub deadline: Option<Span>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub user: UserName,
    #[serde(default)]
    pub admin: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: Token,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApplyOptions {
    pub dry_run: bool,
}

/// With no `field`, the subject was added (`after` is true) or deleted (`before` is).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Difference {
    pub subject: String,
    pub field: Option<String>,
    pub before: serde_json::Value,
    pub after: serde_json::Value,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    pub at: Timestamp,
    pub by: UserName,
    #[serde(flatten)]
    pub difference: Difference,
}
