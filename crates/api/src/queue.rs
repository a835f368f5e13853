//! Many jobs at once: lists, arrays, holds, explanations and events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_model::{BudgetPath, JobId, JobState, NodeName, Priority, ServiceName, Span, Timestamp, UserName};

/// Of jobs, and of events.
pub const PAGE_MAX: usize = 10_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobFilter {
    /// Jobs that have ended too.
    pub all: bool,
    /// With commas. These, whether or not `all` is set.
    pub state: Option<String>,
    pub user: Option<UserName>,
    /// With those below it.
    pub budget: Option<BudgetPath>,
    /// A part of the name.
    pub name: Option<String>,
    /// One of its latest attempt's.
    pub node: Option<NodeName>,
    /// The tasks of this array, or this job.
    pub array: Option<JobId>,
    /// Only the task of this index.
    pub index: Option<u32>,
    /// Leaves out what ended before then.
    pub since: Option<Timestamp>,
    pub held: bool,
    /// This service's replicas, in place of submitted jobs.
    pub service: Option<ServiceName>,
    /// The last id of the page before.
    pub after: Option<JobId>,
    pub limit: Option<usize>,
    /// The limit keeps the last, rather than the first. They come in the same order.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub latest: bool,
}

/// As much of a job as a line in a table shows.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JobSummary {
    pub id: JobId,
    pub name: String,
    pub user: UserName,
    pub budget: Option<BudgetPath>,
    pub state: JobState,
    pub array: Option<JobId>,
    pub index: Option<u32>,
    pub nodes: u32,
    /// On each node.
    pub gpus: u32,
    /// Over all its attempts.
    pub ran: Span,
    /// The first of its latest attempt's.
    pub node: Option<NodeName>,
    pub reason: Option<String>,
    pub idle_for: Option<Span>,
    pub submitted_at: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Array {
    pub id: JobId,
    pub tasks: u32,
    pub cap: Option<u32>,
    pub unfinished: u32,
    /// Those that have ended in any way but success, even if they are forgotten.
    pub unsuccessful: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ArrayWait {
    /// For every task to end, for up to 10 s.
    pub wait: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hold {
    pub jobs: Vec<JobId>,
    #[serde(default)]
    pub note: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub jobs: Vec<JobId>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prioritization {
    pub jobs: Vec<JobId>,
    pub priority: Priority,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    /// Their words may change.
    pub sentences: Vec<String>,
    /// Those that a submission would give. Only a preview has any.
    pub warnings: Vec<String>,
    /// The rest is of a job that waits, or of an array's next task.
    pub waiting: Option<serde_json::Value>,
    pub expected_start: Option<Timestamp>,
    /// Four in five jobs that wait long start between these two.
    pub start_from: Option<Timestamp>,
    pub start_by: Option<Timestamp>,
    pub expected_nodes: Vec<NodeName>,
    /// The number of waiting jobs that go first.
    pub ahead: usize,
    pub sooner: Vec<Alternative>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Alternative {
    /// Like `--gpus 4`.
    pub flag: String,
    pub expected_start: Timestamp,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventQuery {
    /// The last number seen. Unset, the page is the latest events.
    pub after: Option<u64>,
    pub limit: Option<usize>,
    /// A job, or an array.
    pub job: Option<JobId>,
    pub user: Option<UserName>,
    /// For there to be one, for up to 10 s.
    pub wait: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub number: u64,
    pub at: Timestamp,
    /// `submitted`, `held`, `released`, `started`, `stopping`, `requeued`, `ended` or `node`. More may be added.
    pub kind: String,
    pub job: Option<JobId>,
    pub node: Option<NodeName>,
    /// In words that may change.
    pub text: String,
}
