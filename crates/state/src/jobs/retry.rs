//! Queueing ended jobs again, under their own ids, with those that were cancelled for want of them.

use std::collections::BTreeSet;

use slotwise_model::{Digest, JobId, JobSpec, JobState, Role, Runs};

use crate::{Author, EventKind, Job, Origin, Outcome, Presence, Refusal, State, StopCause, refusal::require};

impl State {
    /// Comes to the id to wait for: the one job that all the others lead to, or else `id`.
    pub(crate) fn retry(
        &mut self,
        author: &Author,
        id: JobId,
        only_failed: bool,
        key: &str,
    ) -> Result<Outcome, Refusal> {
        let key = Digest::of([author.name().as_str(), "retry", key]);
        if let Some(&awaited) = self.idempotency_keys.get(&key) {
            return Ok(Outcome::Submitted(awaited));
        }
        let (owner, subject) =
            (self.members(id)?.next().ok_or(Refusal::NoSuchJob(id))?.owner.clone(), format_args!("job {id}"));
        // It runs as its owner.
        author.require_owner(&owner, Role::Admin, subject)?;
        let is_wanted = |job: &&Job| job.state.has_ended() && !(only_failed && job.state == JobState::Succeeded);
        let mut jobs: Vec<&Job> = self.members(id)?.filter(is_wanted).collect();
        require(
            !jobs.is_empty(),
            subject,
            if only_failed { "nothing of it has failed" } else { "it has not ended: see `slotwise requeue`" },
        )?;

        // A job has a higher id than any that it waits for.
        let mut revived: BTreeSet<_> = jobs.iter().flat_map(|job| [job.id, job.submitted_as()]).collect();
        for job in self.jobs.range(id..).map(|(_, job)| &**job).filter(|job| job.owner == owner) {
            if let Some(StopCause::Dependency { dependency, .. }) = job.dropped.as_deref()
                && revived.contains(&dependency.job)
                && revived.insert(job.id)
            {
                revived.insert(job.submitted_as());
                jobs.push(job);
            }
        }
        let mut draft = self.clone();
        let submissions: Vec<_> = jobs.chunk_by(|one, next| one.submitted_as() == next.submitted_as()).collect();
        for tasks in &submissions {
            draft.revive(author, tasks)?;
        }
        let ids: BTreeSet<_> = jobs.iter().map(|job| job.id).collect();
        for &(_, at, id) in self.footprint(&owner).expendable.iter().filter(|(.., id)| ids.contains(id)) {
            draft.ended.remove(&(at, id));
            draft.footprints.remove_ended(&self.jobs[&id], at);
        }
        draft.check_footprint(&owner, 0, 0)?;

        let awaited: BTreeSet<_> =
            submissions.iter().flat_map(|tasks| &tasks[0].spec.after).map(|after| after.job).collect();
        let last = Vec::from_iter(
            submissions[1..].iter().map(|tasks| tasks[0].submitted_as()).filter(|id| !awaited.contains(id)),
        );
        let to_wait_for = if let [only] = last[..] { only } else { id };
        draft.remember_key(author.name(), key, to_wait_for);
        *self = draft;
        Ok(Outcome::Submitted(to_wait_for))
    }

    /// For a job, or some tasks of one array.
    fn revive(&mut self, author: &Author, tasks: &[&Job]) -> Result<(), Refusal> {
        let (first, whole) = (tasks[0], tasks[0].submitted_as());
        let spec = JobSpec { priority: first.priority, ..first.spec_at_least_size() };
        let is_ordinary = first.origin == Origin::Submitted && spec.program.runs != Runs::AtSubmitter;
        require(is_ordinary, format_args!("job {whole}"), "it cannot be started from its record: submit it again")?;
        self.check_fit(&spec.shape, &first.clusters)?;
        self.check_membership(author, spec.budget.as_ref())?;
        self.check_time_limit(spec.contract.time_limit)?;
        self.check_caps(&first.owner, first.cap_budget(), &spec, tasks.len())?;
        for job in tasks {
            self.check_is_gone(job)?;
            self.footprints.add_unfinished(job, &self.environments[&job.environment].0);
            let (now, record) = (self.now, self.job_mut(job.id));
            (record.state, record.ended_at, record.dropped, record.hold) = (JobState::Pending, None, None, None);
            (record.queued_at, record.retried_after) = (now, job.attempts.len() as u32);
            if let Some(array) = self.arrays.get_mut(&whole) {
                array.unfinished += 1;
                array.unsuccessful -= u32::from(job.state != JobState::Succeeded);
                array.noticed.clear();
            }
        }
        self.record(EventKind::Submitted(whole));
        let after = spec.after.iter().copied().filter(|after| self.members(after.job).is_ok()).collect();
        self.await_dependencies(whole, &JobSpec { after, ..spec });
        self.refile_all(whole);
        tasks.iter().for_each(|job| self.enqueue(job.id));
        Ok(())
    }

    /// A job can end while one of its nodes is silent, and still runs it.
    fn check_is_gone(&self, job: &Job) -> Result<(), Refusal> {
        let Some(last) = job.attempts.last() else { return Ok(()) };
        require(
            last.id.number < Job::ATTEMPTS_MAX,
            format_args!("job {}", job.id),
            "it has made too many attempts: submit it again",
        )?;
        let nodes = last.ranks.iter().filter_map(|rank| self.nodes.get(&rank.block.node));
        nodes.filter(|node| node.holdings.contains_key(&last.id)).try_for_each(|node| {
            let problem = format_args!(
                "{} has not said that it has stopped: wait, or see `slotwise node declare-lost`",
                node.name
            );
            require(
                matches!(node.presence, Presence::Lost { declared: true, .. }),
                format_args!("job {}", job.id),
                problem,
            )
        })
    }
}
