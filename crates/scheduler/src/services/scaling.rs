//! Which replicas each service gains and loses, to meet its target.

use std::cmp::Reverse;

use slotwise_model::{AttemptId, JobId, ServiceSpec, Span, Timestamp};
use slotwise_state::{Decision, Presence, Service};

use crate::{
    cluster::{
        draft::Draft,
        host::{Occupant, Phase, Replica},
    },
    order::{preemption::PreemptionRight, terms::Terms},
    placement::request::Request,
    services::{
        headroom::Headroom,
        need::Need,
        target::{Sizing, Target},
    },
};

/// A rollout runs at most one in this many more replicas than are needed.
const SURGE_ONE_IN: u32 = 4;

/// One of a service's replicas that is not leaving.
#[derive(Clone, Copy)]
struct Member {
    host: usize,
    attempt: AttemptId,
    gpus: u32,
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
    services
        .into_iter()
        .map(|(index, service)| Scaler { draft, index, service, spec: &service.spec, gained: 0 }.run())
        .collect()
}

struct Scaler<'d, 'a> {
    draft: &'d mut Draft<'a>,
    index: usize,
    service: &'a Service,
    spec: &'a ServiceSpec,
    /// GPUs, in this pass.
    gained: u32,
}

impl Scaler<'_, '_> {
    fn run(mut self) -> Need {
        let sizing = Sizing::new(self.draft.inputs, self.service);
        let (target, members) = (sizing.target(self.draft), self.members());
        self.remove(&target, members.clone());
        self.grow(&target, &members);
        if self.service.is_trying() {
            self.add(1, true);
        }
        Need { service: self.index, shape: self.service.in_use().1.shape(), ceiling: sizing.ceiling(&target) }
    }

    /// One that is on trial is none, for as long as its trial lasts.
    fn members(&self) -> Vec<Member> {
        let (state, mut members) = (self.draft.inputs.state, Vec::new());
        for (index, host) in self.draft.hosts.select(|part| part.has_replica) {
            for occupant in host.staying().map(|allocation| &allocation.occupant) {
                let Some(mut replica) = occupant.replica.filter(|replica| replica.service == self.index) else {
                    continue;
                };
                let mut is_heard = host.node.presence == Presence::Up;
                // A host knows only of its own node, so a gang is counted at its first, and looked up.
                if occupant.nodes > 1 {
                    let job = &state.jobs()[&occupant.job()];
                    let nodes = state.blocks_of(job).map(|block| &state.nodes()[&block.node]);
                    let (nodes, is_ready) = (Vec::from_iter(nodes), job.current().is_some_and(|attempt| attempt.ready));
                    if nodes[0].name != host.node.name {
                        continue;
                    }
                    replica.due_for_replacement = state.is_due_for_replacement(job);
                    is_heard &= !is_ready || nodes.iter().all(|node| node.presence == Presence::Up);
                }
                let Replica { ready, due_for_replacement: is_old, is_on_trial, .. } = replica;
                let (attempt, gpus, is_serving) = (occupant.attempt, occupant.gpus, ready && is_heard && !is_on_trial);
                members.extend((is_old || !is_on_trial).then_some(Member {
                    host: index,
                    attempt,
                    gpus,
                    is_old,
                    is_heard,
                    is_serving,
                }));
            }
        }
        members
    }

    fn grow(&mut self, target: &Target, members: &[Member]) {
        let restarting = self.draft.inputs.state.replicas_about_to_restart(self.service);
        let current = restarting + members.iter().filter(|member| !member.is_old).count() as u32;
        let old = members.iter().filter(|member| member.is_old && member.is_serving).count() as u32;
        let with_surge = target.at_least + target.at_least.div_ceil(SURGE_ONE_IN);
        let wanted = target.at_least.min(with_surge.saturating_sub(old).max(1)).saturating_sub(current);
        if wanted > 0 {
            self.add(wanted, false);
        }
    }

    fn add(&mut self, wanted: u32, is_trial: bool) {
        let inputs = self.draft.inputs;
        let spec = if is_trial { self.spec } else { self.service.in_use().1 };
        let gains_left = inputs.state.gains_left(self.service, inputs.now).saturating_sub(self.gained);
        let allowed = (gains_left / spec.replica_gpus()).min(inputs.state.replicas_left(self.service, is_trial));
        if allowed < wanted {
            self.wake_when_window_slides(&self.service.gains);
        }

        let (shape, anywhere) = (spec.shape(), Headroom::default());
        let (allowance, gpus) = (anywhere.allowance(inputs.now, None), shape.total_gpus());
        let terms = Terms::of_replica(self.draft.standings.row_of(spec.budget.as_ref()), spec.priority, spec.grace);
        let replica =
            Some(Replica { service: self.index, ready: false, due_for_replacement: false, is_on_trial: is_trial });
        // The state gives it an id.
        let attempt = AttemptId { job: JobId(0), number: 1 };
        let occupant = Occupant {
            attempt,
            terms,
            nodes: shape.nodes,
            gpus,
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
                appetite: left * gpus,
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
            let (blocks, evict) = self.draft.occupy(&fit, &shape, occupant);
            self.gained += gpus;
            self.draft.decisions.push(Decision::AddReplica { service: spec.name.clone(), blocks, evict, is_trial });
        }
    }

    fn remove(&mut self, target: &Target, mut members: Vec<Member>) {
        let (inputs, mut releases_left) = (self.draft.inputs, None);
        while let Some(index) = self.next_to_go(target, &members) {
            let Member { attempt, host, gpus, .. } = members.swap_remove(index);
            let releases_left =
                releases_left.get_or_insert_with(|| inputs.state.releases_left(self.service, inputs.now));
            if *releases_left < gpus {
                return self.wake_when_window_slides(&self.service.releases);
            }
            *releases_left -= gpus;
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
        // The last replicas stay at the services' end of the cluster: a stray one would keep a wide job off its node.
        let farthest = members.iter().map(|member| member.host).max();
        let preference = |member: &Member| {
            let host = &self.draft.hosts[member.host];
            let replicas = host.gpus_of(|occupant| occupant.replica.is_some());
            let jobs = host.gpus_of(|occupant| occupant.replica.is_none()).len();
            (
                member.is_serving,
                Reverse(member.is_old),
                replicas == host.usable.gpus,
                Some(member.host) == farthest,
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
