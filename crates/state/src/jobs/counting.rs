//! Keeping the totals that caps and limits go by.

use slotwise_model::{JobId, UserName};

use crate::{Footprint, Job, State};

impl State {
    pub fn footprint(&self, user: &UserName) -> Footprint {
        self.footprints.by_user.get(user).cloned().unwrap_or_default()
    }

    /// Without services' replicas.
    pub fn running_count(&self) -> usize {
        self.running.len() - self.footprints.running_replicas as usize
    }

    /// With 1 as it begins to wait, and -1 as it ceases.
    pub(crate) fn count_waiting(&mut self, job: &Job, sign: i64) {
        self.user_totals.count_waiting(job, sign);
        self.footprints.count_waiting(job, sign);
    }

    pub(crate) fn count_running(&mut self, job: &Job, sign: i64) {
        self.user_totals.count_running(job, sign);
        self.footprints.count_running(job, sign);
    }

    pub(crate) fn note_ended(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        self.ended.insert((self.now, id));
        self.footprints.add_ended(job, &self.environments[&job.environment].0, self.now);
        self.footprints.remove_unfinished(job);
    }

    /// Counts everything afresh.
    pub(crate) fn recount(&mut self) {
        (self.user_totals, self.footprints) = Default::default();
        let all = self.clone();
        let with_environment =
            |id: &JobId| all.jobs.get(id).and_then(|job| Some((job, &all.environments.get(&job.environment)?.0)));
        for (job, environment) in all.jobs.keys().filter_map(with_environment).filter(|(job, _)| !job.state.has_ended())
        {
            self.footprints.add_unfinished(job, environment);
        }
        for (at, id) in &all.ended {
            with_environment(id).inspect(|(job, environment)| self.footprints.add_ended(job, environment, *at));
        }
        all.waiting().filter_map(|id| all.jobs.get(id)).for_each(|job| self.count_waiting(job, 1));
        all.running.iter().filter_map(|id| all.jobs.get(id)).for_each(|job| self.count_running(job, 1));
    }
}
