//! A service's demand as its forecaster comes to know it: one sample at a time, and never ahead of the clock.

use std::{collections::VecDeque, sync::Arc};

use slotwise_forecast::demand::{Forecast, History};
use slotwise_model::{ServiceSpec, Span, Timestamp};
use slotwise_scheduler::Demand;

/// The tuned rival's autoscaler asks for this many times the peak of this last while.
const REACTIVE_HEADROOM: f64 = 1.25;
const REACTIVE_WINDOW: Span = Span::from_mins(30);

pub struct Signal<'a> {
    /// The samples of the window, for an autoscaler that only reacts.
    recent: Option<VecDeque<(Timestamp, f64)>>,
    /// The rows that are still to come.
    rows: &'a [(Timestamp, f64)],
    latest: Option<f64>,
    history: History,
    /// Demand holds from one row to the next, and is sampled at every step in between.
    next_step: Timestamp,
    forecast: Option<Arc<Forecast>>,
}

impl<'a> Signal<'a> {
    pub fn new(spec: &ServiceSpec, rows: &'a [(Timestamp, f64)], is_reactive: bool) -> Self {
        let step = spec.history_step();
        let steps_kept = ServiceSpec::history_kept(spec.day).as_millis() / step.as_millis();
        let next_step = Timestamp::EPOCH - Span::from_millis(steps_kept * step.as_millis());
        Self {
            recent: is_reactive.then(VecDeque::new),
            rows,
            latest: None,
            history: History::new(step, spec.day),
            next_step,
            forecast: None,
        }
    }

    pub fn next_sample(&self) -> Timestamp {
        self.rows.first().map_or(self.next_step, |&(at, _)| at.min(self.next_step))
    }

    /// Takes the samples up to `now`, and forecasts again if a step has begun.
    pub fn advance(&mut self, now: Timestamp) -> Demand {
        while let at = self.next_sample()
            && at <= now
        {
            if let Some((&(_, gpus), rest)) = self.rows.split_first().filter(|((row_at, _), _)| *row_at == at) {
                (self.latest, self.rows) = (Some(gpus), rest);
            }
            if at == self.next_step {
                (self.next_step, self.forecast) = (at + self.history.step(), None);
            }
            if let Some(gpus) = self.latest {
                self.history.record(at, gpus);
            }
        }
        let forecast = self.forecast.get_or_insert_with(|| Arc::new(self.history.forecast(now)));
        let Some(recent) = &mut self.recent else {
            return Demand { forecast: Arc::clone(forecast), latest: self.latest };
        };
        recent.extend(self.latest.map(|gpus| (now, gpus)));
        recent.retain(|&(at, _)| at + REACTIVE_WINDOW >= now);
        let latest = recent.iter().map(|&(_, gpus)| REACTIVE_HEADROOM * gpus).reduce(f64::max);
        Demand { forecast: Arc::clone(forecast), latest }
    }
}
