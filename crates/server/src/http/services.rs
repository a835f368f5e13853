//! Services and their demand.

use axum::{Json, extract::Path};
use slotwise_api as api;
use slotwise_forecast::demand::Forecast;
use slotwise_model::{ExpectedDemand, JobState, ServiceName, Span, Timestamp};
use slotwise_state::{Command, Service, State, StopCause, Target};

use crate::{
    http::{body::Body, caller::Caller, endpoints, error::Answer, parameters::Named, rollouts},
    leader::{
        forecaster::{ToForecaster, history_of},
        handles::ApiHandles,
    },
};

/// How far back to look for a replica that failed for good.
const RECENT_JOBS: usize = 1000;

pub(crate) async fn list(Caller { leader, .. }: Caller) -> Answer<Vec<api::Service>> {
    let state = leader.leadership.read().await?;
    Ok(Json(state.services().values().map(|service| view(&leader, &state, service)).collect()))
}

fn view(leader: &ApiHandles, state: &State, service: &Service) -> api::Service {
    let (spec, endpoints) = (&service.spec, endpoints::of(state, service));
    let (outlook, now) = (leader.forecasts.borrow().get(&spec.name).cloned(), leader.leadership.now());
    let mut delivery = outlook.as_ref().map(|outlook| outlook.delivery).unwrap_or_default();
    service.deliveries.range(now - service.week()..).for_each(|(_, &step)| delivery += step);
    api::Service {
        name: spec.name.clone(),
        user: service.owner.clone(),
        cluster: service.cluster.clone(),
        budget: spec.budget.clone(),
        revision: service.revision,
        gpus_per_replica: spec.gpus_per_replica,
        min_replicas: spec.min_replicas,
        max_replicas: spec.max_replicas,
        replicas: service.replicas.len(),
        ready: endpoints.len(),
        nodes_per_replica: spec.nodes(),
        demand_gpus: outlook.as_ref().and_then(|outlook| outlook.gpus_now),
        peak_gpus: service.history.range(now - spec.day..).map(|(_, &gpus)| f64::from(gpus)).reduce(f64::max),
        forecast_peak_gpus: outlook
            .as_ref()
            .and_then(|it| it.demand.forecast.bands.iter().map(|band| band.p95).reduce(f64::max)),
        expected: service.expected.iter().copied().filter(|demand| now < demand.until).collect(),
        short_for: Span::from_secs(delivery.short_for.as_millis() / 1000),
        lent_gpu_hours: delivery.lent_gpu_hours,
        rollout: rollouts::view(state, service, now),
        error: outlook.and_then(|outlook| outlook.error).or_else(|| failure(state, service)),
        endpoints,
    }
}

/// How a replica last died, unless it or a later one has become ready since.
fn failure(state: &State, service: &Service) -> Option<String> {
    let recent = state.jobs().values().rev().take(RECENT_JOBS).filter(|job| job.service() == Some(&service.spec.name));
    let replicas = recent.filter(|job| job.state != JobState::Cancelled);
    let unready = replicas.take_while(|job| !job.current().is_some_and(|attempt| attempt.ready));
    let mut attempts = unready.flat_map(|job| job.attempts.iter().rev());
    let died = attempts.find(|attempt| matches!(attempt.cause(), Some(StopCause::RankFailed { .. })))?;
    Some(format!("job {}: {}", died.id.job, died.stop_reason()?))
}

pub(crate) async fn delete(caller: Caller, Path(Named { name }): Path<Named<ServiceName>>) -> Answer<api::Done> {
    caller.order(Command::Delete(Target::Service(name))).await
}

pub(crate) async fn demand(
    Caller { leader, .. }: Caller,
    Path(Named { name }): Path<Named<ServiceName>>,
) -> Answer<api::DemandHistory> {
    let state = leader.leadership.read().await?;
    let Service { spec, history, .. } = &**state.service(&name)?;
    let history = history.iter().map(|(&time, &gpus)| api::Sample { time, gpus }).collect();
    Ok(Json(api::DemandHistory { now: leader.leadership.now(), day: spec.day, step: spec.history_step(), history }))
}

pub(crate) async fn forecast(caller: Caller, Path(Named { name }): Path<Named<ServiceName>>) -> Answer<api::Forecast> {
    let leader = &caller.leader;
    let (service, now) = (leader.leadership.read().await?.service(&name)?.clone(), leader.leadership.now());
    let (day_ago, ahead) =
        (now - service.spec.day, leader.forecasts.borrow().get(&name).map(|outlook| outlook.demand.clone()));
    let actual = service.history.range(day_ago..).map(|(&time, &gpus)| api::Sample { time, gpus }).collect();
    let past = caller.compute(move |_| {
        let had_history = service.history.get_min().is_some_and(|&(first, _)| first <= day_ago);
        had_history.then(|| history_of(&service).forecast(day_ago))
    });
    let bands = |forecast: &Forecast| {
        let times = std::iter::successors(Some(forecast.start), |&time| Some(time + forecast.step));
        times.zip(&forecast.bands).map(|(time, band)| api::Band { time, p50: band.p50, p95: band.p95 }).collect()
    };
    let past = past.await?.as_ref().map_or(Vec::new(), bands);
    Ok(Json(api::Forecast { now, actual, past, ahead: ahead.map_or(Vec::new(), |demand| bands(&demand.forecast)) }))
}

pub(crate) async fn expect(
    caller: Caller,
    Path(Named { name: service }): Path<Named<ServiceName>>,
    Body(demand): Body<ExpectedDemand>,
) -> Answer<api::Done> {
    caller.order(Command::Expect { service, demand }).await
}

/// Any user may: it asks for one replica at most, as a request to the service would.
pub(crate) async fn wake(
    Caller { leader, .. }: Caller,
    Path(Named { name }): Path<Named<ServiceName>>,
) -> Answer<api::Done> {
    leader.leadership.state().service(&name)?;
    leader.forecasters.of(&name).send(ToForecaster::Woken(leader.leadership.now()));
    Ok(Json(api::Done {}))
}

pub(crate) async fn push_demand(
    caller: Caller,
    Path(Named { name }): Path<Named<ServiceName>>,
    Body(new): Body<api::NewDemand>,
) -> Answer<api::Done> {
    let (leader, now) = (&caller.leader, caller.leader.leadership.now());
    let state = leader.leadership.state();
    let present: Vec<(Timestamp, f32)> = new.gpus.map(|gpus| (now, gpus)).into_iter().collect();
    state.check_demand(&caller.author, &name, &present)?;
    if !new.history.is_empty() {
        let samples = new.history.iter().map(|sample| (sample.time, sample.gpus)).collect();
        caller.propose(Command::RecordDemand { service: name.clone(), samples }).await?;
    }
    if let Some(gpus) = new.gpus {
        leader.forecasters.of(&name).send(ToForecaster::Pushed(now, gpus.into()));
        leader.leadership.remember_demand(state.service(&name)?, gpus).await?;
    }
    Ok(Json(api::Done {}))
}
