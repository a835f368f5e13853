//! The accounting records that are still in the state, and how they are exported.

use std::sync::Arc;

use imbl::Vector;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slotwise_model::{ArrayTask, AttemptId, GpuType, JobState, NodeName, ServiceName, Span, Timestamp};

use crate::{Account, Change, Difference, Outcome};

/// Replicas that cannot write their files for this long lose the oldest, since the state has to stay bounded.
const RECORDS_MAX: usize = 500_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    made: u64,
    /// The last number that has left.
    forgotten: u64,
    records: Vector<(u64, Record)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Attempt(Arc<EndedAttempt>),
    Change(Arc<Change>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EndedAttempt {
    pub id: AttemptId,
    pub task: Option<ArrayTask>,
    pub name: String,
    pub service: Option<ServiceName>,
    pub account: Account,
    pub nodes: Vec<NodeName>,
    pub gpu_type: Option<GpuType>,
    pub gpus: u32,
    pub stranded_gpus: u32,
    pub submitted_at: Timestamp,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    /// None of it, if its node could not start it.
    pub held_for: Span,
    /// What became of its job.
    pub next: JobState,
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
}

impl Backlog {
    pub fn forgotten(&self) -> u64 {
        self.forgotten
    }

    /// Oldest first, each with its number.
    pub fn after(&self, number: u64) -> impl ExactSizeIterator<Item = &(u64, Record)> {
        let first = self.records.binary_search_by_key(&number, |&(own, _)| own).map_or_else(|at| at, |at| at + 1);
        (first..self.records.len()).map(|position| &self.records[position])
    }

    pub(crate) fn push(&mut self, record: Record) {
        self.made += 1;
        self.records.push_back((self.made, record));
        if self.records.len() > RECORDS_MAX {
            self.forget(self.records[0].0);
        }
    }

    /// After a restore, the lost control plane may have given out the next numbers.
    pub(crate) fn skip_to(&mut self, number: u64) {
        self.made = self.made.max(number);
    }

    pub(crate) fn forget(&mut self, up_to: u64) -> Outcome {
        while let Some(&(number, _)) = self.records.front().filter(|&&(number, _)| number <= up_to) {
            self.forgotten = number;
            self.records.pop_front();
        }
        Outcome::Done
    }
}

impl Record {
    /// One line of the export. `docs/accounting.md` describes it.
    pub fn to_json(&self, number: u64) -> Value {
        match self {
            Self::Attempt(attempt) => {
                let EndedAttempt { id, task, account, gpus, stranded_gpus, .. } = &**attempt;
                let (hours, weight) =
                    (attempt.held_for.as_secs_f64() / 3600.0, f64::from(account.weight_permille) / 1000.0);
                json!({
                    "number": number, "kind": "attempt", "at": attempt.ended_at,
                    "job": id.job, "attempt": id.number, "name": attempt.name, "service": attempt.service,
                    "array": task.map(|task| task.array), "index": task.map(|task| task.index),
                    "user": account.user, "budget": account.budget, "cluster": account.cluster,
                    "nodes": attempt.nodes, "gpu_type": attempt.gpu_type, "gpus": gpus, "stranded_gpus": stranded_gpus,
                    "submitted_at": attempt.submitted_at, "started_at": attempt.started_at,
                    "gpu_hours": f64::from(*gpus) * hours,
                    "charged_gpu_hours": f64::from(gpus + stranded_gpus) * hours * weight,
                    "state": if attempt.next.has_ended() { json!(attempt.next) } else { json!("requeued") },
                    "exit_code": attempt.exit_code, "reason": attempt.reason,
                })
            }
            Self::Change(change) => {
                let Difference { subject, field, before, after } = &change.difference;
                let [before, after] = [before, after].map(Difference::value);
                json!({
                    "number": number, "kind": "change", "at": change.at, "user": change.by, "token": change.token,
                    "subject": subject.to_string(), "field": field, "before": before, "after": after,
                })
            }
        }
    }
}
