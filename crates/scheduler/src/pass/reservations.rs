//! Promising the head of the line a place and a time, and keeping that promise.

use std::{cmp::Reverse, collections::BTreeMap};

use slotwise_model::{GpuSet, Span, Timestamp};
use slotwise_state::{Decision, Reservation};

use crate::{
    Strategy,
    cluster::reservation::DraftReservation,
    order::{
        groups::{GroupHead, QueueEntry},
        preemption::MARGIN,
        queue::Queue,
        terms::JobKind,
    },
    pass::start::Pass,
    placement::{fit::Fit, request::Request},
};

/// A fit, and when the services can spare it too.
struct Offer {
    fit: Fit,
    at: Timestamp,
}

impl Offer {
    /// A better offer has to be clear by then. A tie on time can be won only by a fit that is clear sooner, or surer.
    fn beaten_by(&self) -> Timestamp {
        let may_lose_tie = self.fit.clear_at() < self.at || self.at == Timestamp::NEVER;
        if may_lose_tie { self.at } else { self.at - Span::from_millis(1) }
    }
}

impl Pass<'_> {
    /// Starts each reserved job that can start, and brings the other reservations forward where it can.
    pub fn keep_reservations(&mut self) {
        let groups = self.groups;
        for (&job, reservation) in self.draft.inputs.state.reservations() {
            let Some((kind, _)) = groups.place(job) else { continue };
            let hosts = &self.draft.hosts;
            let blocks = reservation.blocks.iter().map(|block| {
                let host = hosts.position(&block.node).ok()?;
                Some((host, hosts[host].node.spec.allot(&kind.shape, block.gpus)))
            });
            // One that is in another cluster is for that cluster's planner to keep.
            if let Some(blocks) = blocks.collect() {
                let (at, incumbents) = (reservation.at, reservation.incumbents.clone());
                self.draft.reserve(DraftReservation { job, blocks, at, incumbents, is_free: kind.terms.is_free() });
            }
        }
        self.draft.reservations.sort_by_key(|reservation| (reservation.is_free, reservation.at));
        for job in self.draft.reservations.iter().map(|reservation| reservation.job).collect::<Vec<_>>() {
            let (kind, entry) = groups.place(job).expect("only jobs in the line were taken");
            if !self.try_start(kind, entry) {
                self.renew(kind, entry);
            }
        }
    }

    /// Makes a job that cannot start the head of the line. False if no amount of waiting here would let it start.
    pub fn reserve(&mut self, kind: &JobKind, entry: QueueEntry) -> bool {
        let inputs = self.draft.inputs;
        if inputs.state.reservations().contains_key(&entry.job) {
            return false;
        }
        let Some(offer) = self.offer(kind, self.request(kind, entry).best(&self.draft)) else {
            // If only earlier reservations are in its way, it is next after them.
            let unbound = Request { firm_until: None, ..self.request(kind, entry) };
            return !self.draft.reservations.is_empty() && self.offer(kind, unbound.best(&self.draft)).is_some();
        };
        // Whatever comes free will do for the smallest job, so it needs no promise, and order can still change.
        let shape = &kind.shape;
        let is_particular = shape.cpus.is_some() || shape.memory.is_some() || shape.whole || shape.choice.is_some();
        let is_smallest = shape.total_gpus() <= 1 && !is_particular;
        // Nor does one that the plan keeps its word to, and a scavenger's promise would bind funded jobs.
        let can_wait = is_smallest
            || self.put_off.get(&entry.job) == Some(&true)
            || (kind.terms.scavenges && !kind.terms.is_free());
        if inputs.strategy != Strategy::Fifo && (!can_wait || entry.overdue_at(shape.nodes) <= inputs.now) {
            self.accept(kind, entry, offer);
        } else {
            self.wake_for(&offer);
        }
        true
    }

    /// One debug job at a time has a reservation: a wide one would seldom find a whole block open by chance.
    pub fn reserve_for_debug(&mut self, kind: &JobKind, entry: QueueEntry) {
        let mut reserved = self.draft.reservations.iter().filter_map(|reservation| self.groups.place(reservation.job));
        if !reserved.any(|(kind, _)| kind.terms.debug) && self.capping_budget(entry.job).is_none() {
            self.reserve(kind, entry);
        }
    }

    /// A wide job would starve behind shorter ones, or in a budget whose small jobs use up its share. So the job that
    /// has waited longest gets a reservation if nobody has one, and so does each budget's most overdue job.
    pub fn reserve_for_passed_over(&mut self, queue: &Queue) {
        let (now, mut overdue, mut foremost) = (self.draft.inputs.now, BTreeMap::new(), BTreeMap::new());
        for GroupHead { kind, entry, .. } in queue.heads().filter(|head| !head.kind.terms.is_free()) {
            let (budget, overdue_at) = (kind.terms.budget, entry.overdue_at(kind.shape.nodes));
            if !kind.terms.scavenges {
                let rank = (Reverse(kind.terms.priority), entry);
                foremost.entry(budget).and_modify(|known| *known = (rank, kind).min(*known)).or_insert((rank, kind));
            }
            if overdue_at <= now && kind.shape.total_gpus() > 1 && !self.started.contains(&entry.job) {
                let first = overdue.entry(budget).or_insert((overdue_at, entry, kind));
                *first = (overdue_at, entry, kind).min(*first);
            }
        }
        let mut oldest = foremost.values().map(|&((_, entry), kind)| (entry, kind)).min();
        for reservation in self.draft.reservations.iter().filter(|reservation| !reservation.is_free) {
            overdue.remove(&self.groups.place(reservation.job).expect("it waits").0.terms.budget);
            oldest = None;
        }
        let oldest = oldest.filter(|(entry, kind)| kind.shape.total_gpus() > 1 && !self.started.contains(&entry.job));
        for (entry, kind) in overdue.into_values().map(|(_, entry, kind)| (entry, kind)).chain(oldest) {
            // A budget that has had more than most of the others waits for its turn.
            let lead = |other| self.draft.arrears.lead(&self.draft.standings, other, kind.terms.budget);
            let is_due = 2 * foremost.keys().filter(|&&other| lead(other) > MARGIN).count() < foremost.len().max(1);
            let is_served = self.started.contains(&entry.job) || self.draft.reservation_of(entry.job).is_some();
            if is_due && !is_served && !self.try_start(kind, entry) && self.capping_budget(entry.job).is_none() {
                self.reserve(kind, entry);
            }
        }
    }

    /// Keeps the blocks unless others are clear sooner, or a fault or a service has taken them.
    fn renew(&mut self, kind: &JobKind, entry: QueueEntry) {
        let request = self.request(kind, entry);
        let reservation = request.reservation.expect("it is being renewed");
        let kept =
            self.offer(kind, request.on(&self.draft, reservation.blocks.iter().map(|(host, held)| (*host, held.gpus))));
        let sooner = Request { clear_by: kept.as_ref().map_or(Timestamp::NEVER, Offer::beaten_by), ..request };
        let offers = kept.into_iter().chain(self.offer(kind, sooner.best(&self.draft)));
        let best = offers.min_by_key(|offer| (offer.at, offer.fit.clear_at(), offer.fit.endless()));
        match best.filter(|_| self.capping_budget(entry.job).is_none()) {
            Some(offer) => self.accept(kind, entry, offer),
            None => {
                self.draft.reservations.retain(|reservation| reservation.job != entry.job);
                self.draft.decisions.push(Decision::Unreserve { job: entry.job });
            }
        }
    }

    fn offer(&self, kind: &JobKind, fit: Option<Fit>) -> Option<Offer> {
        let fit = fit?;
        let at = if kind.terms.is_free() {
            fit.clear_at()
        } else {
            self.headroom.earliest(fit.blocks(), fit.clear_at(), kind.lent_for())?
        };
        Some(Offer { fit, at })
    }

    fn accept(&mut self, kind: &JobKind, entry: QueueEntry, offer: Offer) {
        let (job, hosts) = (entry.job, &self.draft.hosts);
        let allot = |(host, gpus): (usize, GpuSet)| (host, hosts[host].node.spec.allot(&kind.shape, gpus));
        let blocks = offer.fit.blocks().map(allot).collect();
        let old = self.draft.reservation_of(job);
        let incumbents = offer.fit.blocks().flat_map(|(host, _)| {
            let was_there = old.filter(|old| old.on(host).is_some()).map(|old| &old.incumbents);
            let attempts = hosts[host].staying().map(|allocation| allocation.occupant.attempt);
            attempts.filter(move |attempt| was_there.is_none_or(|incumbents| incumbents.contains(attempt)))
        });
        let incumbents: Vec<_> = incumbents.collect();
        let reservation = DraftReservation {
            job,
            blocks,
            at: offer.at,
            incumbents: incumbents.clone(),
            is_free: kind.terms.is_free(),
        };
        if !reservation.is_free {
            self.headroom.take(offer.fit.blocks(), offer.at, kind.lent_for());
        }
        self.wake_for(&offer);

        // One that is due stays as it is, rather than follow the clock through the log.
        let is_due = self.is_due(offer.at);
        let stands = |old: &DraftReservation| {
            old.blocks == reservation.blocks && (old.at == reservation.at || (is_due && old.at < reservation.at))
        };
        if self.draft.reservation_of(job).is_some_and(stands) {
            return;
        }
        self.draft.reserve(reservation);
        let blocks = offer.fit.blocks().map(|(host, gpus)| self.draft.block(host, gpus)).collect();
        self.draft
            .decisions
            .push(Decision::Reserve { job, reservation: Reservation { blocks, at: offer.at, incumbents } });
    }

    /// Whether all that is left to wait for is word of an exit, which changes the state.
    fn is_due(&self, at: Timestamp) -> bool {
        at <= self.draft.inputs.now + Span::from_millis(1)
    }

    fn wake_for(&mut self, offer: &Offer) {
        if !self.is_due(offer.at) {
            self.draft.wake(offer.at);
        }
    }
}
