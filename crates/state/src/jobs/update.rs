//! Changing a job that has been submitted.

use std::sync::Arc;

use slotwise_model::{Changes, JobId, JobSpec, JobState, Role, Span};

use crate::{Attempt, Author, Job, Origin, Outcome, Refusal, State, jobs::admission::check_terms, refusal::require};

impl State {
    /// All of it or none. Of an array, the tasks that run take only what a running job can.
    pub(crate) fn update(&mut self, author: &Author, id: JobId, changes: &Changes) -> Result<Outcome, Refusal> {
        let (jobs, subject) = (self.own_unfinished(author, &[id])?, format_args!("job {id}"));
        require(!jobs.is_empty(), subject, "it has ended: see `slotwise retry`")?;
        require(
            self.jobs[&jobs[0]].origin == Origin::Submitted,
            subject,
            "only a job that was submitted here can be changed",
        )?;
        require(
            changes.array_cap.is_none() || self.arrays.contains_key(&id),
            subject,
            "it is no array, and has no cap",
        )?;
        let waits = |id: &JobId| self.jobs[id].state == JobState::Pending;
        let only = "it is running, so only its time limit, priority and name can change: see `slotwise requeue --held`";
        require(changes.suit_a_running_job() || jobs.iter().any(waits), subject, only)?;

        if author.role() < Role::Operator {
            changes.time_limit.into_iter().try_for_each(|limit| self.check_time_limit(limit))?;
        }
        let mut draft = self.clone();
        jobs.iter().for_each(|&id| draft.job_mut(id).is_changed = true);
        // An array's tasks share their spec, and go on doing so.
        let mut last: Option<(Arc<JobSpec>, Arc<JobSpec>)> = None;
        let for_running = Changes { time_limit: changes.time_limit, name: changes.name.clone(), ..Changes::default() };
        for job in jobs.iter().map(|id| &*self.jobs[id]) {
            if let Some(attempt) = job.current() {
                draft.change_running(author, job, attempt, for_running.applied_to(&job.spec))?;
                continue;
            }
            if last.as_ref().is_none_or(|(old, _)| !Arc::ptr_eq(old, &job.spec)) {
                let spec = changes.applied_to(&job.spec_at_least_size());
                check_terms(&spec)?;
                self.check_fit(&spec.shape, &job.clusters)?;
                self.check_free_grace(&spec)?;
                last = Some((job.spec.clone(), Arc::new(spec)));
            }
            draft.change_waiting(author, job, &last.as_ref().expect("just set").1, changes)?;
        }
        if let Some(priority) = changes.priority {
            draft.prioritize(author, &[id], priority)?;
        }
        changes.array_cap.into_iter().for_each(|cap| draft.set_array_cap(id, Some(cap).filter(|&cap| cap > 0)));
        *self = Self { rules_revision: self.revision, ..draft };
        Ok(Outcome::Done)
    }

    /// It keeps its wait and its reservation, unless it now asks for other room or from another budget.
    fn change_waiting(
        &mut self,
        author: &Author,
        job: &Job,
        spec: &Arc<JobSpec>,
        changes: &Changes,
    ) -> Result<(), Refusal> {
        let (id, is_moved) = (job.id, spec.budget != job.spec.budget);
        if is_moved {
            self.check_membership(author, spec.budget.as_ref())?;
        }
        let old = job.spec_at_least_size();
        let reservation = self.reservations.get(&id).filter(|_| spec.shape == old.shape && !is_moved).cloned();
        let keeps_wait = self.pending.contains(&id) && !is_moved && spec.shape.total_gpus() <= old.shape.total_gpus();
        let was_admitted = job.task.is_some_and(|task| self.arrays[&task.array].admitted.contains(&id));
        self.dequeue(id);
        if is_moved || spec.shape != old.shape {
            self.check_caps(
                &job.owner,
                spec.budget.as_ref().or(job.capped_by.as_ref()),
                &JobSpec { priority: changes.priority.unwrap_or(job.priority), ..JobSpec::clone(spec) },
                1,
            )?;
        }
        self.job_mut(id).spec = spec.clone();
        if let Some(task) = job.task.filter(|_| was_admitted) {
            self.arrays[&task.array].admitted.insert(id);
        }
        self.enqueue(id);
        if keeps_wait && self.pending.contains(&id) {
            self.job_mut(id).queued_at = job.queued_at;
            self.reservations.extend(reservation.map(|reservation| (id, reservation)));
        }
        Ok(())
    }

    fn change_running(&mut self, author: &Author, job: &Job, attempt: &Attempt, spec: JobSpec) -> Result<(), Refusal> {
        check_terms(&spec)?;
        let (old, new, subject) =
            (job.spec.contract.time_limit, spec.contract.time_limit, format_args!("job {}", job.id));
        if new != old {
            let ran = self.now.since(attempt.started_at);
            require(
                new > ran,
                subject,
                format_args!("it has run for {} already: give more, or cancel it", ran.rough()),
            )?;
            let is_heard = attempt
                .ranks
                .iter()
                .all(|rank| self.nodes.get(&rank.block.node).is_none_or(|node| !node.is_of_first_release()));
            require(is_heard, subject, "its node's agent is too old to change a limit")?;
        }
        if new > old {
            self.lengthen(author, job, attempt, new)?;
        }
        self.job_mut(job.id).spec = Arc::new(spec);
        for rank in attempt.ranks.iter().filter(|rank| rank.exit.is_none()) {
            self.edit_node(&rank.block.node, |_| ());
        }
        Ok(())
    }

    /// Others have been promised its GPUs from the end of its old limit.
    fn lengthen(&mut self, author: &Author, job: &Job, attempt: &Attempt, limit: Span) -> Result<(), Refusal> {
        let (old_end, end, subject) = (
            attempt.started_at + job.spec.contract.time_limit,
            attempt.started_at + limit,
            format_args!("job {}", job.id),
        );
        let at_most = |at: slotwise_model::Timestamp| at.max(old_end).since(attempt.started_at).rough();
        for (other, reservation) in self.reservations.iter().filter(|(_, reservation)| reservation.at < end) {
            let is_in_the_way = attempt.ranks.iter().any(|rank| {
                reservation
                    .blocks
                    .iter()
                    .any(|block| block.node == rank.block.node && block.gpus.overlaps(rank.block.gpus))
            });
            let problem = format_args!(
                "its GPUs are reserved for job {other}: its limit can be {} at most",
                at_most(reservation.at)
            );
            require(!is_in_the_way || self.protected_until(attempt) <= reservation.at, subject, problem)?;
        }
        for node in attempt.ranks.iter().filter_map(|rank| self.nodes.get(&rank.block.node)) {
            let by = node.empty_by() - job.spec.contract.grace;
            let problem =
                format_args!("{} has to be empty for maintenance: its limit can be {} at most", node.name, at_most(by));
            require(node.maintenance.is_none() || end <= by, subject, problem)?;
        }
        // Only the planner knows what the services will need, so beside them the further time is not protected.
        if self.services.values().any(|service| service.cluster == attempt.account.cluster) {
            if !self.policy.preemption() {
                author.require(Role::Operator, "lengthen a running job beside services that cannot preempt it")?;
            }
            self.attempt_mut(attempt.id).protected_until = attempt.protected_until.min(old_end);
        }
        Ok(())
    }

    /// Tasks that run go on, and count against it.
    fn set_array_cap(&mut self, id: JobId, cap: Option<u32>) {
        let (running, waiting): (Vec<_>, Vec<_>) =
            self.unfinished(id).into_iter().partition(|task| self.running.contains(task));
        waiting.iter().for_each(|&task| self.dequeue(task));
        let array = &mut self.arrays[&id];
        (array.cap, array.admitted) = (cap, running.into_iter().filter(|_| cap.is_some()).collect());
        waiting.into_iter().for_each(|task| self.enqueue(task));
    }
}
