//! What jobs say of their checkpoints, and the work that is lost for want of one.

use slotwise_model::{AttemptId, JobState, Role, Timestamp};

use crate::{Attempt, Author, Job, Outcome, Refusal, State, StopCause};

impl State {
    /// Word of an attempt that is over changes nothing. If it has `loaded` a checkpoint, all its time so far was a restart.
    pub(crate) fn note_checkpoint(&mut self, author: &Author, id: AttemptId, loaded: bool) -> Result<Outcome, Refusal> {
        let job = self.job(id.job)?.clone();
        author.require_owner(&job.owner, Role::Admin, format_args!("job {}", id.job))?;
        let is_news = |attempt: &&Attempt| attempt.id == id && !(loaded && attempt.saved_at.is_some());
        let Some(attempt) = job.current().filter(is_news) else { return Ok(Outcome::Done) };
        if loaded && id.number > 1 {
            self.ledger.lose(&attempt.account, attempt.started_at..self.now, attempt.gpus());
        }
        self.attempt_mut(id).saved_at = Some(self.now);
        // Planners find what has changed by its nodes.
        attempt.ranks.iter().for_each(|rank| self.edit_node(&rank.block.node, |_| ()));
        Ok(Outcome::Done)
    }

    /// For an attempt that has been charged until `ended_at`, and whose job becomes `next`.
    pub(crate) fn count_lost_work(&mut self, job: &Job, attempt: &Attempt, next: JobState, ended_at: Timestamp) {
        let is_counted = job.service().is_none() && !self.nodes[&attempt.ranks[0].block.node].is_of_first_release();
        if let Some(since) = unsaved_since(job, attempt, next).filter(|_| is_counted) {
            self.ledger.lose(&attempt.account, since..ended_at, attempt.gpus());
        }
    }
}

/// Unset unless the attempt was interrupted. What a job fails at by itself, or its user cancels, is not lost work.
fn unsaved_since(job: &Job, attempt: &Attempt, next: JobState) -> Option<Timestamp> {
    use StopCause::*;
    let stop =
        attempt.stop.as_ref().filter(|_| matches!(next, JobState::Pending | JobState::Preempted | JobState::Failed))?;
    let was_warned = match stop.cause {
        Preempted { .. } | Drained { .. } | Evacuated { .. } | Maintenance { .. } | Requeued { .. } | Growing => true,
        TimeLimit if next == JobState::Pending => true,
        RankFailed { .. } if attempt.failed_by_itself() && next == JobState::Failed => return None,
        _ => false,
    };
    let tells = job.attempts.iter().any(|attempt| attempt.saved_at.is_some());
    Some(match attempt.saved_at {
        _ if next != JobState::Pending && !job.spec.contract.resumable => attempt.started_at,
        // It is taken to have saved in its grace.
        None if was_warned && !tells => stop.at,
        saved_at => saved_at.unwrap_or(attempt.started_at),
    })
}
