//! When a job should start, and how long it should run.

use std::time::Duration;

use axum::Json;
use slotwise_api as api;
use slotwise_forecast::runtime::memory_shortfall;
use slotwise_model::Span;
use slotwise_scheduler::{
    Obstacle, Waiting,
    run_times::{described, estimate},
};
use slotwise_state::{Job, State};
use tokio::time::timeout;

use crate::{
    http::{caller::Caller, error::Answer},
    leader::{handles::ApiHandles, planner::Plans},
};

/// A submission is never held up for longer than this.
const PREDICTION_PATIENCE: Duration = Duration::from_millis(200);
/// A prediction walks the queue, which a sweep of many submissions must not pay for each time.
const PREDICTED_QUEUE_MAX: usize = 500;

/// Of several clusters, the one that could start it first speaks. The first question to a plan is slow.
pub(crate) fn waiting<'a>(plans: &'a Plans, job: &Job) -> Option<&'a Waiting> {
    let its_own = plans.iter().filter(|(cluster, _)| job.may_run_in(cluster));
    let each = its_own.filter_map(|(_, (_, reasons))| reasons.reason(job.id));
    each.min_by_key(|waiting| {
        (waiting.obstacle != Obstacle::Starting, waiting.expected_start.is_none(), waiting.expected_start)
    })
}

/// By the first plans that know of the job.
pub(crate) async fn expected_wait(caller: &Caller, state: &State, job: &Job) -> Option<Span> {
    let leader = &caller.leader;
    let predict = async {
        let mut plans = leader.plans.clone();
        let planned = plans.wait_for(|plans| {
            plans.iter().all(|(cluster, &(revision, _))| !job.may_run_in(cluster) || revision >= state.revision())
        });
        let (plans, id, job) = (planned.await.ok()?.clone(), job.id, job.clone());
        match caller.compute(move |_| waiting(&plans, &job).cloned()).await.ok()? {
            Some(Waiting { expected_start: Some(start), .. }) => Some(start.since(leader.leadership.now())),
            Some(waiting) => (waiting.obstacle == Obstacle::Starting).then_some(Span::ZERO),
            None => (!leader.leadership.state().pending().contains(&id)).then_some(Span::ZERO),
        }
    };
    if state.pending().len() > PREDICTED_QUEUE_MAX { None } else { timeout(PREDICTION_PATIENCE, predict).await.ok()? }
}

pub(crate) fn run_time(leader: &ApiHandles, state: &State, job: &Job) -> Option<api::Estimate> {
    (!job.state.has_ended() && job.service().is_none()).then(|| {
        let estimate = estimate(&leader.estimates.borrow().estimator.clone(), state, job, leader.leadership.now());
        api::Estimate { p50: estimate.p50, p90: estimate.p90, basis: estimate.basis.to_string() }
    })
}

pub(crate) fn memory_warning(state: &State, job: &Job) -> Option<String> {
    job.spec
        .work
        .as_ref()
        .and_then(|_| memory_shortfall(&described(&state.features(job))))
        .map(|shortfall| shortfall.to_string())
}

pub(crate) async fn past_runs(Caller { leader, .. }: Caller) -> Answer<Vec<api::PastRun>> {
    let state = leader.leadership.read().await?;
    let runs = state.past_runs().iter().map(|run| {
        let slotwise_state::JobFeatures { user, name, command, gpus, gpu_type, time_limit, work } =
            run.features.clone();
        api::PastRun { user, name, command, gpus, gpu_type, time_limit, work, ran: run.ran, finished: run.finished }
    });
    Ok(Json(runs.collect()))
}
