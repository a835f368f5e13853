//! The outbox of notices. It is in the state, so a notice outlasts the leader under which it arose.

use imbl::OrdMap;
use slotwise_model::{AttemptId, JobId, JobState, Notify, Occasion};

use crate::{EventKind, Notice, Outcome, Refusal, State, StopCause, refusal::require};

/// Past this, a new notice pushes out an old one: its own user's, if there is one among the oldest.
const OUTBOX_MAX: usize = 20_000;
const OLDEST_SEARCHED: usize = 1000;

impl State {
    /// By a number that counts up.
    pub fn outbox(&self) -> &OrdMap<u64, Notice> {
        &self.outbox
    }

    pub(crate) fn check_notify(&self, Notify { on, to }: &Notify) -> Result<(), Refusal> {
        let nowhere = "there is nowhere to send it: give --notify-to, or ask an operator to set policy.mail_domains";
        require(on.is_empty() || !to.is_empty(), "notify", nowhere)?;
        require(
            to.len() <= Notify::DESTINATIONS_MAX,
            "notify_to",
            format_args!("give at most {}", Notify::DESTINATIONS_MAX),
        )?;
        to.iter().try_for_each(|destination| {
            let allowed =
                if Notify::is_webhook(destination) { &self.policy.webhooks } else { &self.policy.mail_domains };
            let allowed = allowed.as_ref().filter(|it| !it.is_empty()).map_or("none".into(), |it| it.join(", "));
            let problem = format_args!(
                "it is not among those that policy.webhooks and policy.mail_domains allow, which are {allowed}"
            );
            require(self.policy.allows_notice_to(destination), "notify_to", problem)
        })
    }

    pub(crate) fn give_notice_of(&mut self, event: &EventKind) {
        let Some(job) = event.job().and_then(|id| self.jobs.get(&id)).filter(|job| !job.spec.notify.on.is_empty())
        else {
            return;
        };
        let (id, array) = (job.id, self.arrays.get(&job.submitted_as()));
        match *event {
            EventKind::Started(attempt) if attempt.number == job.retried_after + 1 => {
                self.post(id, Occasion::Start, JobState::Running, None)
            }
            EventKind::Stopping(attempt) => {
                use StopCause::{Drained, Evacuated, Maintenance, Preempted};
                let cause = self.attempt(attempt).and_then(|attempt| attempt.cause());
                if let Some(cause @ (Preempted { .. } | Drained { .. } | Evacuated { .. } | Maintenance { .. })) = cause
                {
                    self.post(id, Occasion::Preemption, JobState::Running, Some(cause.to_string()));
                }
            }
            EventKind::Ended(_, state) if array.is_none_or(|array| array.unfinished == 0) => {
                let (state, detail) = match array {
                    Some(array) if array.unsuccessful == 0 => (JobState::Succeeded, None),
                    Some(array) => (
                        JobState::Failed,
                        Some(format!("{} of its {} tasks did not succeed", array.unsuccessful, array.tasks)),
                    ),
                    None => (state, job.end_reason()),
                };
                let has_failed =
                    state != JobState::Succeeded && (array.is_some() || job.cancelled_by() != Some(&job.owner));
                let is_failure = has_failed && job.spec.notify.on.contains(&Occasion::Failure);
                self.post(id, if is_failure { Occasion::Failure } else { Occasion::End }, state, detail);
            }
            _ => {}
        }
    }

    pub(crate) fn note_idle(&mut self, id: AttemptId) -> Outcome {
        if self.attempt(id).is_some_and(|attempt| !attempt.was_idle && attempt.ended_at.is_none()) {
            self.attempt_mut(id).was_idle = true;
            let detail = format!("it has used none of its GPUs for {}", self.policy.idle_after());
            self.post(id.job, Occasion::Idle, JobState::Running, Some(detail));
        }
        Outcome::Done
    }

    pub(crate) fn clear_notices(&mut self, numbers: &[u64]) -> Outcome {
        numbers.iter().for_each(|number| drop(self.outbox.remove(number)));
        Outcome::Done
    }

    fn post(&mut self, id: JobId, occasion: Occasion, state: JobState, detail: Option<String>) {
        let job = self.jobs[&id].clone();
        let is_repeat =
            self.arrays.get_mut(&job.submitted_as()).is_some_and(|array| array.noticed.insert(occasion).is_some());
        for to in job.spec.notify.to.iter().filter(|_| !is_repeat && job.spec.notify.on.contains(&occasion)) {
            let (to, name, user, detail) = (to.clone(), job.spec.name.clone(), job.owner.clone(), detail.clone());
            self.notices_made += 1;
            self.outbox.insert(
                self.notices_made,
                Notice { to, at: self.now, occasion, job: job.submitted_as(), name, user, state, detail },
            );
            if self.outbox.len() > OUTBOX_MAX {
                let oldest = || self.outbox.iter().take(OLDEST_SEARCHED);
                let going = oldest().find(|(_, notice)| notice.user == job.owner).or_else(|| oldest().next());
                going.map(|(&number, _)| number).inspect(|number| drop(self.outbox.remove(number)));
            }
        }
    }
}
