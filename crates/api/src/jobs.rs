//! Jobs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_model::{
    ClusterName, Cpus, GpuType, JobId, JobState, Memory, NodeName, Priority, ServiceName, Span, Stream, Timestamp,
    UserName, work::Work,
};

use crate::JobOptions;

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// On output: `true` if nothing will ever follow it.
pub const OUTPUT_COMPLETE: &str = "slotwise-complete";
/// On output: where it begins, which is past the offset asked for if older output has been dropped.
pub const OUTPUT_OFFSET: &str = "slotwise-offset";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    pub id: JobId,
    /// Set if the id is an array's.
    pub tasks: Option<u32>,
    pub warnings: Vec<String>,
    /// Why it has not joined the line, in words.
    pub reason: Option<String>,
    /// It can never run, since what it was to wait for has ended in another way.
    #[serde(default)]
    pub cannot_run: bool,
    /// With `predict`. The wait is unset where the planner cannot tell.
    pub expected_wait: Option<Span>,
    pub estimate: Option<Estimate>,
}

/// Of a job's whole run.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub p50: Span,
    pub p90: Span,
    /// What it rests on, in words.
    pub basis: String,
}

/// A past job, as estimates learn from it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PastRun {
    pub user: UserName,
    pub name: String,
    pub command: String,
    pub gpus: u32,
    pub gpu_type: Option<GpuType>,
    pub time_limit: Span,
    /// For `slotwise estimate` of the same version. Its inside is not part of the API.
    #[schemars(with = "serde_json::Value")]
    pub work: Option<Work>,
    pub ran: Span,
    pub finished: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub id: JobId,
    #[serde(flatten)]
    pub options: JobOptions,
    pub state: JobState,
    /// The latest attempt, or 1 before the first.
    pub attempt: u32,
    pub exit_code: Option<i32>,
    /// Why it waits, is stopping or did not succeed, in words.
    pub reason: Option<String>,
    /// Why it waits, as data.
    pub waiting: Option<serde_json::Value>,
    /// Of one job that has not ended. Lists leave it out.
    pub estimate: Option<Estimate>,
    pub user: UserName,
    /// Set for a service's replica.
    pub service: Option<ServiceName>,
    /// Set for an array's task, with its index.
    pub array: Option<JobId>,
    pub index: Option<u32>,
    pub held_by: Option<UserName>,
    pub cancelled_by: Option<UserName>,
    /// Empty is any.
    pub clusters: Vec<ClusterName>,
    pub priority: Priority,
    /// How long each attempt is safe from preemption.
    pub protection: Span,
    /// The mean over its GPUs now, while it runs on real ones.
    pub gpu_utilization_percent: Option<f64>,
    /// How long it has used none of its GPUs, once that is past `idle_after`.
    pub idle_for: Option<Span>,
    pub used: Used,
    pub submitted_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub attempts: Vec<Attempt>,
    /// What replicas and agents log about it has this too.
    pub trace_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub number: u32,
    pub cluster: ClusterName,
    pub started_at: Timestamp,
    pub protected_until: Timestamp,
    /// When it last said that it had saved or loaded a checkpoint.
    pub saved_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub exit_code: Option<i32>,
    /// Why it was stopped, or how it failed.
    pub reason: Option<String>,
    /// The same, for programs.
    pub cause: Option<Cause>,
    pub port: u16,
    pub ranks: Vec<Rank>,
}

/// More may be added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Cancelled,
    Requeued,
    Preempted,
    TimeLimit,
    CommandFailed,
    OutOfMemory,
    Hung,
    NodeFailed,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Rank {
    pub node: NodeName,
    pub gpus: Vec<u32>,
    /// Unset once the node has been deleted.
    pub cpus: Option<Cpus>,
    pub memory: Option<Memory>,
    pub exit_code: Option<i32>,
    pub ended_at: Option<Timestamp>,
}

/// What to wait for before answering, for up to 10 s.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobWait {
    /// For the job to end.
    pub wait: bool,
    /// With `wait`: or for this attempt to start.
    pub attempt: Option<u32>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OutputQuery {
    /// Unset, the latest.
    pub attempt: Option<u32>,
    pub rank: u32,
    pub stream: Stream,
    pub offset: u64,
    /// Whether to wait up to 10 s for more.
    pub wait: bool,
}

/// What is typed at a job's terminal.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub attempt: u32,
    /// Drawn at random by each client. Input whose `number` is not above that client's last is a repeat, and is dropped.
    pub typist: u32,
    pub number: u32,
    pub rows: u16,
    pub columns: u16,
    /// At most 2,048.
    pub bytes: Vec<u8>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancellation {
    pub jobs: Vec<JobId>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Protection {
    pub up_to: Span,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requeue {
    /// The one to stop. If a later one runs, nothing happens, so the call can be repeated.
    pub attempt: u32,
    #[serde(default)]
    pub held: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    pub attempt: u32,
    /// It has loaded a checkpoint and is at work again, rather than saved one.
    #[serde(default)]
    pub loaded: bool,
}

/// Over all its attempts so far. What was never measured is unset.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Used {
    pub gpu_hours: f64,
    /// The mean over its GPUs and its run.
    pub gpu_utilization_percent: Option<f64>,
    /// On one GPU.
    pub peak_gpu_memory_mib: Option<u64>,
    pub cpu_seconds: f64,
    /// On one node, resident.
    pub peak_memory_mib: Option<u64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// Leave what has succeeded.
    pub failed: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Retried {
    /// The one job that all the others lead to, or else the one that was named.
    pub wait_for: JobId,
}
