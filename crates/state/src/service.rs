//! A service, as recorded: its replicas, its recent swaps and its past demand.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use serde::{Deserialize, Serialize};
use slotwise_model::{ClusterName, JobId, Role, ServiceName, ServiceSpec, Span, Timestamp, UserName};

use crate::{Author, Job, Outcome, Refusal, State, refusal::require};

const DEMAND_GPUS_MAX: f32 = 1e7;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub spec: Arc<ServiceSpec>,
    pub owner: UserName,
    pub cluster: ClusterName,
    /// Rises when replicas have to be replaced.
    pub revision: u32,
    /// Those that are about to start, running or stopping.
    pub replicas: OrdSet<JobId>,
    /// When GPUs were gained and released, and how many, for at least the last swap window.
    pub gains: Vector<(Timestamp, u32)>,
    pub releases: Vector<(Timestamp, u32)>,
    /// The highest demand in GPUs seen in each step of [`ServiceSpec::history_step`]. A missing step is a gap.
    pub history: OrdMap<Timestamp, f32>,
}

impl Service {
    /// When the step of its history that holds `time` begins.
    pub fn step_of(&self, time: Timestamp) -> Timestamp {
        time - Span::from_millis(time.as_millis().rem_euclid(self.spec.history_step().as_millis()))
    }

    pub(crate) fn note_swap(swaps: &mut Vector<(Timestamp, u32)>, window: Span, now: Timestamp, gpus: u32) {
        while swaps.front().is_some_and(|&(at, _)| at + window <= now) {
            swaps.pop_front();
        }
        swaps.push_back((now, gpus));
    }

    fn swaps_left(&self, done: &Vector<(Timestamp, u32)>, under_way: u32, now: Timestamp) -> u32 {
        let recent = done.iter().filter(|&&(at, _)| at + self.spec.swap_window > now).map(|&(_, gpus)| gpus);
        self.spec.max_swaps.map_or(u32::MAX, |cap| cap.saturating_sub(recent.sum::<u32>() + under_way))
    }
}

impl State {
    pub fn replicas_of<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = &'a Job> {
        service.replicas.iter().map(|id| &*self.jobs[id])
    }

    /// The GPUs that the swap cap lets a service gain at `now`. Replicas that are about to start count against it.
    pub fn gains_left(&self, service: &Service, now: Timestamp) -> u32 {
        let starting = self.replicas_of(service).filter(|job| job.attempts.is_empty());
        service.swaps_left(&service.gains, starting.map(|job| job.spec.shape.gpus).sum(), now)
    }

    /// The GPUs that the swap cap lets a service release at `now`. Replicas that are stopping count against it.
    pub fn releases_left(&self, service: &Service, now: Timestamp) -> u32 {
        let stopping = self.replicas_of(service).filter(|job| job.current().is_some_and(|run| run.stop.is_some()));
        service.swaps_left(&service.releases, stopping.map(|job| job.spec.shape.gpus).sum(), now)
    }

    pub(crate) fn record_demand(
        &mut self,
        author: &Author,
        name: &ServiceName,
        samples: &[(Timestamp, f32)],
    ) -> Result<Outcome, Refusal> {
        self.check_demand(author, name, samples)?;
        let now = self.now;
        let service = self.service_mut(name).expect("checked");

        for &(at, gpus) in samples {
            let peak = service.history.entry(service.step_of(at.min(now))).or_default();
            *peak = peak.max(gpus);
        }
        let oldest = now - ServiceSpec::history_kept(service.spec.day);
        while let Some(&(at, _)) = service.history.get_min().filter(|(at, _)| *at < oldest) {
            service.history.remove(&at);
        }
        Ok(Outcome::Done)
    }

    /// Whether `author` may report these samples of a service's demand.
    pub fn check_demand(
        &self,
        author: &Author,
        name: &ServiceName,
        samples: &[(Timestamp, f32)],
    ) -> Result<(), Refusal> {
        author.require_owner(&self.service(name)?.owner, Role::Operator, format_args!("service {name}"))?;
        samples.iter().try_for_each(|(_, gpus)| {
            let problem = format_args!("{gpus} is not a demand: give a number of GPUs from 0 to {DEMAND_GPUS_MAX}");
            require((0.0..=DEMAND_GPUS_MAX).contains(gpus), "gpus", problem)
        })
    }
}
