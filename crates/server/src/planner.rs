//! The actor that plans one cluster: a snapshot in, decisions out, through consensus.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use slotwise_model::{ClusterName, Span};
use slotwise_planner::live::Planner;
use slotwise_rpc::supervision::{Handled, notify_of};
use slotwise_state::{Command, Outcome};
use tokio::task::{AbortHandle, spawn_blocking};

use crate::office::Office;

/// A refusal means that the snapshot was stale, and the next plan will differ. If it does not, this keeps the log from
/// filling with refusals.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(50);
/// The planner looks again this often, whatever it asked for.
const SLEEP_MAX: Span = Span::from_mins(1);

#[derive(Clone)]
pub(crate) struct PlannerActor {
    pub office: Arc<Office>,
    pub cluster: ClusterName,
}

/// A reason to plan: the state or the outlook has changed, or the last plan asked to be woken.
pub(crate) struct Prompt {
    _handled: Option<Handled>,
}

#[derive(Default)]
pub(crate) struct Planning {
    planner: Planner,
    alarm: Option<AbortHandle>,
}

impl Actor for PlannerActor {
    type Msg = Prompt;
    type State = Planning;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Prompt>, (): ()) -> Result<Planning, ActorProcessingErr> {
        let prompt = |handled| Prompt { _handled: Some(handled) };
        notify_of(&myself, self.office.consensus.watch_state(), prompt);
        notify_of(&myself, self.office.outlook.subscribe(), prompt);
        Ok(Planning::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<Prompt>,
        _prompt: Prompt,
        planning: &mut Planning,
    ) -> Result<(), ActorProcessingErr> {
        let (office, cluster, started) = (&self.office, self.cluster.clone(), Instant::now());
        let (state, outlook, now) = (office.consensus.state(), office.outlook.borrow().clone(), office.consensus.now());
        let (mut planner, revision) = (mem::take(&mut planning.planner), state.revision());
        let (plan, planner) = spawn_blocking(move || (planner.plan(&state, &cluster, &outlook, now), planner)).await?;
        planning.planner = planner;
        metrics::histogram!("slotwise_plan_seconds", "cluster" => self.cluster.to_string()).record(started.elapsed());
        office.plans.send_modify(|plans| _ = plans.insert(self.cluster.clone(), (revision, plan.waiting)));

        let mut sleep = Duration::from(plan.wake_at.since(now).min(SLEEP_MAX));
        if !plan.decisions.is_empty() {
            match office.propose(Command::Decide(plan.decisions)).await {
                Ok(Ok(Outcome::Decided(refused))) if refused.is_empty() => {}
                other => {
                    tracing::debug!(cluster = %self.cluster, ?other, "not every decision was taken");
                    metrics::counter!("slotwise_plans_refused_total").increment(1);
                    tokio::time::sleep(PAUSE_AFTER_REFUSAL).await;
                    sleep = Duration::ZERO;
                }
            }
        }
        let alarm = myself.send_after(sleep.saturating_sub(started.elapsed()), || Prompt { _handled: None });
        planning.alarm.replace(alarm.abort_handle()).inspect(AbortHandle::abort);
        Ok(())
    }
}
