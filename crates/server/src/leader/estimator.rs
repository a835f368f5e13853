//! The actor that learns run times from past jobs, and tells the planners how long each present one should take.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
    time::{Duration, Instant},
};

use imbl::Vector;
use slotwise_actors::{Failure, Mailboxes};
use slotwise_forecast::runtime::Estimator;
use slotwise_model::{ClusterName, JobId, Span, Timestamp};
use slotwise_scheduler::run_times::{self, RunTimes};
use slotwise_state::{PastRun, State};
use tokio::{sync::watch, task::spawn_blocking};

use crate::leader::{leadership::Leadership, planner::ToPlanner};

const INTERVAL_MIN: Duration = Duration::from_millis(250);
/// It rests this many times as long as it worked, so that a long history or queue cannot take a core.
const REST_FACTOR: u32 = 20;
/// The same for learning again and renewing estimates, which no job waits for and every planner has to take in.
const REVISION_REST_FACTOR: u32 = 200;
const REVISION_REST_MAX: Duration = Duration::from_secs(10);

/// Running jobs teach it something too, even while none ends.
const RELEARN_AFTER: Span = Span::from_mins(10);
/// Of the estimates that it has made before, in one round.
const RENEWALS_MAX: usize = 2000;

#[derive(Clone, Default)]
pub(crate) struct Estimates {
    pub estimator: Arc<Estimator>,
    pub run_times: RunTimes,
}

#[derive(Clone)]
pub(crate) struct EstimatorActor {
    pub leadership: Leadership,
    pub planners: Mailboxes<ClusterName, ToPlanner>,
    pub estimates: watch::Sender<Estimates>,
}

#[derive(Default)]
struct Learning {
    /// What it last learned from.
    past_runs: Option<Vector<Arc<PastRun>>>,
    learned_at: Timestamp,
    /// The last job whose estimate was renewed. The next round goes on from there.
    renewed_up_to: Option<JobId>,
    /// How many estimates may yet be from before it last learned.
    outdated: usize,
    next_revision: Option<Instant>,
}

impl EstimatorActor {
    pub async fn run(self) -> Result<Infallible, Failure> {
        let (mut learning, mut told) = (Learning::default(), BTreeSet::new());
        loop {
            let (state, now, started) = (self.leadership.state(), self.leadership.now(), Instant::now());
            let (clusters, before) =
                (Vec::from_iter(state.clusters().into_iter().cloned()), self.estimates.borrow().clone());
            let (estimates, has_changed);
            (estimates, has_changed, learning) = spawn_blocking(move || {
                let estimates = learning.round(&state, before.clone(), now);
                let has_changed = estimates.run_times.expected != before.run_times.expected;
                (estimates, has_changed, learning)
            })
            .await?;
            for cluster in clusters.into_iter().filter(|cluster| told.insert(cluster.clone()) || has_changed) {
                self.planners.of(&cluster).send(ToPlanner::RunTimes(estimates.run_times.expected.clone()));
            }
            self.estimates.send_replace(estimates);
            tokio::time::sleep(INTERVAL_MIN.max(started.elapsed() * REST_FACTOR)).await;
        }
    }
}

impl Learning {
    fn round(&mut self, state: &State, mut estimates: Estimates, now: Timestamp) -> Estimates {
        let began = Instant::now();
        if self.next_revision <= Some(began) {
            self.revise(state, &mut estimates, now);
            self.next_revision = Some(began + (began.elapsed() * REVISION_REST_FACTOR).min(REVISION_REST_MAX));
        } else {
            estimates.run_times.update(&estimates.estimator, state, [], now);
        }
        estimates
    }

    fn revise(&mut self, state: &State, Estimates { estimator, run_times: known }: &mut Estimates, now: Timestamp) {
        if self.past_runs.as_ref() != Some(state.past_runs()) || self.learned_at + RELEARN_AFTER <= now {
            *estimator = Arc::new(run_times::train(state, now));
            (self.past_runs, self.learned_at) = (Some(state.past_runs().clone()), now);
            self.outdated = known.expected.len();
        }
        let after = self.renewed_up_to.map_or(Unbounded, Excluded);
        let in_turn = known.expected.range((after, Unbounded)).map(|(id, _)| id).chain(known.expected.keys());
        let renew: Vec<_> = in_turn.take(self.outdated.min(RENEWALS_MAX)).copied().collect();
        self.outdated = self.outdated.saturating_sub(RENEWALS_MAX);
        self.renewed_up_to = renew.last().copied().or(self.renewed_up_to);
        known.update(estimator, state, renew, now);
    }
}
