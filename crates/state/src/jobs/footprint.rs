//! How much of the state each user's jobs take. None of it is stored: it is counted again when a state is read.

use imbl::{OrdMap, OrdSet};
use slotwise_model::{BudgetPath, Digest, Environment, JobId, Timestamp, UserName};

use crate::Job;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Footprints {
    pub by_user: OrdMap<UserName, Footprint>,
    pub unfinished_bytes: usize,
    pub ended_bytes: usize,
    /// Of running jobs, in each budget and below it.
    pub budget_gpus: OrdMap<BudgetPath, i64>,
    pub running_replicas: i64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Footprint {
    pub waiting: i64,
    pub unfinished: Size,
    pub ended: Size,
    /// In the order in which they are forgotten early: those that never ran first, and then the oldest.
    pub(crate) expendable: OrdSet<(bool, Timestamp, JobId)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Size {
    pub jobs: usize,
    pub bytes: usize,
    /// Each with how many jobs have it, and its bytes.
    shared: OrdMap<Shared, (usize, usize)>,
}

/// What is stored once for several jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shared {
    Environment(Digest),
    ArraySpec(JobId),
}

impl Size {
    pub(crate) fn has_environment(&self, digest: Digest) -> bool {
        self.shared.contains_key(&Shared::Environment(digest))
    }

    fn add(&mut self, job: &Job, environment: &Environment) {
        self.jobs += 1;
        self.share(Shared::Environment(job.environment), || environment.bytes());
        match job.task {
            Some(task) => self.share(Shared::ArraySpec(task.array), || job.spec.bytes()),
            None => self.bytes += job.spec.bytes(),
        }
    }

    fn remove(&mut self, job: &Job) {
        self.jobs -= 1;
        self.unshare(Shared::Environment(job.environment));
        match job.task {
            Some(task) => self.unshare(Shared::ArraySpec(task.array)),
            None => self.bytes -= job.spec.bytes(),
        }
    }

    fn share(&mut self, what: Shared, measure: impl FnOnce() -> usize) {
        let (jobs, bytes) = self.shared.entry(what).or_insert_with(|| (0, measure()));
        self.bytes += if *jobs == 0 { *bytes } else { 0 };
        *jobs += 1;
    }

    fn unshare(&mut self, what: Shared) {
        let (jobs, bytes) = &mut self.shared[&what];
        *jobs -= 1;
        if *jobs == 0 {
            self.bytes -= *bytes;
            self.shared.remove(&what);
        }
    }
}

impl Footprints {
    pub fn add_unfinished(&mut self, job: &Job, environment: &Environment) {
        self.edit(job, |own| own.unfinished.add(job, environment));
    }

    pub fn remove_unfinished(&mut self, job: &Job) {
        self.edit(job, |own| own.unfinished.remove(job));
    }

    pub fn add_ended(&mut self, job: &Job, environment: &Environment, at: Timestamp) {
        self.edit(job, |own| {
            own.ended.add(job, environment);
            own.expendable.insert((!job.attempts.is_empty(), at, job.id));
        });
    }

    pub fn remove_ended(&mut self, job: &Job, at: Timestamp) {
        self.edit(job, |own| {
            own.ended.remove(job);
            own.expendable.remove(&(!job.attempts.is_empty(), at, job.id));
        });
    }

    pub fn count_waiting(&mut self, job: &Job, sign: i64) {
        if job.service().is_none() {
            self.edit(job, |own| own.waiting += sign);
        }
    }

    pub fn count_running(&mut self, job: &Job, sign: i64) {
        if job.service().is_some() {
            self.running_replicas += sign;
            return;
        }
        for budget in job.cap_budget().into_iter().flat_map(BudgetPath::lineage) {
            let gpus = self.budget_gpus.entry(budget.clone()).or_default();
            *gpus += sign * i64::from(job.spec.shape.total_gpus());
            if *gpus == 0 {
                self.budget_gpus.remove(&budget);
            }
        }
    }

    fn edit(&mut self, job: &Job, edit: impl FnOnce(&mut Footprint)) {
        let own = self.by_user.entry(job.owner.clone()).or_default();
        let (unfinished, ended) = (own.unfinished.bytes, own.ended.bytes);
        edit(own);
        self.unfinished_bytes = self.unfinished_bytes + own.unfinished.bytes - unfinished;
        self.ended_bytes = self.ended_bytes + own.ended.bytes - ended;
        if own.unfinished.jobs + own.ended.jobs == 0 {
            self.by_user.remove(&job.owner);
        }
    }
}
