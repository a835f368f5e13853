//! Adding and removing a service's replicas, within its cap on swaps.

use std::sync::Arc;

use slotwise_model::{AttemptId, Clusters, Contract, JobId, JobSpec, ServiceName, ServiceSpec, Span, Timestamp};

use crate::{Block, Job, Origin, Refusal, Service, State, StopCause};

impl State {
    pub fn replicas_of<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = &'a Job> {
        service.replicas.iter().map(|id| &*self.jobs[id])
    }

    /// The GPUs that the swap cap lets a service gain at `now`. Replicas that are about to start count against it.
    pub fn gains_left(&self, service: &Service, now: Timestamp) -> u32 {
        let starting = self.replicas_of(service).filter(|job| job.attempts.is_empty());
        service.swaps_left(&service.gains, starting.map(|job| job.spec.shape.total_gpus()).sum(), now)
    }

    /// The GPUs that the swap cap lets a service release at `now`. Replicas that are stopping count against it.
    pub fn releases_left(&self, service: &Service, now: Timestamp) -> u32 {
        let stopping = self.replicas_of(service).filter(|job| job.current().is_some_and(|run| run.stop.is_some()));
        service.swaps_left(&service.releases, stopping.map(|job| job.spec.shape.total_gpus()).sum(), now)
    }

    /// How many more it may have: of the version in use, or on trial. One that is being replaced does not count, or a
    /// service at its maximum could never be rolled out.
    pub fn replicas_left(&self, service: &Service, on_trial: bool) -> u32 {
        let staying = self.replicas_of(service).filter(|job| !self.is_due_for_replacement(job));
        let most = if on_trial { service.is_trying().into() } else { service.spec.max_replicas };
        most.saturating_sub(staying.filter(|job| self.is_on_trial(job) == on_trial).count() as u32)
    }

    /// Gangs that have lost a rank, and start again in place once their other ranks have gone.
    pub fn replicas_about_to_restart(&self, service: &Service) -> u32 {
        let has_died = |job: &&Job| job.current().is_some_and(|attempt| attempt.stop.is_some() && attempt.has_died());
        let dying = self.replicas_of(service).filter(has_died);
        dying.filter(|job| !self.is_due_for_replacement(job) && !self.is_on_trial(job)).count() as u32
    }

    pub(crate) fn add_replica(
        &mut self,
        name: &ServiceName,
        blocks: &[Block],
        evict: &[AttemptId],
        is_trial: bool,
    ) -> Result<(), Refusal> {
        let service = self.service(name)?.clone();
        let (revision, spec) = if is_trial { (service.revision, &*service.spec) } else { service.in_use() };
        let clusters = vec![service.cluster.clone()];
        self.check_placement(&spec.shape(), &clusters, blocks)?;
        self.check_room(&spec.shape(), blocks, evict)?;
        if self.replicas_left(&service, is_trial) == 0 || self.gains_left(&service, self.now) < spec.replica_gpus() {
            return Err(Refusal::ServiceLimit(name.clone()));
        }
        let job = JobSpec {
            name: name.to_string(),
            program: spec.program(),
            shape: spec.shape(),
            clusters: Clusters::Named(clusters.clone()),
            priority: spec.priority,
            contract: Contract { grace: spec.grace, resumable: true, ..Contract::default() },
            budget: spec.budget.clone(),
            ..JobSpec::default()
        };
        let origin = Origin::Replica { service: name.clone(), revision };
        let id = self.add_job(service.owner.clone(), origin, job, &Arc::new(spec.env.clone()), clusters);
        self.service_mut(name).expect("checked").replicas.insert(id);
        self.claim(id, blocks, evict, None);
        Ok(())
    }

    pub(crate) fn remove_replica(&mut self, id: JobId) -> Result<(), Refusal> {
        let job = self.job(id)?;
        let service = self.service_of(job).ok_or(Refusal::WrongState { job: id, state: job.state })?;
        if job.current().is_some() && self.releases_left(service, self.now) < job.spec.shape.total_gpus() {
            return Err(Refusal::ServiceLimit(service.spec.name.clone()));
        }
        self.withdraw(id, StopCause::Retired);
        Ok(())
    }

    /// The service that counts `job` among its replicas.
    pub fn service_of(&self, job: &Job) -> Option<&Service> {
        self.services.get(job.service()?).map(|service| &**service).filter(|service| service.replicas.contains(&job.id))
    }

    /// The settings of a replica's own version.
    pub fn service_spec_of(&self, job: &Job) -> Option<&ServiceSpec> {
        Some(self.service_of(job)?.spec_of(job.revision()?))
    }

    /// The longest from the order to stop `job` until it is signalled.
    pub(crate) fn time_to_withdraw(&self, job: &Job) -> Span {
        self.service_spec_of(job).map_or(Span::ZERO, ServiceSpec::time_to_withdraw)
    }

    /// Whether a service's replica is of a version that is not wanted, or on a node that is draining or silent.
    pub fn is_due_for_replacement(&self, job: &Job) -> bool {
        let Some(revision) = job.revision() else { return false };
        let is_wanted =
            |service: &Service| revision == service.in_use().0 || (service.is_trying() && revision == service.revision);
        let mut ranks = job.current().into_iter().flat_map(|attempt| &attempt.ranks);
        !self.service_of(job).is_some_and(is_wanted) || ranks.any(|rank| !self.nodes[&rank.block.node].keeps_replicas())
    }
}
