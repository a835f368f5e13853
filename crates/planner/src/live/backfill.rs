//! Starting whatever can start behind the head of the line, without delaying a reservation.

use std::collections::BTreeMap;

use slotwise_model::{Shape, Span};

use super::{
    Strategy,
    layout::LastLayout,
    line::{Ask, Front, Ticket},
    openings::{Chance, Openings},
    pass::Pass,
    placement::Request,
    queue::Queue,
    yielding::Right,
};

/// Standings drift as time passes. They are looked at again after this part of the youngest preemptible job's age.
const DRIFT_ONE_IN: i64 = 4;
const DRIFT_CHECKS: (Span, Span) = (Span::from_millis(50), Span::from_mins(10));

/// The lanes that might start now.
struct Hopeful<'a> {
    queue: Queue<'a>,
    /// Those with a [`Chance::Common`].
    common: Vec<usize>,
    /// Whether a funded job is past its protection. Any start may then change who gives way to whom.
    is_contested: bool,
    /// Once needed: of each size of job, the one that is protected for longest.
    neediest: Option<Vec<&'a Ask>>,
}

impl<'a> Pass<'a> {
    pub fn backfill(&mut self, everyone: &Queue<'a>, last_layout: &mut LastLayout) {
        let mut hopeful = self.hopeful(everyone);
        if last_layout.is_stale(self.draft.scene.now) && self.has_choice(&hopeful.queue) {
            self.start_by_layout(everyone.fronts(), last_layout);
        }
        // Since the last start: whether the services leave a kind of job no block at all, whoever gives way to it.
        let mut barred = BTreeMap::new();
        while let Some((lane, Front { ask, ticket, .. })) = self.first(&mut hopeful.queue) {
            let is_reserved = self.draft.promise_to(ticket.job).is_some();
            let kind = (&ask.shape, ask.terms.firm(), ask.terms.grace);
            let may_fit = !is_reserved && barred.get(&kind) != Some(&true);
            if self.started.contains(&ticket.job) || (may_fit && self.try_start(ask, ticket)) {
                barred.clear();
                hopeful.queue.advance(lane);
                if !self.has_idle_for_each(&mut hopeful) {
                    hopeful = self.hopeful(&hopeful.queue);
                }
                continue;
            }
            hopeful.queue.remove(lane);
            if may_fit && !self.needs.is_empty() && !ask.terms.is_free() {
                barred.entry(kind).or_insert_with(|| self.is_barred(ask, ticket));
            }
            if !is_reserved && !hopeful.common.is_empty() && self.capping_budget(ticket.job).is_none() {
                hopeful.rule_out(ask);
            }
        }
    }

    /// Drops the jobs that clearly cannot start now, and asks to be woken when time alone could change that.
    fn hopeful(&mut self, queue: &Queue<'a>) -> Hopeful<'a> {
        let (mut openings, mut common) = (Openings::of(&self.draft), Vec::new());
        let kept = queue.fronts().filter_map(|front @ Front { ask, ticket, .. }| {
            let chance = self.chance(&mut openings, ask, ticket);
            let has_room = || openings.loose_gpus() >= self.slack_wanted(ask) && self.services_might_spare(ask);
            (chance != Chance::None && has_room()).then_some((front, chance))
        });
        let fronts = kept.enumerate().map(|(lane, (front, chance))| {
            common.extend((chance == Chance::Common).then_some(lane));
            front
        });
        let queue = Queue::new(self.draft.scene, fronts);
        self.watch(&openings);
        Hopeful { queue, common, is_contested: openings.youngest_exposed.is_some(), neediest: None }
    }

    /// Asks to be woken when a job that `openings` was asked about could preempt more.
    pub fn watch(&mut self, openings: &Openings) {
        let now = self.draft.scene.now;
        self.draft.wake(openings.widen_at);
        if let Some(since) = openings.youngest_exposed.filter(|_| !self.draft.scene.state.budgets().is_empty()) {
            let drift = Span::from_millis(now.since(since).as_millis() / DRIFT_ONE_IN);
            self.draft.wake(now + drift.clamp(DRIFT_CHECKS.0, DRIFT_CHECKS.1));
        }
    }

    /// Whether idle GPUs alone keep every lane hopeful, so that a start need not be followed by a test of them all.
    fn has_idle_for_each(&self, hopeful: &mut Hopeful<'a>) -> bool {
        let Some(vacancies) = self.draft.vacancies.as_ref().filter(|_| !hopeful.is_contested) else { return false };
        hopeful.neediest().iter().all(|ask| {
            vacancies.idle_gpus() >= ask.shape.total_gpus().max(self.slack_wanted(ask))
                && vacancies.largest_block() >= ask.shape.gpus
                && self.services_might_spare(ask)
        })
    }

    /// Whether not even a service's right to preempt would find it a block that it may be protected on.
    fn is_barred(&self, ask: &Ask, ticket: Ticket) -> bool {
        let allowance = self.room.allowance(self.draft.scene.now, self.lent_until(ask));
        let (shape, now_within) = (&Shape { nodes: 1, ..ask.shape.clone() }, Some(&allowance));
        Request { shape, right: Right::Service, now_within, ..self.request(ask, ticket) }.best(&self.draft).is_none()
    }

    fn services_might_spare(&self, ask: &Ask) -> bool {
        self.room.allowance(self.draft.scene.now, self.lent_until(ask)).might_cover(ask.shape.total_gpus())
    }

    /// Whether several kinds of funded job compete for idle GPUs.
    fn has_choice(&self, hopeful: &Queue) -> bool {
        let idle: u32 = self.draft.sites.iter().map(|site| site.idle.len()).sum();
        let competes = |front: &Front| !front.ask.terms.is_free() && (1..=idle).contains(&front.ask.shape.total_gpus());
        self.draft.scene.strategy == Strategy::Horizon && idle > 1 && hopeful.fronts().filter(competes).count() > 1
    }
}

impl<'a> Hopeful<'a> {
    /// What failed for want of room will fail for every job that needs the same for longer, with no more right.
    fn rule_out(&mut self, failed: &Ask) {
        let is_alike = |Front { ask, .. }| {
            let (ours, theirs) = (failed.terms, ask.terms);
            ask.shape == failed.shape
                && theirs.is_free() == ours.is_free()
                && theirs.firm() >= ours.firm()
                && theirs.grace >= ours.grace
        };
        self.common.retain(|&lane| {
            let goes = self.queue.get(lane).is_none_or(is_alike);
            if goes {
                self.queue.remove(lane);
            }
            !goes
        });
        self.neediest = None;
    }

    fn neediest(&mut self) -> &[&'a Ask] {
        self.neediest.get_or_insert_with(|| {
            let mut by_size = BTreeMap::new();
            for Front { ask, .. } in self.queue.fronts() {
                let size = (ask.shape.nodes, ask.shape.gpus, ask.terms.is_free(), ask.terms.requeued);
                let known = by_size.entry(size).or_insert(ask);
                *known = std::cmp::max_by_key(*known, ask, |ask| ask.lent_for());
            }
            by_size.into_values().collect()
        })
    }
}
