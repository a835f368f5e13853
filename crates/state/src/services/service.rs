//! A service, as recorded: its replicas, its recent swaps and its past demand.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use serde::{Deserialize, Serialize};
use slotwise_model::{ClusterName, ExpectedDemand, JobId, ServiceSpec, Span, Timestamp, UserName};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub spec: Arc<ServiceSpec>,
    pub owner: UserName,
    pub cluster: ClusterName,
    /// Of `spec`. A change for which replicas have to be replaced makes a new one, or comes back to an earlier one.
    pub revision: u32,
    /// Those that are about to start, running or stopping.
    pub replicas: OrdSet<JobId>,
    /// When GPUs were gained and released, and how many, for at least the last swap window.
    pub gains: Vector<(Timestamp, u32)>,
    pub releases: Vector<(Timestamp, u32)>,
    /// The highest demand in GPUs seen in each step of [`ServiceSpec::history_step`]. A missing step is a gap.
    pub history: OrdMap<Timestamp, f32>,
    /// Of those that were tried. This and the next three stay empty while `rollout_timeout` is 0.
    pub(crate) highest_revision: u32,
    /// Whether a replica of this revision has been ready.
    pub is_proven: bool,
    /// Set while `spec` has yet to be taken into use.
    pub trial: Option<Trial>,
    /// The good version before the one that is in use.
    pub previous: Option<Version>,
    /// In order of time, with no overlap.
    pub expected: Vec<ExpectedDemand>,
    /// For each step of the last week that has anything to record.
    pub deliveries: OrdMap<Timestamp, Delivery>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub revision: u32,
    pub spec: Arc<ServiceSpec>,
}

/// One replica of a new version is tried, with no traffic, while the service goes on with the last good one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub good: Version,
    pub state: TrialState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TrialState {
    /// There is no deadline until the replica has its GPUs.
    Starting {
        deadline: Timestamp,
    },
    /// It has been ready, and waits to be promoted.
    Paused,
    Failed {
        replica: Option<JobId>,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// With fewer GPUs ready than its demand.
    pub short_for: Span,
    /// Of those that its peak would have reserved, and that other work used.
    pub lent_gpu_hours: f64,
}

impl Service {
    pub(crate) fn new(spec: &ServiceSpec, owner: UserName, cluster: ClusterName) -> Self {
        let (replicas, gains, releases, history, expected, deliveries) = Default::default();
        let spec = Arc::new(spec.clone());
        Self {
            spec,
            owner,
            cluster,
            revision: 1,
            replicas,
            gains,
            releases,
            history,
            highest_revision: 0,
            is_proven: false,
            trial: None,
            previous: None,
            expected,
            deliveries,
        }
    }

    /// The revision that takes traffic, and that it grows on.
    pub fn in_use(&self) -> (u32, &ServiceSpec) {
        self.trial.as_ref().map_or((self.revision, &self.spec), |trial| (trial.good.revision, &trial.good.spec))
    }

    /// Whether it is to have a replica on trial.
    pub fn is_trying(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| !matches!(trial.state, TrialState::Failed { .. }))
    }

    /// Of every version that is kept, the latest first.
    pub fn specs(&self) -> impl Iterator<Item = &ServiceSpec> {
        let earlier = self.trial.iter().map(|trial| &trial.good).chain(&self.previous);
        [&self.spec].into_iter().chain(earlier.map(|version| &version.spec)).map(|spec| &**spec)
    }

    /// An old replica is probed as its own version says.
    pub fn spec_of(&self, revision: u32) -> &ServiceSpec {
        let mut earlier = self.trial.iter().map(|trial| &trial.good).chain(&self.previous);
        earlier.find(|version| version.revision == revision).map_or(&self.spec, |version| &version.spec)
    }

    /// The most GPUs that its owner expects it to need from `from` to `to`.
    pub fn expected_between(&self, from: Timestamp, to: Timestamp) -> f64 {
        let within = self.expected.iter().filter(|demand| demand.from <= to && from < demand.until);
        within.map(|demand| f64::from(demand.gpus)).fold(0.0, f64::max)
    }

    /// Seven of its days.
    pub fn week(&self) -> Span {
        Span::from_millis(7 * self.spec.day.as_millis())
    }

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

    pub(crate) fn swaps_left(&self, done: &Vector<(Timestamp, u32)>, under_way: u32, now: Timestamp) -> u32 {
        let recent = done.iter().filter(|&&(at, _)| at + self.spec.swap_window > now).map(|&(_, gpus)| gpus);
        self.spec.max_swaps.map_or(u32::MAX, |cap| cap.saturating_sub(recent.sum::<u32>() + under_way))
    }
}

impl std::ops::AddAssign for Delivery {
    fn add_assign(&mut self, other: Self) {
        (self.short_for, self.lent_gpu_hours) =
            (self.short_for + other.short_for, self.lent_gpu_hours + other.lent_gpu_hours);
    }
}
