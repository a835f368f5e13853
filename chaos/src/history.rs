//! All the evidence of a run: what clients asked and were told, what the jobs noted, and what was done to whom.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use slotwise_api as api;
use slotwise_local::stand_in::Execution;
use slotwise_model::{JobId, JobState, Span, Timestamp};

use crate::scenario::Kind;

#[derive(Debug, Clone, Default, Serialize)]
pub struct History {
    /// Of the policy.
    pub lost_after: Span,
    pub start_timeout: Span,
    pub requests: Vec<Request>,
    /// What the control plane said of each job at the end. Unset if it did not answer.
    pub told: Option<BTreeMap<JobId, Told>>,
    /// When it was asked for that. Unset if nothing could happen between the question and the reading of the notes.
    pub asked_at: Option<Timestamp>,
    /// Read after `told`, so these have all that it speaks of.
    pub executions: Vec<Execution>,
    pub blows: Vec<Blow>,
    /// Every job was seen to end, and every GPU to be free.
    pub settled: bool,
    /// What was demanded of the control plane in vain, and its processes' own failures.
    pub failures: Vec<String>,
    /// Only of a run that has settled.
    pub accounts: Option<Accounts>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Accounts {
    pub exported: Vec<Exported>,
    pub usage_gpu_hours: f64,
}

/// An attempt's line in the accounting export.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Exported {
    pub job: JobId,
    pub attempt: u32,
    pub gpu_hours: f64,
}

impl History {
    /// Whether `told` has to account for what a job noted at this time. In a run that did not settle, jobs go on
    /// starting and stopping after the question.
    pub(crate) fn must_account_for(&self, noted: Timestamp) -> bool {
        self.settled || self.asked_at.is_none_or(|asked| noted < asked)
    }
}

/// One job, as its client saw it.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Request {
    /// Of the job, and its idempotency key.
    pub name: String,
    pub nodes: u32,
    pub resumable: bool,
    pub protection: Span,
    /// It needs every GPU of its cluster.
    pub large: bool,
    /// Its ranks are the tasks of a step, whose exit codes only its script hears.
    pub has_steps: bool,
    pub sent_at: Timestamp,
    /// How often it was acknowledged, and with which ids.
    pub answers: usize,
    pub ids: BTreeSet<JobId>,
    /// When a cancellation was first sent.
    pub cancelled_at: Option<Timestamp>,
    /// For each attempt, the last time at which it was known not to have begun.
    pub not_begun_at: BTreeMap<u32, Timestamp>,
    /// The first end that the client was told of.
    pub ended_as: Option<JobState>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Told {
    pub name: String,
    pub state: JobState,
    pub exit_code: Option<i32>,
    /// It is a service's replica, which no client asked for.
    pub serves: bool,
    pub attempts: Vec<ToldAttempt>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ToldAttempt {
    /// Why it was stopped, or how it failed.
    pub reason: Option<String>,
    pub ranks: Vec<api::Rank>,
}

/// A fault as it was dealt.
#[derive(Debug, Clone, Serialize)]
pub struct Blow {
    pub kind: Kind,
    pub targets: Vec<String>,
    /// The other side of a partition or a delay.
    pub from: Vec<String>,
    pub gpu: Option<u32>,
    /// Its other settings, in words.
    pub detail: String,
    pub struck: Timestamp,
    /// `NEVER` while it is in force.
    pub healed: Timestamp,
    /// Who led when it struck, and who did once it had healed.
    pub leaders: [String; 2],
    /// When a write that was sent as it struck was acknowledged.
    pub answered: Option<Timestamp>,
}

impl Blow {
    pub fn new(kind: Kind, targets: Vec<String>, struck: Timestamp) -> Self {
        Self {
            kind,
            targets,
            from: Vec::new(),
            gpu: None,
            detail: String::new(),
            struck,
            healed: Timestamp::NEVER,
            leaders: Default::default(),
            answered: None,
        }
    }
}

impl From<api::Job> for Told {
    fn from(job: api::Job) -> Self {
        let attempts = job.attempts.into_iter().map(|it| ToldAttempt { reason: it.reason, ranks: it.ranks }).collect();
        Self {
            name: job.options.name,
            state: job.state,
            exit_code: job.exit_code,
            serves: job.service.is_some(),
            attempts,
        }
    }
}

/// By the clock that the jobs read, which no fault touches.
pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}
