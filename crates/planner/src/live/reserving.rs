//! Promising the head of the line a place and a time, and keeping that promise.

use std::collections::{BTreeMap, BTreeSet};

use slotwise_model::{GpuSet, Span, Timestamp};
use slotwise_state::{Decision, Reservation};

use super::{
    Strategy,
    draft::Promise,
    line::{Ask, Front, Ticket},
    pass::Pass,
    placement::{Fit, Request},
};

/// Busy budgets stay closer than this to each other in their use for their share.
const WELL_AHEAD_FACTOR: f64 = 1.25;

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
        let line = self.line;
        for (&job, reservation) in self.draft.scene.state.reservations() {
            let Some((ask, _)) = line.place(job) else { continue };
            let sites = &self.draft.sites;
            let blocks = reservation.blocks.iter().map(|block| {
                let site = sites.binary_search_by(|site| site.node.name.cmp(&block.node)).ok()?;
                Some((site, sites[site].node.spec.allot(&ask.shape, block.gpus)))
            });
            // One that is in another cluster is for that cluster's planner to keep.
            if let Some(blocks) = blocks.collect() {
                let (at, incumbents) = (reservation.at, reservation.incumbents.clone());
                self.draft.promise(Promise { job, blocks, at, incumbents, is_free: ask.terms.is_free() });
            }
        }
        self.draft.promises.sort_by_key(|promise| (promise.is_free, promise.at));
        for job in self.draft.promises.iter().map(|promise| promise.job).collect::<Vec<_>>() {
            let (ask, ticket) = line.place(job).expect("only jobs in the line were taken");
            if !self.try_start(ask, ticket) {
                self.renew(ask, ticket);
            }
        }
    }

    /// Makes a job that cannot start the head of the line. False if no amount of waiting here would let it start.
    pub fn reserve(&mut self, ask: &Ask, ticket: Ticket) -> bool {
        let scene = self.draft.scene;
        if scene.state.reservations().contains_key(&ticket.job) {
            return false;
        }
        let Some(offer) = self.offer(ask, self.request(ask, ticket).best(&self.draft)) else {
            // If only earlier reservations are in its way, it is next after them.
            let unbound = Request { firm_until: None, ..self.request(ask, ticket) };
            return !self.draft.promises.is_empty() && self.offer(ask, unbound.best(&self.draft)).is_some();
        };
        // Whatever comes free will do for the smallest job, so it needs no promise, and order can still change.
        let is_smallest = ask.shape.total_gpus() <= 1 && ask.shape.cpus.is_none() && ask.shape.memory.is_none();
        if scene.strategy != Strategy::Fifo && (!is_smallest || ticket.overdue_at(1) <= scene.now) {
            self.promise(ask, ticket, offer);
        } else {
            self.wake_for(&offer);
        }
        true
    }

    /// One debug job at a time has a reservation: a wide one would seldom find a whole block open by chance.
    pub fn reserve_for_debug(&mut self, ask: &Ask, ticket: Ticket) {
        let mut reserved = self.draft.promises.iter().filter_map(|promise| self.line.place(promise.job));
        if !reserved.any(|(ask, _)| ask.terms.debug) && self.capping_budget(ticket.job).is_none() {
            self.reserve(ask, ticket);
        }
    }

    /// Gives each budget's most overdue job a reservation, unless the budget has one or is well ahead of most others.
    /// A budget whose small jobs use up its share never reaches the head of the line, and its large ones would starve.
    pub fn reserve_for_overdue<'f>(&mut self, fronts: impl Iterator<Item = Front<'f>>) {
        let (now, mut oldest, mut budgets) = (self.draft.scene.now, BTreeMap::new(), BTreeSet::new());
        for Front { ask, ticket, .. } in fronts.filter(|front| !front.ask.terms.is_free()) {
            budgets.insert(ask.terms.budget);
            let overdue_at = ticket.overdue_at(ask.shape.nodes);
            if overdue_at <= now && ask.shape.total_gpus() > 1 && !self.started.contains(&ticket.job) {
                let entry = oldest.entry(ask.terms.budget).or_insert((overdue_at, ticket, ask));
                *entry = (overdue_at, ticket, ask).min(*entry);
            }
        }
        for (ask, _) in self.draft.promises.iter().filter_map(|promise| self.line.place(promise.job)) {
            oldest.remove(&ask.terms.budget);
        }
        if oldest.is_empty() {
            return;
        }
        let (ranks, mut budgets) = (self.draft.standings.ranks(), Vec::from_iter(budgets));
        budgets.sort_by_key(|&budget| ranks[budget]);
        let median = budgets[(budgets.len() - 1) / 2];
        for (budget, (_, ticket, ask)) in oldest {
            let is_due = !self.draft.standings.leads(budget, median, WELL_AHEAD_FACTOR);
            if is_due && !self.try_start(ask, ticket) && self.capping_budget(ticket.job).is_none() {
                self.reserve(ask, ticket);
            }
        }
    }

    /// Keeps the blocks unless others are clear sooner, or a fault or a service has taken them.
    fn renew(&mut self, ask: &Ask, ticket: Ticket) {
        let request = self.request(ask, ticket);
        let promise = request.promise.expect("it is being renewed");
        let kept =
            self.offer(ask, request.on(&self.draft, promise.blocks.iter().map(|(site, held)| (*site, held.gpus))));
        let sooner = Request { clear_by: kept.as_ref().map_or(Timestamp::NEVER, Offer::beaten_by), ..request };
        let offers = kept.into_iter().chain(self.offer(ask, sooner.best(&self.draft)));
        let best = offers.min_by_key(|offer| (offer.at, offer.fit.clear_at(), offer.fit.endless()));
        match best.filter(|_| self.capping_budget(ticket.job).is_none()) {
            Some(offer) => self.promise(ask, ticket, offer),
            None => {
                self.draft.promises.retain(|promise| promise.job != ticket.job);
                self.draft.decisions.push(Decision::Unreserve { job: ticket.job });
            }
        }
    }

    fn offer(&self, ask: &Ask, fit: Option<Fit>) -> Option<Offer> {
        let fit = fit?;
        let at = if ask.terms.is_free() {
            fit.clear_at()
        } else {
            self.room.earliest(fit.blocks(), fit.clear_at(), ask.lent_for())?
        };
        Some(Offer { fit, at })
    }

    fn promise(&mut self, ask: &Ask, ticket: Ticket, offer: Offer) {
        let (job, sites) = (ticket.job, &self.draft.sites);
        let allot = |(site, gpus): (usize, GpuSet)| (site, sites[site].node.spec.allot(&ask.shape, gpus));
        let blocks = offer.fit.blocks().map(allot).collect();
        let old = self.draft.promise_to(job);
        let incumbents = offer.fit.blocks().flat_map(|(site, _)| {
            let was_there = old.filter(|old| old.on(site).is_some()).map(|old| &old.incumbents);
            let attempts = sites[site].staying().map(|seat| seat.tenant.attempt);
            attempts.filter(move |attempt| was_there.is_none_or(|incumbents| incumbents.contains(attempt)))
        });
        let incumbents: Vec<_> = incumbents.collect();
        let promise =
            Promise { job, blocks, at: offer.at, incumbents: incumbents.clone(), is_free: ask.terms.is_free() };
        if !promise.is_free {
            self.room.take(offer.fit.blocks(), offer.at, ask.lent_for());
        }
        self.wake_for(&offer);

        // One that is due stays as it is, rather than follow the clock through the log.
        let is_due = self.is_due(offer.at);
        let stands =
            |old: &Promise| old.blocks == promise.blocks && (old.at == promise.at || (is_due && old.at < promise.at));
        if self.draft.promise_to(job).is_some_and(stands) {
            return;
        }
        self.draft.promise(promise);
        let blocks = offer.fit.blocks().map(|(site, gpus)| self.draft.block(site, gpus)).collect();
        self.draft
            .decisions
            .push(Decision::Reserve { job, reservation: Reservation { blocks, at: offer.at, incumbents } });
    }

    /// Whether all that is left to wait for is word of an exit, which changes the state.
    fn is_due(&self, at: Timestamp) -> bool {
        at <= self.draft.scene.now + Span::from_millis(1)
    }

    fn wake_for(&mut self, offer: &Offer) {
        if !self.is_due(offer.at) {
            self.draft.wake(offer.at);
        }
    }
}
