//! How many replicas a service needs now, and the most that it may come to need.

use slotwise_forecast::demand::{Forecast, Knowledge};
use slotwise_model::{ServiceSpec, Span, Timestamp};
use slotwise_state::Service;

use crate::{cluster::draft::Draft, inputs::Inputs};

/// A service that may have no replica keeps none for a forecast of less than this part of one.
const NEGLIGIBLE_LOAD: f64 = 0.05;

/// Between the two, a service is left as it is.
pub struct Target {
    pub at_least: u32,
    pub at_most: u32,
}

#[derive(Clone, Copy)]
pub struct Sizing<'a> {
    inputs: Inputs<'a>,
    service: &'a Service,
    spec: &'a ServiceSpec,
    replica_gpus: u32,
}

impl<'a> Sizing<'a> {
    pub fn new(inputs: Inputs<'a>, service: &'a Service) -> Self {
        Self { inputs, service, spec: &service.spec, replica_gpus: service.in_use().1.replica_gpus() }
    }

    fn replicas_for(&self, gpus: f64) -> u32 {
        let replicas = gpus * (1.0 + self.spec.headroom.unwrap_or(0.0)) / f64::from(self.replica_gpus);
        (replicas.ceil() as u32).clamp(self.spec.min_replicas, self.spec.max_replicas)
    }

    pub fn target(self, draft: &mut Draft) -> Target {
        let Self { inputs, spec, .. } = self;
        if !inputs.strategy.preempts() || (inputs.strategy.is_rival() && !inputs.state.policy().preemption()) {
            return Target { at_least: spec.max_replicas, at_most: spec.max_replicas };
        }
        let demand = inputs.predicted.demand.get(&spec.name);
        let latest = demand.and_then(|demand| demand.latest);
        let last_known = latest.or_else(|| Some(self.service.history.get_max()?.1.into()));
        // Only a replica can show that a service works, and tell of its first demand.
        let is_untried = spec.scrape.is_some() && last_known.is_none();
        let level = self.replicas_for(last_known.unwrap_or(0.0)).max(is_untried.into());
        let mut target = Target { at_least: level, at_most: level };

        if let Some(forecast) = demand.map(|demand| &*demand.forecast).filter(|_| !inputs.strategy.is_rival()) {
            let lenders = draft.allocations().filter(|allocation| allocation.occupant.terms.protection < Span::FOREVER);
            let grace = lenders.map(|allocation| allocation.occupant.terms.grace).max().unwrap_or(Span::ZERO);
            // Replicas are kept for a little longer than any are sought, so that none is dropped only to be sought again.
            let (seek, keep) = (spec.warmup + grace.min(forecast.step), spec.warmup + forecast.step);
            target.at_least = level.max(self.due(forecast, seek));
            target.at_most = level.max(self.due(forecast, keep));
            for demand in &self.service.expected {
                draft.wake(demand.from - seek);
                draft.wake(demand.until);
            }
            for lead in [seek, keep] {
                let into_step = (inputs.now + lead).since(forecast.start).as_millis() % forecast.step.as_millis();
                draft.wake(inputs.now + (forecast.step - Span::from_millis(into_step)));
            }
        }
        let is_blind = latest.is_none() || demand.is_some_and(|demand| demand.forecast.knowledge == Knowledge::Stale);
        if is_blind && last_known.is_some() {
            target.at_most = spec.max_replicas;
        }
        target
    }

    /// The replicas for the upper bound up to `lead` from now, and for any later rise that outruns the swap cap.
    fn due(&self, forecast: &Forecast, lead: Span) -> u32 {
        let (spec, now) = (self.spec, self.inputs.now);
        let per_window = spec.max_swaps.map_or(spec.max_replicas, |cap| (cap / self.replica_gpus).max(1));
        let horizon = forecast.start + spec.day;
        let windows = (0..spec.max_replicas.div_ceil(per_window)).map(|windows| {
            let until = now + lead + Span::from_millis(spec.swap_window.as_millis() * i64::from(windows));
            let is_idle = spec.min_replicas == 0
                && forecast.at(now).p50.max(forecast.at(until).p50) < NEGLIGIBLE_LOAD * f64::from(self.replica_gpus);
            let bound = if is_idle { 0.0 } else { forecast.upper_between(now, until.min(horizon)) };
            self.replicas_for(bound.max(self.service.expected_between(now, until))).saturating_sub(windows * per_window)
        });
        windows.max().unwrap_or(0)
    }

    pub fn ceiling(self, target: &Target) -> Vec<(Timestamp, u32)> {
        let Self { inputs, spec, .. } = self;
        let demand = inputs
            .predicted
            .demand
            .get(&spec.name)
            .filter(|demand| demand.latest.is_some() && demand.forecast.knowledge.may_lend());
        let Some(forecast) = demand.map(|demand| &demand.forecast).filter(|_| !inputs.strategy.is_rival()) else {
            return vec![(inputs.now, spec.max_replicas)];
        };
        let bounds = forecast.bands.iter().map(|band| band.p95).chain([forecast.weekly_peak]);
        let (mut ceiling, mut before) = (vec![(inputs.now, target.at_least)], 0);
        for (step, bound) in (0..).zip(bounds) {
            let (at, replicas) =
                (forecast.start + Span::from_millis(step * forecast.step.as_millis()), self.replicas_for(bound));
            let from = if replicas > before { at - spec.warmup } else { at };
            let last = ceiling.last_mut().expect("it starts with one");
            if from > last.0 {
                ceiling.push((from, replicas));
            } else {
                last.1 = last.1.max(replicas);
            }
            before = replicas;
        }
        for demand in &self.service.expected {
            raise(&mut ceiling, demand.from - spec.warmup, demand.until, self.replicas_for(demand.gpus.into()));
        }
        ceiling
    }
}

/// Raises a ceiling to `replicas` from `from` until `until`.
fn raise(ceiling: &mut Vec<(Timestamp, u32)>, from: Timestamp, until: Timestamp, replicas: u32) {
    for at in [from, until] {
        let index = ceiling.partition_point(|&(step, _)| step <= at);
        if index > 0 && ceiling[index - 1].0 < at {
            ceiling.insert(index, (at, ceiling[index - 1].1));
        }
    }
    ceiling.iter_mut().filter(|(at, _)| (from..until).contains(at)).for_each(|(_, most)| *most = replicas.max(*most));
}
