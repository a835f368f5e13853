//! The actor that follows one service's demand, and streams its curve to the planner.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use imbl::OrdMap;
use slotwise_actors::{Actor, Failure, Mailboxes, Message, NextTurn};
use slotwise_forecast::demand::{Forecast, History};
use slotwise_model::{AttemptId, ClusterName, ServiceName, Span, Timestamp};
use slotwise_protocol::Load;
use slotwise_scheduler::Demand;
use slotwise_state::{Command, Delivery, Service};
use tokio::{sync::watch, task::spawn_blocking};

use crate::leader::{
    delivery::DeliveryMeter,
    demand::{Signals, serving},
    leadership::Leadership,
    planner::ToPlanner,
};

const INTERVAL_MIN: Span = Span::from_millis(50);
const INTERVAL_MAX: Span = Span::from_millis(250);

#[derive(Clone)]
pub(crate) enum ToForecaster {
    /// In GPUs, by the service's owner.
    Pushed(Timestamp, f64),
    Scraped(Timestamp, AttemptId, Load),
    /// A gateway holds a request for it.
    Woken(Timestamp),
}

impl Message for ToForecaster {
    type Topic = (u8, Option<AttemptId>);

    fn topic(&self) -> Self::Topic {
        match self {
            Self::Pushed(..) => (0, None),
            Self::Scraped(_, replica, _) => (1, Some(*replica)),
            Self::Woken(_) => (2, None),
        }
    }

    /// Another scrape follows within a second.
    fn is_replayed(&self) -> bool {
        matches!(self, Self::Pushed(..))
    }
}

pub(crate) type Forecasts = OrdMap<ServiceName, Outlook>;

/// What a forecaster knows of its service.
#[derive(Clone)]
pub(crate) struct Outlook {
    /// As the planner is told it: at its peak of the scale-down delay.
    pub demand: Demand,
    pub gpus_now: Option<f64>,
    /// Why one of its replicas could not be scraped.
    pub error: Option<String>,
    /// What is not in the state yet.
    pub delivery: Delivery,
}

#[derive(Clone)]
pub(crate) struct ForecasterHandles {
    pub leadership: Leadership,
    pub planners: Mailboxes<ClusterName, ToPlanner>,
    pub forecasts: watch::Sender<Forecasts>,
}

pub(crate) struct Forecaster {
    handles: ForecasterHandles,
    service: ServiceName,
    signals: Signals,
    meter: DeliveryMeter,
    made: Option<Made>,
    sent: Option<(ClusterName, Demand)>,
    next_look: Instant,
}

/// A forecast, and what it was made from.
struct Made {
    service: Arc<Service>,
    step: Timestamp,
    latest: Option<f64>,
    forecast: Arc<Forecast>,
}

impl Actor for Forecaster {
    type Message = ToForecaster;

    fn receive(&mut self, message: ToForecaster) {
        match message {
            ToForecaster::Pushed(at, gpus) => self.signals.push(at, gpus),
            ToForecaster::Woken(at) => self.signals.wake(at),
            ToForecaster::Scraped(at, replica, load) => self.signals.take_load(at, replica, load),
        }
    }

    async fn act(&mut self) -> NextTurn {
        if self.next_look <= Instant::now() {
            let interval = self.look().await?;
            self.next_look = Instant::now() + Duration::from(interval);
        }
        Ok(Some(self.next_look.saturating_duration_since(Instant::now())))
    }
}

impl Forecaster {
    pub fn new(handles: ForecasterHandles, service: ServiceName) -> Self {
        // The last leader may have seen a peak at any time in this step.
        let (mut signals, now) = (Signals::default(), handles.leadership.now());
        if let Some(&gpus) =
            handles.leadership.state().service(&service).ok().and_then(|it| it.history.get(&it.step_of(now)))
        {
            signals.recent_peak(gpus.into(), Span::ZERO, now);
        }
        Self {
            handles,
            service,
            signals,
            meter: DeliveryMeter::default(),
            made: None,
            sent: None,
            next_look: Instant::now(),
        }
    }

    /// Returns how long until the next look.
    async fn look(&mut self) -> Result<Span, Failure> {
        let (ForecasterHandles { leadership, planners, forecasts }, name) = (&self.handles, &self.service);
        let (state, now) = (leadership.state(), leadership.now());
        let Ok(service) = state.service(name) else { return Ok(INTERVAL_MAX) };
        let has_woken = service.is_proven || !service.history.is_empty();
        let is_asleep = service.spec.min_replicas == 0
            && has_woken
            && state
                .replicas_of(service)
                .all(|job| state.is_on_trial(job) || job.current().is_some_and(|attempt| attempt.stop.is_some()));
        let gpus_now = self.signals.demand(&service.spec, &serving(&state, service), is_asleep, now);
        let latest = gpus_now.map(|gpus| self.signals.recent_peak(gpus, service.spec.scale_down_delay(), now));
        if let Some((step, delivery)) = self.meter.look(&state, service, gpus_now, now) {
            let _ = leadership.propose(Command::RecordDelivery { service: name.clone(), step, delivery }).await;
        }
        if let Some(gpus) = gpus_now {
            // It fails only as the term ends.
            let _ = leadership.remember_demand(service, gpus as f32).await;
            metrics::gauge!("slotwise_service_demand_gpus", "service" => name.to_string()).set(gpus);
        }
        let remembered = leadership.state().service(name).unwrap_or(service).clone();
        let demand = Demand { forecast: forecast(remembered, latest, now, &mut self.made).await?, latest };
        let is_known = self.sent.replace((service.cluster.clone(), demand.clone())).is_some_and(|(cluster, sent)| {
            cluster == service.cluster && sent.latest == latest && Arc::ptr_eq(&sent.forecast, &demand.forecast)
        });
        if !is_known {
            planners.of(&service.cluster).send(ToPlanner::Curve(name.clone(), demand.clone()));
        }
        let outlook = Outlook { demand, gpus_now, error: self.signals.error.clone(), delivery: self.meter.so_far };
        forecasts.send_modify(|all| _ = all.insert(name.clone(), outlook));
        Ok(service.spec.history_step().clamp(INTERVAL_MIN, INTERVAL_MAX))
    }
}

/// Forecasts again only after a new sample, a new step or a new spec. The present step counts as `latest`, so that a
/// peak which has passed does not hold replicas until the step ends.
async fn forecast(
    service: Arc<Service>,
    latest: Option<f64>,
    now: Timestamp,
    made: &mut Option<Made>,
) -> Result<Arc<Forecast>, Failure> {
    let step = service.step_of(now);
    let same = |made: &&Made| {
        (made.step, made.latest) == (step, latest)
            && made.service.history.ptr_eq(&service.history)
            && made.service.spec == service.spec
    };
    if let Some(made) = made.as_ref().filter(same) {
        return Ok(made.forecast.clone());
    }
    let mut from = Service::clone(&service);
    from.history.extend(latest.map(|gpus| (step, gpus as f32)));
    let forecast = spawn_blocking(move || Arc::new(history_of(&from).forecast(now)));
    Ok(made.insert(Made { service, step, latest, forecast: forecast.await? }).forecast.clone())
}

pub(crate) fn history_of(service: &Service) -> History {
    let mut history = History::new(service.spec.history_step(), service.spec.day);
    service.history.iter().for_each(|(&at, &gpus)| history.record(at, gpus.into()));
    history
}
