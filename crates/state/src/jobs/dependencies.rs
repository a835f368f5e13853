//! Jobs that wait for other jobs.

use std::collections::BTreeMap;

use slotwise_model::{Dependency, End, JobId, JobSpec, JobState};

use crate::{Array, Job, Refusal, State, StopCause, refusal::require};

/// To wait for more jobs than this, wait for their array.
const DEPENDENCIES_MAX: usize = 1000;
/// Each of these is recorded once for every task.
const TASK_BY_TASK_MAX: usize = 8;

impl State {
    /// What it still waits for, with its whole array or else by itself.
    pub fn awaited(&self, job: &Job) -> &[Dependency] {
        self.awaited.get(&job.submitted_as()).or_else(|| self.awaited.get(&job.id)).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn check_dependencies(&self, spec: &JobSpec) -> Result<(), Refusal> {
        let too_many = format_args!("name at most {DEPENDENCIES_MAX}; an array counts as one");
        require(spec.after.len() <= DEPENDENCIES_MAX, "after", too_many)?;
        let task_by_task = spec.after.iter().filter(|dependency| dependency.on == End::Each).count();
        require(task_by_task <= TASK_BY_TASK_MAX, "after", format_args!("at most {TASK_BY_TASK_MAX} can be `each:`"))?;
        let known = spec.after.iter().try_for_each(|dependency| self.members(dependency.job).map(drop));
        known.map_err(|unknown| Refusal::invalid("after", unknown))
    }

    /// For a job or an array whose tasks are new, or queued again. What it waits for may have ended already. What has
    /// started once waits for nothing.
    pub(crate) fn await_dependencies(&mut self, id: JobId, spec: &JobSpec) {
        let has_started = self.members(id).into_iter().flatten().any(|job| !job.attempts.is_empty());
        for &dependency in &spec.after {
            if dependency.on != End::Each {
                if !has_started {
                    self.await_job(id, dependency);
                }
                continue;
            }
            let by_index = |id| self.members(id).into_iter().flatten().map(|job| (job.task.map(|it| it.index), job.id));
            let (theirs, ours): (BTreeMap<_, _>, Vec<_>) = (by_index(dependency.job).collect(), by_index(id).collect());
            for (index, task) in ours {
                if self.jobs[&task].state.has_ended() || !self.jobs[&task].attempts.is_empty() {
                    continue;
                }
                // A task with no counterpart waits for the whole.
                self.await_job(task, Dependency { job: *theirs.get(&index).unwrap_or(&dependency.job), on: End::Ok });
            }
        }
        if !has_started {
            self.await_namesake(id);
        }
    }

    fn await_job(&mut self, id: JobId, dependency: Dependency) {
        self.awaited.entry(id).or_default().push(dependency);
        self.dependents.entry(dependency.job).or_default().insert(id);
        self.unsettled.insert(dependency.job);
    }

    /// A singleton waits for one earlier job of its name at a time, the latest first.
    fn await_namesake(&mut self, id: JobId) {
        let Some(job) = self.members(id).ok().and_then(|mut tasks| tasks.next()) else { return };
        if !job.spec.singleton || job.submitted_as() != id {
            return;
        }
        let is_namesake = |other: &&Job| other.owner == job.owner && other.spec.name == job.spec.name;
        let namesakes = [&self.blocked, &self.pending, &self.running].into_iter().filter_map(|unfinished| {
            unfinished.range(..id).rev().map(|other| &*self.jobs[other]).find(is_namesake).map(Job::submitted_as)
        });
        if let Some(job) = namesakes.max() {
            self.await_job(id, Dependency { job, on: End::Any });
        }
    }

    pub(crate) fn note_start(&mut self, job: &Job) {
        let awaited = [job.id, job.submitted_as()].into_iter().filter(|id| self.dependents.contains_key(id));
        self.unsettled.extend(awaited);
    }

    /// Of a job or an array, once it has ended. An array has failed unless every task succeeded.
    fn end_of(&self, id: JobId) -> Option<JobState> {
        match self.arrays.get(&id) {
            Some(Array { unfinished: 1.., .. }) => None,
            Some(Array { unsuccessful: 0, .. }) => Some(JobState::Succeeded),
            Some(_) => Some(JobState::Failed),
            None => Some(self.jobs.get(&id)?.state).filter(|state| state.has_ended()),
        }
    }

    /// After a change to a job or an array.
    pub(crate) fn tell_dependents(&mut self, id: JobId) {
        if let Some(ended) = self.end_of(id) {
            for Dependency { job, .. } in self.awaited.remove(&id).unwrap_or_default() {
                self.dependents.get_mut(&job).map(|dependents| dependents.remove(&id));
            }
            for dependent in self.dependents.remove(&id).unwrap_or_default() {
                self.tell_of_end(dependent, id, ended);
            }
        } else if let Some(dependents) = self.dependents.get(&id).cloned()
            && self.members(id).is_ok_and(|tasks| tasks.rev().all(|it| it.state.has_ended() || !it.attempts.is_empty()))
        {
            for dependent in dependents {
                self.stop_awaiting(dependent, |one| *one == Dependency { job: id, on: End::Started });
            }
        }
    }

    fn tell_of_end(&mut self, dependent: JobId, job: JobId, ended: JobState) {
        let Some(awaited) = self.awaited.get_mut(&dependent) else { return };
        let unmet = awaited.iter().find(|one| one.job == job && !one.on.is_met(ended == JobState::Succeeded));
        let Some(&dependency) = unmet else { return self.stop_awaiting(dependent, |one| one.job == job) };
        // Its other dependencies need not each walk a large array again.
        awaited.retain(|one| one.job == job);
        let cause = StopCause::Dependency { dependency, ended };
        self.unfinished(dependent).into_iter().for_each(|id| self.withdraw(id, cause.clone()));
    }

    fn stop_awaiting(&mut self, dependent: JobId, is_met: impl Fn(&Dependency) -> bool) {
        let Some(awaited) = self.awaited.get_mut(&dependent) else { return };
        awaited.retain(|one| !is_met(one));
        if awaited.is_empty() {
            self.awaited.remove(&dependent);
            self.await_namesake(dependent);
            self.refile_all(dependent);
        }
    }
}
