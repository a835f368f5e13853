//! How long past jobs ran. This outlasts the jobs, and is in the state so that every leader learns the same from it.

use imbl::Vector;
use serde::{Deserialize, Serialize};
use slotwise_model::{GpuType, JobId, JobState, Span, Timestamp, UserName, work::Work};

use crate::{Job, State};

const RUNS_KEPT: usize = 20_000;
/// Enough to tell commands apart, without keeping a whole inline script.
const COMMAND_CHARS_KEPT: usize = 256;

/// What an estimate of a job's run time goes by.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Traits {
    pub user: UserName,
    pub name: String,
    pub command: String,
    /// Over all its nodes.
    pub gpus: u32,
    pub gpu_type: Option<GpuType>,
    pub time_limit: Span,
    pub work: Option<Work>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PastRun {
    pub traits: Traits,
    /// Over all its attempts.
    pub ran: Span,
    /// Otherwise its work takes at least this long.
    pub finished: bool,
}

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
    pub fn past_runs(&self) -> &Vector<PastRun> {
        &self.past_runs
    }

    /// The GPU type is the one that it last ran on or, before that, one that it could run on.
    pub fn traits(&self, job: &Job) -> Traits {
        let spec = &job.spec;
        let last_node = job.attempts.last().and_then(|attempt| self.nodes.get(&attempt.ranks[0].block.node));
        let suitable = || {
            self.nodes
                .kinds()
                .map(|(kind, _)| kind)
                .find(|kind| job.may_run_in(&kind.cluster) && kind.suits(&spec.shape))
        };
        let words = spec.program.command.iter().flat_map(|word| " ".chars().chain(word.chars()));
        Traits {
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
                traits: self.traits(job),
                ran: job.ran(self.now),
                finished: job.state == JobState::Succeeded,
            };
            self.past_runs.push_back(run);
            if self.past_runs.len() > RUNS_KEPT {
                self.past_runs.pop_front();
            }
        }
    }
}
