//! The actor that plans one cluster: a snapshot in, decisions out, through consensus.

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, Instant},
};

use imbl::OrdMap;
use slotwise_actors::{Actor, Message, NextTurn};
use slotwise_model::{ClusterName, JobId, ServiceName, Span};
use slotwise_scheduler::{Demand, Planner, Predictions, Reasons};
use slotwise_state::{Command, Outcome};
use tokio::{
    sync::watch,
    task::{JoinError, spawn_blocking},
    time::sleep,
};

use crate::leader::leadership::Leadership;

/// A refusal means that the snapshot was stale, and the next plan will differ. If it does not, this keeps the log from
/// filling with refusals.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(50);
/// After a plan that changes nothing it rests as long as it worked, up to this, so a stream of submissions is planned in
/// batches.
const REST_MAX: Duration = Duration::from_millis(10);
/// Other clusters bear on this one only through budgets and caps, estimates only on predictions, and its own starts were
/// reckoned with when they were planned. Those can wait.
const LITTLE_CHANGE_DELAY: Duration = Duration::from_secs(1);
/// The planner looks again this often, whatever it asked for.
const SLEEP_MAX: Span = Span::from_mins(1);

/// Why jobs wait by each cluster's latest plan, and the latest revision of the state for which that stands.
pub(crate) type Plans = BTreeMap<ClusterName, (u64, Reasons)>;

#[derive(Clone)]
pub(crate) enum ToPlanner {
    /// Its cluster's nodes, queue or rules have changed.
    Changed,
    /// Up to this revision, nothing else has that cannot wait.
    ChangedLittle(u64),
    Curve(ServiceName, Demand),
    RunTimes(OrdMap<JobId, Span>),
}

impl Message for ToPlanner {
    type Topic = (u8, Option<ServiceName>);

    fn topic(&self) -> Self::Topic {
        match self {
            Self::Changed => (0, None),
            Self::ChangedLittle(_) => (1, None),
            Self::Curve(service, _) => (2, Some(service.clone())),
            Self::RunTimes(_) => (3, None),
        }
    }
}

pub(crate) struct PlannerActor {
    leadership: Leadership,
    cluster: ClusterName,
    plans: watch::Sender<Plans>,
    planner: Planner,
    predicted: Predictions,
    next_plan: Instant,
    /// The revision up to which the last plan has been found to stand.
    stands_until: Option<u64>,
}

impl Actor for PlannerActor {
    type Message = ToPlanner;

    fn receive(&mut self, message: ToPlanner) {
        let delay = match message {
            ToPlanner::Changed => Duration::ZERO,
            ToPlanner::ChangedLittle(revision) => {
                self.stands_until = Some(revision);
                LITTLE_CHANGE_DELAY
            }
            ToPlanner::Curve(service, demand) => {
                self.predicted.demand.insert(service, demand);
                Duration::ZERO
            }
            ToPlanner::RunTimes(run_times) => {
                self.predicted.run_times = run_times;
                LITTLE_CHANGE_DELAY
            }
        };
        self.next_plan = self.next_plan.min(Instant::now() + delay);
    }

    async fn act(&mut self) -> NextTurn {
        let stands_until = self.stands_until.take();
        if self.next_plan <= Instant::now() {
            self.next_plan = self.plan().await?;
        } else if let Some(later) = stands_until {
            self.plans.send_modify(|plans| {
                plans.entry(self.cluster.clone()).and_modify(|(revision, _)| *revision = later.max(*revision));
            });
        }
        Ok(Some(self.next_plan.saturating_duration_since(Instant::now())))
    }
}

impl PlannerActor {
    pub fn new(leadership: Leadership, cluster: ClusterName, plans: watch::Sender<Plans>) -> Self {
        let (planner, predicted) = Default::default();
        Self { leadership, cluster, plans, planner, predicted, next_plan: Instant::now(), stands_until: None }
    }

    /// Returns when to plan again.
    async fn plan(&mut self) -> Result<Instant, JoinError> {
        let (state, now, started) = (self.leadership.state(), self.leadership.now(), Instant::now());
        let (cluster, predicted, revision) = (self.cluster.clone(), self.predicted.clone(), state.revision());
        let mut lent = mem::take(&mut self.planner);
        let (plan, returned) = spawn_blocking(move || (lent.plan(&state, &cluster, &predicted, now), lent)).await?;
        self.planner = returned;
        let took = started.elapsed();
        metrics::histogram!("slotwise_plan_seconds", "cluster" => self.cluster.to_string()).record(took);
        self.plans.send_modify(|plans| _ = plans.insert(self.cluster.clone(), (revision, plan.waiting)));

        if plan.decisions.is_empty() {
            sleep(took.min(REST_MAX)).await;
        } else {
            let outcome = self.leadership.propose(Command::Decide(plan.decisions)).await;
            if !matches!(&outcome, Ok(Ok(Outcome::Decided(refused))) if refused.is_empty()) {
                tracing::debug!(cluster = %self.cluster, ?outcome, "not every decision was taken");
                metrics::counter!("slotwise_plans_refused_total").increment(1);
                sleep(PAUSE_AFTER_REFUSAL).await;
                return Ok(Instant::now());
            }
        }
        Ok(started + Duration::from(plan.wake_at.since(now).min(SLEEP_MAX)))
    }
}
