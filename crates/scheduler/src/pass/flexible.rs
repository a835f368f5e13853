//! Giving a gang of flexible size the nodes that nobody else has a claim to.

use slotwise_model::{JobId, Shape, Span, Timestamp};
use slotwise_state::{Decision, Job, StopCause};

use crate::{
    cluster::host::{Occupant, Phase},
    order::{groups::QueueEntry, preemption::PreemptionRight, terms::JobKind},
    pass::start::Pass,
    placement::{fit::Fit, request::Request},
};

/// A restart is taken to cost this many times a job's grace: once to save, and once to load.
const RESTART_GRACES: i64 = 2;

impl Pass<'_> {
    /// The job at its largest on idle nodes, if that is more than the least, on which it is about to start.
    pub fn enlarged(&self, kind: &JobKind, entry: QueueEntry) -> Option<(JobKind, Fit)> {
        let (job, least) = (&self.draft.inputs.state.jobs()[&entry.job], kind.shape.nodes);
        let most = self.nodes_allowed(job, kind.terms.nodes_max, 0);
        let allowance = self.headroom.allowance(self.draft.inputs.now, self.lent_until(kind));
        let fit = |nodes| {
            let shape = &Shape { nodes, ..Shape::clone(&kind.shape) };
            let request = Request {
                shape,
                right: PreemptionRight::None,
                now_within: Some(&allowance),
                ..self.request(kind, entry)
            };
            allowance.might_cover(shape.total_gpus()).then(|| request.best(&self.draft))?
        };
        let (nodes, fit) = largest(least + 1, most, fit)?;
        Some((JobKind { shape: Shape { nodes, ..Shape::clone(&kind.shape) }.into(), ..kind.clone() }, fit))
    }

    /// After every waiting job has had its turn. One gang at a time, since two would count on the same nodes.
    pub fn grow_gang(&mut self) {
        if !self.draft.inputs.state.pauses().contains_key(self.draft.inputs.cluster) {
            let flexible = self.draft.allocations_where(|part| part.has_flexible_gang);
            let flexible = flexible.filter(|it| it.occupant.terms.nodes_max > it.occupant.nodes);
            let mut gangs: Vec<_> = flexible.map(|allocation| (allocation.phase, allocation.occupant)).collect();
            gangs.sort_by_key(|(_, gang)| gang.attempt);
            gangs.dedup_by_key(|(_, gang)| gang.attempt);
            let are_settled = gangs.iter().all(|(phase, _)| *phase == Phase::Running);
            let growing = gangs.into_iter().filter(|_| are_settled).find(|(_, gang)| self.should_grow(gang));
            self.draft.decisions.extend(growing.map(|(_, gang)| Decision::Grow { attempt: gang.attempt }));
        }
    }

    fn should_grow(&mut self, gang: &Occupant) -> bool {
        let inputs = self.draft.inputs;
        let (job, now) = (&inputs.state.jobs()[&gang.job()], inputs.now);
        let restart = Span::from_millis(RESTART_GRACES * gang.terms.grace.as_millis());
        let from = gang.protected_until().max(gang.since + restart.max(pause_after_vain_growth(job)));
        self.draft.wake(from);
        if now < from {
            return false;
        }
        let own = self.draft.hosts.select(|part| part.has_flexible_gang).flat_map(|(index, host)| {
            let allocations = host.allocations.iter().filter(|it| it.occupant.attempt == gang.attempt);
            allocations.map(move |allocation| (index, allocation.resources.gpus))
        });
        let own: Vec<_> = own.collect();
        let gpu_types = self.draft.hosts[own[0].0].node.spec.gpu_type.iter().cloned().collect();
        let mut choice = job.spec.shape.choice.as_deref().cloned().unwrap_or_default();
        choice.except.extend(own.iter().map(|&(host, _)| self.draft.hosts[host].node.name.clone()));
        let elsewhere = Shape { gpu_types, choice: Some(choice.into()), ..job.spec.shape.clone() };
        let kind = JobKind::of(job, elsewhere.into(), gang.terms, 0);

        let allowance = self.headroom.allowance(now, self.lent_until(&kind));
        let fit = |nodes| {
            let (shape, entry) =
                (&Shape { nodes, ..Shape::clone(&kind.shape) }, QueueEntry { since: Timestamp::NEVER, job: JobId(0) });
            let request = Request {
                shape,
                right: PreemptionRight::None,
                now_within: Some(&allowance),
                ..self.request(&kind, entry)
            };
            request
                .best(&self.draft)
                .filter(|fit| allowance.covers(&self.draft, fit.blocks().chain(own.iter().copied())))
        };
        let room = self.nodes_allowed(job, gang.terms.nodes_max, gang.nodes).saturating_sub(gang.nodes);
        let Some((more, _)) = largest(1, room, fit) else { return false };
        let left = (gang.since + inputs.run_time(job.id).min(gang.terms.time_limit)).since(now);
        left.as_secs_f64() * f64::from(more) / f64::from(gang.nodes + more) > restart.as_secs_f64()
    }

    /// By the caps on its user, if it holds `held` already.
    fn nodes_allowed(&self, job: &Job, most: u32, held: u32) -> u32 {
        let left = self
            .draft
            .inputs
            .state
            .gpus_left_under_caps(job, self.ahead_under_caps(job.id))
            .map(|(_, left)| left.max(0));
        let capped = left.min().and_then(|left| left.checked_div(job.spec.shape.gpus.into()));
        capped.map_or(most, |more| most.min(held.saturating_add(more as u32))).min(self.draft.hosts.len() as u32)
    }
}

/// If it was stopped to grow and others took the nodes meanwhile, it runs twice as long before it tries again.
fn pause_after_vain_growth(job: &Job) -> Span {
    let [.., before, current] = &job.attempts[..] else { return Span::ZERO };
    let ran = before.ended_at.unwrap_or(before.started_at).since(before.started_at);
    let was_in_vain = before.cause() == Some(&StopCause::Growing) && current.ranks.len() <= before.ranks.len();
    if was_in_vain { ran + ran } else { Span::ZERO }
}

/// By bisection: whatever has room for some nodes has it for fewer.
fn largest(mut least: u32, mut most: u32, fit: impl Fn(u32) -> Option<Fit>) -> Option<(u32, Fit)> {
    let mut best = None;
    while least <= most {
        let middle = least.midpoint(most);
        match fit(middle) {
            Some(found) => (best, least) = (Some((middle, found)), middle + 1),
            None => most = middle - 1,
        }
    }
    best
}
