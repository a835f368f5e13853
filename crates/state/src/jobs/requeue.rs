//! Putting a running job back in the queue because someone asks, as a job does when it has saved a checkpoint.

use slotwise_model::{AttemptId, Role};

use crate::{Author, HoldReason, Job, Origin, Outcome, Refusal, State, StopCause, refusal::require};

impl State {
    /// If the attempt is over and its job goes on, this changes nothing, so that a retry is safe.
    pub(crate) fn requeue_on_request(
        &mut self,
        author: &Author,
        id: AttemptId,
        held: bool,
    ) -> Result<Outcome, Refusal> {
        let (job, subject) = (self.job(id.job)?, format_args!("job {}", id.job));
        author.require_owner(&job.owner, Role::Operator, subject)?;
        let current = job.current().filter(|current| current.id == id);
        let is_over = job.state.has_ended()
            || matches!(current.and_then(|it| it.cause()), Some(StopCause::Cancelled { .. } | StopCause::CommandEnded));
        require(!is_over, subject, "it has ended or been cancelled: submit it again")?;
        require(job.origin == Origin::Submitted, subject, "only a job that was submitted here can be requeued")?;
        let is_attended = job.spec.program.runs == slotwise_model::Runs::AtSubmitter;
        require(!is_attended, subject, "its command runs where it was submitted: run that again")?;
        require(
            id.number < Job::ATTEMPTS_MAX,
            subject,
            format_args!("it has made {} attempts: submit it again", id.number),
        )?;
        if current.is_none() {
            return Ok(Outcome::Done);
        }
        let cause = StopCause::Requeued { by: author.name() };
        self.stop(id, cause.clone());
        // A job may ask as it is being stopped, at its time limit or for another.
        self.attempt_mut(id).stop.as_mut().expect("it has just been stopped").cause = cause;
        if held {
            self.hold_for(author, id.job, HoldReason::Note(String::new()));
        }
        self.conclude(id.job);
        Ok(Outcome::Done)
    }
}
