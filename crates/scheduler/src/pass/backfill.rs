//! Starting whatever can start behind the head of the line, without delaying a reservation.

use std::collections::BTreeMap;

use slotwise_model::{Shape, Span};

use crate::{
    order::{
        groups::{GroupHead, QueueEntry},
        preemption::PreemptionRight,
        queue::Queue,
        terms::JobKind,
    },
    pass::start::Pass,
    placement::{
        openings::{Chance, Openings},
        request::Request,
    },
};

/// Standings drift as time passes. They are looked at again after this part of the youngest preemptible job's age.
const DRIFT_ONE_IN: i64 = 4;
const DRIFT_CHECKS: (Span, Span) = (Span::from_millis(50), Span::from_mins(10));

/// The groups that might start now.
struct Candidate<'a> {
    queue: Queue<'a>,
    /// Those with a [`Chance::Common`].
    common: Vec<usize>,
    /// Whether a funded job is past its protection. Any start may then change who gives way to whom.
    is_contested: bool,
    /// Once needed: of each size of job, the one that is protected for longest.
    neediest: Option<Vec<&'a JobKind>>,
}

impl<'a> Pass<'a> {
    pub fn backfill(&mut self, everyone: &Queue<'a>) {
        let mut candidate = self.candidate(everyone);
        // Since the last start: whether the services leave a kind of job no block at all, whoever gives way to it.
        let mut barred = BTreeMap::new();
        while let Some((group, GroupHead { kind, entry, .. })) = self.first(&mut candidate.queue) {
            let is_reserved = self.draft.reservation_of(entry.job).is_some();
            let demand = (&kind.shape, kind.terms.firm(), kind.terms.grace);
            let may_fit = !is_reserved && barred.get(&demand) != Some(&true);
            if self.started.contains(&entry.job) || (may_fit && self.try_start(kind, entry)) {
                barred.clear();
                candidate.queue.advance(group);
                if !self.has_idle_for_each(&mut candidate) {
                    candidate = self.candidate(&candidate.queue);
                }
                continue;
            }
            candidate.queue.remove(group);
            if may_fit && !self.needs.is_empty() && !kind.terms.is_free() {
                barred.entry(demand).or_insert_with(|| self.is_barred(kind, entry));
            }
            let lacks_room = !is_reserved && !self.put_off.contains_key(&entry.job);
            if lacks_room && !candidate.common.is_empty() && self.capping_budget(entry.job).is_none() {
                candidate.rule_out(kind);
            }
        }
    }

    /// Drops the jobs that clearly cannot start now, and asks to be woken when time alone could change that.
    fn candidate(&mut self, queue: &Queue<'a>) -> Candidate<'a> {
        let (mut openings, mut common) = (Openings::of(&self.draft), Vec::new());
        let kept = queue.heads().filter_map(|head @ GroupHead { kind, entry, .. }| {
            let chance = self.chance(&mut openings, kind, entry);
            let has_room =
                || self.draft.hosts.summary().loose_gpus >= self.slack_wanted(kind) && self.services_might_spare(kind);
            (chance != Chance::None && has_room()).then_some((head, chance))
        });
        let heads = kept.enumerate().map(|(group, (head, chance))| {
            common.extend((chance == Chance::Common).then_some(group));
            head
        });
        let queue = Queue::new(self.draft.inputs, heads);
        self.watch(&openings);
        Candidate { queue, common, is_contested: openings.youngest_exposed.is_some(), neediest: None }
    }

    /// Asks to be woken when a job that `openings` was asked about could preempt more.
    pub fn watch(&mut self, openings: &Openings) {
        let now = self.draft.inputs.now;
        self.draft.wake(openings.widen_at);
        if let Some(since) = openings.youngest_exposed.filter(|_| !self.draft.inputs.state.budgets().is_empty()) {
            let drift = Span::from_millis(now.since(since).as_millis() / DRIFT_ONE_IN);
            self.draft.wake(now + drift.clamp(DRIFT_CHECKS.0, DRIFT_CHECKS.1));
        }
    }

    /// Whether idle GPUs alone keep every group hopeful, so that a start need not be followed by a test of them all.
    fn has_idle_for_each(&self, candidate: &mut Candidate<'a>) -> bool {
        let Some(idle_index) = self.draft.idle_index.as_ref().filter(|_| !candidate.is_contested) else { return false };
        candidate.neediest().iter().all(|kind| {
            self.draft.hosts.summary().idle_gpus >= kind.shape.total_gpus().max(self.slack_wanted(kind))
                && idle_index.largest_block() >= kind.shape.gpus
                && self.services_might_spare(kind)
        })
    }

    /// Whether not even a service's right to preempt would find it a block that it may be protected on.
    fn is_barred(&self, kind: &JobKind, entry: QueueEntry) -> bool {
        let allowance = self.headroom.allowance(self.draft.inputs.now, self.lent_until(kind));
        let (shape, now_within) = (&Shape { nodes: 1, ..Shape::clone(&kind.shape) }, Some(&allowance));
        Request { shape, right: PreemptionRight::Service, now_within, ..self.request(kind, entry) }
            .best(&self.draft)
            .is_none()
    }

    pub fn services_might_spare(&self, kind: &JobKind) -> bool {
        self.headroom.allowance(self.draft.inputs.now, self.lent_until(kind)).might_cover(kind.shape.total_gpus())
    }
}

impl<'a> Candidate<'a> {
    /// What failed for want of room will fail for every job that needs the same for longer, with no more right.
    fn rule_out(&mut self, failed: &JobKind) {
        let is_alike = |GroupHead { kind, .. }| {
            let (ours, theirs) = (failed.terms, kind.terms);
            theirs.is_free() == ours.is_free()
                && theirs.firm() >= ours.firm()
                && theirs.firm_against_jobs() >= ours.firm_against_jobs()
                && theirs.grace >= ours.grace
                && kind.shape == failed.shape
        };
        self.common.retain(|&group| {
            let goes = self.queue.get(group).is_none_or(is_alike);
            if goes {
                self.queue.remove(group);
            }
            !goes
        });
        self.neediest = None;
    }

    fn neediest(&mut self) -> &[&'a JobKind] {
        self.neediest.get_or_insert_with(|| {
            let mut by_size = BTreeMap::new();
            for GroupHead { kind, .. } in self.queue.heads() {
                let size = (kind.shape.nodes, kind.shape.gpus, kind.terms.is_free(), kind.terms.requeued);
                let known = by_size.entry(size).or_insert(kind);
                *known = std::cmp::max_by_key(*known, kind, |kind| kind.lent_for());
            }
            by_size.into_values().collect()
        })
    }
}
