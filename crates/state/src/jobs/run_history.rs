//! How long past jobs ran. This outlasts the jobs, and is in the state so that every leader learns the same from it.

use std::sync::Arc;

use imbl::Vector;
use slotwise_model::{JobId, JobState, Span, Timestamp};

use crate::{Job, JobFeatures, PastRun, State};

const RUNS_KEPT: usize = 20_000;
/// Enough to tell commands apart, without keeping a whole inline script.
const COMMAND_CHARS_KEPT: usize = 256;

impl Job {
    /// Over all its attempts so far.
    pub fn ran(&self, now: Timestamp) -> Span {
        self.attempts
            .iter()
            .fold(Span::ZERO, |sum, attempt| sum + attempt.ended_at.unwrap_or(now).since(attempt.started_at))
    }
}

impl State {
    /// Oldest first.
    pub fn past_runs(&self) -> &Vector<Arc<PastRun>> {
        &self.past_runs
    }

    /// The GPU type is the one that it last ran on or, before that, one that it could run on.
    pub fn features(&self, job: &Job) -> JobFeatures {
        let spec = &job.spec;
        let last_node = job.attempts.last().and_then(|attempt| self.nodes.get(&attempt.ranks[0].block.node));
        let suitable = || {
            self.nodes
                .kinds()
                .map(|(kind, _)| kind)
                .find(|kind| job.may_run_in(&kind.cluster) && kind.suits(&spec.shape))
        };
        let words = spec.program.command.iter().flat_map(|word| " ".chars().chain(word.chars()));
        JobFeatures {
            user: job.owner.clone(),
            name: spec.name.clone(),
            command: words.skip(1).take(COMMAND_CHARS_KEPT).collect(),
            gpus: spec.shape.total_gpus(),
            gpu_type: last_node.map(|node| &node.spec).or_else(suitable).and_then(|spec| spec.gpu_type.clone()),
            time_limit: spec.contract.time_limit,
            work: spec.work.clone(),
        }
    }

    pub(crate) fn remember_run(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        if job.service().is_none() && !job.attempts.is_empty() {
            let run = PastRun {
                features: self.features(job),
                ran: job.ran(self.now),
                finished: job.state == JobState::Succeeded,
            };
            self.past_runs.push_back(Arc::new(run));
            if self.past_runs.len() > RUNS_KEPT {
                self.past_runs.pop_front();
            }
        }
    }
}
