//! Which waiting jobs are in line.
//!
//! A job that is held, that awaits another or a time, or that is over its array's cap is *blocked*. Planners never see it,
//! so it costs them nothing, and it does not age: its wait begins when it joins the line.

use imbl::OrdSet;
use slotwise_model::{JobId, JobState, Priority, Role};

use crate::{Array, Author, EventKind, Hold, HoldReason, Job, Outcome, Refusal, State, refusal::require};

const NOTE_BYTES_MAX: usize = 256;

/// Reading.
impl State {
    pub fn blocked(&self) -> &OrdSet<JobId> {
        &self.blocked
    }

    /// Every submitted job that waits, in line or blocked.
    pub fn waiting(&self) -> impl Iterator<Item = &JobId> {
        self.pending.iter().chain(&self.blocked)
    }

    pub fn waiting_count(&self) -> usize {
        self.pending.len() + self.blocked.len()
    }

    pub fn arrays(&self) -> &imbl::OrdMap<JobId, Array> {
        &self.arrays
    }

    /// What an id stands for: a job, or those of an array's tasks that are remembered. There is at least one.
    pub fn members(&self, id: JobId) -> Result<impl DoubleEndedIterator<Item = &Job>, Refusal> {
        let ids = match self.arrays.get(&id) {
            Some(array) => array.task_ids(),
            None => self.job(id).map(|_| id..=id)?,
        };
        Ok(self.jobs.range(ids).map(|(_, job)| &**job))
    }

    pub(crate) fn is_kept_back(&self, job: &Job) -> bool {
        job.hold.is_some() || !self.awaited(job).is_empty() || self.start_time(job).is_some()
    }

    pub(crate) fn unfinished(&self, id: JobId) -> Vec<JobId> {
        self.members(id).into_iter().flatten().filter(|job| !job.state.has_ended()).map(|job| job.id).collect()
    }

    /// The jobs that `ids` stand for and that have not ended, if they are all the author's to change.
    pub(crate) fn own_unfinished(&self, author: &Author, ids: &[JobId]) -> Result<Vec<JobId>, Refusal> {
        let distinct = ids.iter().collect::<std::collections::BTreeSet<_>>().into_iter().map(|&id| {
            let owner = &self.members(id)?.next().ok_or(Refusal::NoSuchJob(id))?.owner;
            author.require_owner(owner, Role::Operator, format_args!("job {id}"))?;
            Ok(self.unfinished(id))
        });
        Ok(distinct.collect::<Result<Vec<_>, Refusal>>()?.concat())
    }
}

/// Joining and leaving the line.
impl State {
    /// Files a job that is pending, and is neither in line nor blocked.
    pub(crate) fn enqueue(&mut self, id: JobId) {
        self.resize(id, 0);
        let job = &self.jobs[&id].clone();
        self.count_waiting(job, 1);
        if self.is_kept_back(job) {
            self.dequeue(id);
        } else {
            match job.task.and_then(|task| self.arrays.get_mut(&task.array)) {
                Some(array) if array.cap.is_some() && !array.admitted.contains(&id) => {
                    array.next_up.insert(id);
                    self.unsettled.insert(array.id);
                }
                _ => return self.join_line(id),
            }
        }
        self.blocked.insert(id);
    }

    fn join_line(&mut self, id: JobId) {
        if self.jobs[&id].queued_at != self.now {
            self.job_mut(id).queued_at = self.now;
        }
        self.pending.insert(id);
    }

    /// Takes a job out of wherever it waits, and frees its place under its array's cap.
    pub(crate) fn dequeue(&mut self, id: JobId) {
        self.release_claim(id);
        self.reservations.remove(&id);
        if self.pending.remove(&id).or_else(|| self.blocked.remove(&id)).is_some() {
            self.count_waiting(&self.jobs[&id].clone(), -1);
        }
        if let Some(array) = self.jobs[&id].task.and_then(|task| self.arrays.get_mut(&task.array)) {
            array.next_up.remove(&id);
            self.unsettled.extend(array.admitted.remove(&id).map(|_| array.id));
        }
    }

    /// For a job that turns out to be running. It takes a place under its array's cap, even if there is none.
    pub(crate) fn leave_line_running(&mut self, id: JobId) {
        self.dequeue(id);
        let array = self.jobs[&id].task.and_then(|task| self.arrays.get_mut(&task.array));
        array.filter(|array| array.cap.is_some()).map(|array| array.admitted.insert(id));
        // So whatever it waited for has happened.
        let whole = self.jobs[&id].submitted_as();
        if self.awaited.remove(&whole).is_some() {
            self.refile_all(whole);
        }
    }

    /// After a change to what blocks it.
    pub(crate) fn refile(&mut self, id: JobId) {
        let (job, is_blocked) = (&self.jobs[&id], self.blocked.contains(&id));
        if is_blocked || (self.pending.contains(&id) && self.is_kept_back(job)) {
            self.dequeue(id);
            self.enqueue(id);
        }
    }

    pub(crate) fn refile_all(&mut self, id: JobId) {
        self.unfinished(id).into_iter().for_each(|id| self.refile(id));
    }

    pub(crate) fn note_end(&mut self, id: JobId) {
        self.dequeue(id);
        let job = &self.jobs[&id];
        if let Some(array) = job.task.and_then(|task| self.arrays.get_mut(&task.array)) {
            array.unfinished -= 1;
            array.unsuccessful += u32::from(job.state != JobState::Succeeded);
            self.unsettled.extend((array.unfinished == 0).then_some(array.id));
        }
        if self.dependents.contains_key(&id) || self.awaited.contains_key(&id) {
            self.unsettled.insert(id);
        }
    }

    /// Follows each end to its consequences, once a command is otherwise done. A chain of any length takes no stack, and
    /// an array that is cancelled admits no task meanwhile.
    pub(crate) fn settle_queue(&mut self) {
        while let Some(id) = self.unsettled.remove_min() {
            while let Some(array) = self.arrays.get_mut(&id)
                && array.cap.is_some_and(|cap| array.admitted.len() < cap as usize)
                && let Some(task) = array.next_up.remove_min()
            {
                array.admitted.insert(task);
                self.blocked.remove(&task);
                self.join_line(task);
            }
            self.tell_dependents(id);
        }
    }
}

/// What users can do about it.
impl State {
    /// An array's running tasks go on, and are held if they are requeued.
    pub(crate) fn hold(&mut self, author: &Author, ids: &[JobId], note: &str) -> Result<Outcome, Refusal> {
        require(note.len() <= NOTE_BYTES_MAX, "note", "use at most 256 bytes")?;
        let jobs = self.own_unfinished(author, ids)?;
        for job in ids.iter().filter_map(|id| self.jobs.get(id)) {
            let problem = format_args!("it is {}, and only a job that waits can be held: see `cancel`", job.state);
            require(
                job.state == JobState::Pending && job.service().is_none(),
                format_args!("job {}", job.id),
                problem,
            )?;
        }
        jobs.into_iter().for_each(|id| self.hold_for(author, id, HoldReason::Note(note.into())));
        ids.iter().for_each(|&job| self.record(EventKind::Held { job, by: author.name() }));
        Ok(Outcome::Done)
    }

    pub(crate) fn hold_for(&mut self, author: &Author, id: JobId, reason: HoldReason) {
        let lifted_by = if self.jobs[&id].owner == author.name() { Role::User } else { Role::Operator };
        self.hold_job(id, Hold { by: author.name(), lifted_by, reason });
    }

    /// A hold never gives way to one that is easier to lift.
    pub(crate) fn hold_job(&mut self, id: JobId, hold: Hold) {
        if self.jobs[&id].hold.as_ref().is_none_or(|old| old.lifted_by <= hold.lifted_by) {
            self.job_mut(id).hold = Some(hold);
            self.refile(id);
        }
    }

    /// Releasing a job that is not held changes nothing, so that a retry is safe.
    pub(crate) fn release(&mut self, author: &Author, ids: &[JobId]) -> Result<Outcome, Refusal> {
        let jobs = self.own_unfinished(author, ids)?;
        let mut holds = jobs.iter().filter_map(|id| self.jobs[id].hold.as_ref());
        holds.try_for_each(|hold| author.require(hold.lifted_by, "lift an operator's hold"))?;
        for id in jobs {
            if self.job_mut(id).hold.take().is_some() {
                self.refile(id);
            }
        }
        ids.iter().for_each(|&job| self.record(EventKind::Released { job, by: author.name() }));
        Ok(Outcome::Done)
    }

    /// A job keeps the wait that it has behind it.
    pub(crate) fn prioritize(&mut self, author: &Author, ids: &[JobId], to: Priority) -> Result<Outcome, Refusal> {
        let jobs = self.own_unfinished(author, ids)?;
        for job in jobs.iter().map(|id| &self.jobs[id]) {
            require(job.service().is_none(), "priority", "a replica has that of its service: see `slotwise apply`")?;
            self.check_priority(job.cap_budget(), to)?;
        }
        jobs.into_iter().for_each(|id| self.job_mut(id).priority = to);
        self.rules_revision = self.revision;
        Ok(Outcome::Done)
    }
}
