//! Gangs of flexible size. Such a job's shape is changed as it starts, so that all else can take it for an ordinary gang.

use std::sync::Arc;

use slotwise_model::{AttemptId, JobId, JobSpec};

use crate::{Job, Refusal, State, StopCause};

impl Job {
    pub(crate) fn spec_at_least_size(&self) -> JobSpec {
        let mut spec = JobSpec::clone(&self.spec);
        spec.shape.nodes = spec.flexible.map_or(spec.shape.nodes, |range| range.least);
        spec
    }
}

impl State {
    /// To the nearest size that it allows. A job that is not flexible stays as it is.
    pub(crate) fn resize(&mut self, id: JobId, nodes: usize) {
        let spec = &self.jobs[&id].spec;
        let nodes = spec.flexible.map(|range| (nodes as u32).clamp(range.least, range.most));
        if let Some(nodes) = nodes.filter(|&nodes| nodes != spec.shape.nodes) {
            Arc::make_mut(&mut self.job_mut(id).spec).shape.nodes = nodes;
        }
    }

    pub(crate) fn stop_to_grow(&mut self, id: AttemptId) -> Result<(), Refusal> {
        let job = self.job(id.job)?;
        let is_open =
            job.current().is_some_and(|attempt| attempt.id == id && self.protected_until(attempt) <= self.now);
        if !is_open || job.spec.flexible.is_none() {
            return Err(Refusal::NotEvictable(id));
        }
        self.stop(id, StopCause::Growing);
        Ok(())
    }
}
