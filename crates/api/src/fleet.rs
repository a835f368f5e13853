//! The control plane, its nodes and its settings.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_model::{
    ClusterName, Cpus, Fault, Feature, GpuType, JobId, Memory, NodeName, Profile, ProfileName, RackName, ReplicaName,
    Span, Timestamp, UserName, WindowName,
};

use crate::Pause;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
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
    pub gpus_quarantined: u32,
    /// Those that a mass fault kept from draining. While there are any, their clusters drain nothing automatically.
    pub nodes_held_back: Vec<NodeName>,
    pub jobs_pending: usize,
    pub jobs_running: usize,
    pub paused: Vec<Pause>,
    /// Whether a silent node has to be fenced before its jobs are requeued.
    pub fence: bool,
    /// 0 until it is restored from a backup.
    pub epoch: u32,
    pub backed_up_at: Option<Timestamp>,
    pub jobs_held_by_restore: usize,
    /// After a restore, until an admin lets tokens and logins in again.
    #[serde(default)]
    pub access_suspended: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Replica {
    pub name: ReplicaName,
    pub role: ReplicaRole,
    pub reachable: bool,
    /// Log entries behind the leader.
    pub lag: u64,
    pub api: String,
    pub rpc: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LeaderWait {
    /// Whether to wait up to 10 s for this replica to lead.
    pub wait: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Leading {
    pub leader: ReplicaName,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    pub name: NodeName,
    pub state: NodeState,
    pub cluster: ClusterName,
    pub rack: Option<RackName>,
    pub address: String,
    pub gpu_type: Option<GpuType>,
    pub features: Vec<Feature>,
    pub simulated: bool,
    pub gpus: u32,
    pub gpus_free: u32,
    pub gpus_unusable: Vec<u32>,
    pub devices: Vec<Device>,
    /// Why it would be draining, but for a mass fault.
    pub held_back: Option<String>,
    pub repair_failure: Option<String>,
    pub cpus: Cpus,
    pub cpus_free: f64,
    pub memory: Memory,
    pub memory_free_mib: u64,
    pub jobs: Vec<JobId>,
    /// What is only accounted here: any of `users`, `cpus`, `memory` and `gpus`.
    pub not_enforced: Vec<String>,
    pub drain: Option<Drain>,
    pub silent_since: Option<Timestamp>,
    /// Why it is not known to have stopped its resumable jobs.
    pub fence_failure: Option<String>,
    /// What it waits for, while it is coming up after a boot or a repair.
    pub starting: Option<String>,
    /// Which disk of its agent's is full.
    pub full_disk: Option<String>,
    /// The nodes that it asks when it hears no leader.
    #[serde(default)]
    pub witnesses: Vec<NodeName>,
    /// There are nodes that it could ask, and it reaches none of them.
    #[serde(default)]
    pub lacks_witness: bool,
    /// Its next maintenance window, or the present one.
    pub maintenance: Option<WindowName>,
    /// Whether that keeps work off it now, silent or not.
    pub in_maintenance: bool,
    /// Its agent's.
    pub version: Option<String>,
    /// Of its agent's actors, since that started.
    #[serde(default)]
    pub actor_restarts: u64,
    /// The fingerprint of the authorities that it trusts.
    pub authority: Option<String>,
    /// Whether users may log in there.
    pub vouches: bool,
    /// How far its clock is ahead of the control plane's.
    pub clock_skew_s: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Ready,
    Starting,
    /// It cannot start jobs, and a mass fault keeps it from draining.
    Barred,
    Draining,
    Drained,
    Maintenance,
    Silent,
    Lost,
    Revoked,
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// One GPU. All but its index and its quarantine come from its node's last heartbeat.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    pub index: u32,
    pub uuid: Option<String>,
    pub health: GpuHealth,
    /// Why it is not healthy, in words.
    pub reason: Option<String>,
    /// The one that it is quarantined for, and those that its last probe found.
    pub faults: Vec<Fault>,
    pub quarantined_since: Option<Timestamp>,
    pub memory_mib: Option<u64>,
    pub utilization_percent: Option<u32>,
}

/// From best to worst. The first two take jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GpuHealth {
    Healthy,
    Degraded,
    Occupied,
    Unknown,
    Quarantined,
}

impl fmt::Display for GpuHealth {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Injection {
    pub gpu: u32,
    pub fault: Fault,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Drain {
    pub reason: String,
    pub by: UserName,
    pub since: Timestamp,
    pub deadline: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDrain {
    pub reason: String,
    /// From now. Unset, every contract is honoured.
    pub deadline: Option<Span>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApplyOptions {
    pub dry_run: bool,
}

/// With no `field`, the subject was added (`after` is true) or deleted (`before` is).
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub subject: String,
    pub field: Option<String>,
    pub before: serde_json::Value,
    pub after: serde_json::Value,
}

/// Nodes come in the order of their names.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodePage {
    /// The last of the page before.
    pub after: Option<NodeName>,
    /// Unset, all.
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReplicaRole {
    Leader,
    Follower,
    Learner,
}

/// What a job can ask for.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Catalog {
    /// The caller's.
    pub default_cluster: Option<ClusterName>,
    pub kinds: Vec<NodeKind>,
    pub profiles: BTreeMap<ProfileName, Profile>,
    /// Those that jobs' notices may be mailed to.
    pub mail_domains: Vec<String>,
}

/// Nodes that are alike.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeKind {
    pub nodes: u32,
    pub cluster: ClusterName,
    pub gpus: u32,
    pub gpu_type: Option<GpuType>,
    pub cpus: Cpus,
    pub memory: Memory,
    pub features: Vec<Feature>,
}
