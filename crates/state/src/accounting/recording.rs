//! Adding to the accounting records.

use std::sync::Arc;

use slotwise_model::{JobState, Timestamp};

use crate::{
    Attempt, Backlog, Change, Job, State,
    accounting::backlog::{EndedAttempt, Record},
};

impl State {
    pub fn accounting(&self) -> &Backlog {
        &self.accounting
    }

    pub(crate) fn account_for_change(&mut self, change: Arc<Change>) {
        if self.is_upgraded() {
            self.accounting.push(Record::Change(change));
        }
    }

    pub(crate) fn account_for_attempt(&mut self, job: &Job, attempt: &Attempt, ended_at: Timestamp, next: JobState) {
        if !self.is_upgraded() {
            return;
        }
        let nodes = Vec::from_iter(attempt.ranks.iter().map(|rank| rank.block.node.clone()));
        self.accounting.push(Record::Attempt(Arc::new(EndedAttempt {
            id: attempt.id,
            task: job.task,
            name: job.spec.name.clone(),
            service: job.service().cloned(),
            account: attempt.account.clone(),
            gpu_type: nodes.first().and_then(|node| self.nodes.get(node)?.spec.gpu_type.clone()),
            nodes,
            gpus: attempt.gpus(),
            stranded_gpus: attempt.stranded_gpus,
            submitted_at: job.submitted_at,
            started_at: attempt.started_at,
            ended_at,
            held_for: attempt.charged_until(ended_at).since(attempt.started_at),
            next,
            exit_code: attempt.exit_code(),
            reason: attempt.stop_reason(),
        })));
    }
}
