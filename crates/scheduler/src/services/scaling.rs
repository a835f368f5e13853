//! How many replicas each service needs, now and at most, and which to add and remove.

use std::cmp::Reverse;

use slotwise_forecast::demand::{Forecast, Knowledge};
use slotwise_model::{AttemptId, JobId, ServiceSpec, Span, Timestamp};
use slotwise_state::{Decision, Presence, Service};

use crate::{
    cluster::{
        draft::Draft,
        host::{Occupant, Phase, Replica},
    },
    order::{preemption::PreemptionRight, terms::Terms},
    placement::request::Request,
    services::{headroom::Headroom, need::Need},
};

/// A rollout runs at most one in this many more replicas than are needed.
const SURGE_ONE_IN: u32 = 4;

/// Between the two, a service is left as it is.
struct Target {
    at_least: u32,
    at_most: u32,
}

/// One of a service's replicas that is not leaving.
#[derive(Clone, Copy)]
struct Member {
    host: usize,
    attempt: AttemptId,
    is_old: bool,
    /// Nothing is known of one on a silent node.
    is_heard: bool,
    is_serving: bool,
}

/// Scales the cluster's services, the one that loses most from a shortfall first.
pub fn scale(draft: &mut Draft) -> Vec<Need> {
    let inputs = draft.inputs;
    let mut services: Vec<_> = inputs
        .state
        .services()
        .values()
        .enumerate()
        .filter(|(_, service)| service.cluster == *inputs.cluster)
        .collect();
    let stake = |service: &Service| f64::from(service.spec.priority.get()) * service.spec.shortfall_penalty;
    services.sort_by(|(_, a), (_, b)| stake(b).total_cmp(&stake(a)));
    services.into_iter().map(|(index, service)| Scaler { draft, index, service, spec: &service.spec }.run()).collect()
}

struct Scaler<'d, 'a> {
    draft: &'d mut Draft<'a>,
    index: usize,
    service: &'a Service,
    spec: &'a ServiceSpec,
}

impl Scaler<'_, '_> {
    fn run(mut self) -> Need {
        let target = self.target();
        let members = self.members();
        self.remove(&target, members.clone());
        self.add(&target, &members);
        Need { service: self.index, shape: self.spec.shape(), ceiling: self.ceiling(&target) }
    }

    fn replicas_for(&self, gpus: f64) -> u32 {
        let replicas = gpus * (1.0 + self.spec.headroom.unwrap_or(0.0)) / f64::from(self.spec.gpus_per_replica);
        (replicas.ceil() as u32).clamp(self.spec.min_replicas, self.spec.max_replicas)
    }

    fn target(&mut self) -> Target {
        let (inputs, spec) = (self.draft.inputs, self.spec);
        if !inputs.strategy.preempts() || (inputs.strategy.is_rival() && !inputs.state.policy().preemption()) {
            return Target { at_least: spec.max_replicas, at_most: spec.max_replicas };
        }
        let demand = inputs.predicted.demand.get(&spec.name);
        let latest = demand.and_then(|demand| demand.latest);
        let last_known = latest.or_else(|| Some(self.service.history.get_max()?.1.into()));
        let level = self.replicas_for(last_known.unwrap_or(0.0));
        let mut target = Target { at_least: level, at_most: level };

        if let Some(forecast) = demand.map(|demand| &*demand.forecast).filter(|_| !inputs.strategy.is_rival()) {
            let lenders =
                self.draft.allocations().filter(|allocation| allocation.occupant.terms.protection < Span::FOREVER);
            let grace = lenders.map(|allocation| allocation.occupant.terms.grace).max().unwrap_or(Span::ZERO);
            // Replicas are kept for a little longer than any are sought, so that none is dropped only to be sought again.
            let (seek, keep) = (spec.warmup + grace.min(forecast.step), spec.warmup + forecast.step);
            target.at_least = level.max(self.due(forecast, seek));
            target.at_most = level.max(self.due(forecast, keep));
            for lead in [seek, keep] {
                let into_step = (inputs.now + lead).since(forecast.start).as_millis() % forecast.step.as_millis();
                self.draft.wake(inputs.now + (forecast.step - Span::from_millis(into_step)));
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
        let (spec, now) = (self.spec, self.draft.inputs.now);
        let per_window = spec.max_swaps.map_or(spec.max_replicas, |cap| cap / spec.gpus_per_replica);
        let horizon = forecast.start + spec.day;
        let windows = (0..spec.max_replicas.div_ceil(per_window)).map(|windows| {
            let until = now + lead + Span::from_millis(spec.swap_window.as_millis() * i64::from(windows));
            self.replicas_for(forecast.upper_between(now, until.min(horizon))).saturating_sub(windows * per_window)
        });
        windows.max().unwrap_or(0)
    }

    fn ceiling(&self, target: &Target) -> Vec<(Timestamp, u32)> {
        let (inputs, spec) = (self.draft.inputs, self.spec);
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
        ceiling
    }

    fn members(&self) -> Vec<Member> {
        let mut members = Vec::new();
        for (index, host) in self.draft.hosts.iter().enumerate() {
            let is_heard = host.node.presence == Presence::Up;
            for occupant in host.staying().map(|allocation| &allocation.occupant) {
                if let Some(Replica { ready, due_for_replacement: is_old, .. }) =
                    occupant.replica.filter(|replica| replica.service == self.index)
                {
                    members.push(Member {
                        host: index,
                        attempt: occupant.attempt,
                        is_old,
                        is_heard,
                        is_serving: ready && is_heard,
                    });
                }
            }
        }
        members
    }

    fn add(&mut self, target: &Target, members: &[Member]) {
        let (inputs, spec) = (self.draft.inputs, self.spec);
        let current = members.iter().filter(|member| !member.is_old).count() as u32;
        let old = members.iter().filter(|member| member.is_old && member.is_serving).count() as u32;
        let with_surge = target.at_least + target.at_least.div_ceil(SURGE_ONE_IN);
        let wanted = target.at_least.min(with_surge.saturating_sub(old).max(1)).saturating_sub(current);
        if wanted == 0 {
            return;
        }
        // The state counts the replicas that are leaving against the maximum, too.
        let counted =
            inputs.state.replicas_of(self.service).filter(|job| !inputs.state.is_due_for_replacement(job)).count()
                as u32;
        let allowed = (inputs.state.gains_left(self.service, inputs.now) / spec.gpus_per_replica)
            .min(spec.max_replicas.saturating_sub(counted));
        if allowed < wanted {
            self.wake_when_window_slides(&self.service.gains);
        }

        let (shape, anywhere) = (spec.shape(), Headroom::default());
        let allowance = anywhere.allowance(inputs.now, None);
        let terms = Terms::of_replica(self.draft.standings.row_of(spec.budget.as_ref()), spec.priority, spec.grace);
        let replica = Some(Replica { service: self.index, ready: false, due_for_replacement: false });
        // The state gives it an id.
        let attempt = AttemptId { job: JobId(0), number: 1 };
        let occupant = Occupant {
            attempt,
            terms,
            nodes: 1,
            gpus: shape.gpus,
            since: inputs.now,
            waited: Span::ZERO,
            saved_at: None,
            replica,
        };
        for left in (1..=wanted.min(allowed)).rev() {
            let request = Request {
                shape: &shape,
                right: PreemptionRight::Service,
                reservation: None,
                firm_until: None,
                is_free: false,
                lead: Span::ZERO,
                appetite: left * shape.gpus,
                clear_by: Timestamp::NEVER,
                now_within: Some(&allowance),
            };
            let Some(fit) = request.best(self.draft) else {
                let running = self.draft.allocations().filter(|allocation| allocation.phase == Phase::Running);
                let next = running
                    .map(|allocation| allocation.occupant.protected_until())
                    .filter(|&until| until > inputs.now)
                    .min();
                return self.draft.wake(next.unwrap_or(Timestamp::NEVER));
            };
            let (mut blocks, evict) = self.draft.occupy(&fit, &shape, occupant);
            self.draft.decisions.push(Decision::AddReplica {
                service: spec.name.clone(),
                block: blocks.remove(0),
                evict,
            });
        }
    }

    fn remove(&mut self, target: &Target, mut members: Vec<Member>) {
        let (inputs, size) = (self.draft.inputs, self.spec.gpus_per_replica);
        let mut releases_left = None;
        while let Some(index) = self.next_to_go(target, &members) {
            let releases_left =
                releases_left.get_or_insert_with(|| inputs.state.releases_left(self.service, inputs.now));
            if *releases_left < size {
                return self.wake_when_window_slides(&self.service.releases);
            }
            *releases_left -= size;
            let Member { attempt, host, .. } = members.swap_remove(index);
            self.draft.dismiss(attempt, host);
            self.draft.decisions.push(Decision::RemoveReplica { job: attempt.job });
        }
    }

    /// A replica that serves goes only while enough others do.
    fn next_to_go(&self, target: &Target, members: &[Member]) -> Option<usize> {
        let count = |picks: fn(&Member) -> bool| members.iter().filter(|member| picks(member)).count() as u32;
        let (current, serving) = (count(|member| !member.is_old), count(|member| member.is_serving));
        let may_go = |member: &Member| match member {
            Member { is_old: false, .. } => current > target.at_most,
            Member { is_serving: true, .. } => serving > target.at_least,
            Member { is_heard, .. } => *is_heard || serving >= target.at_least,
        };
        // Nodes that are shared with jobs empty first, and then the emptiest, so that what is lent comes in whole blocks.
        let preference = |member: &Member| {
            let host = &self.draft.hosts[member.host];
            let replicas = host.gpus_of(|occupant| occupant.replica.is_some());
            let jobs = host.gpus_of(|occupant| occupant.replica.is_none()).len();
            (
                member.is_serving,
                Reverse(member.is_old),
                replicas == host.usable.gpus,
                jobs,
                replicas.len(),
                member.host,
                Reverse(member.attempt),
            )
        };
        members
            .iter()
            .enumerate()
            .filter(|(_, member)| may_go(member))
            .min_by_key(|(_, member)| preference(member))
            .map(|(index, _)| index)
    }

    fn wake_when_window_slides(&mut self, swaps: &imbl::Vector<(Timestamp, u32)>) {
        swaps.iter().for_each(|&(at, _)| self.draft.wake(at + self.spec.swap_window));
    }
}
