//! The best block on one node, and what it would take to clear it.
//!
//! Whatever is read here of a site with an idle block must be part of its likeness in [`vacancies`](super::vacancies).

use std::cmp::Reverse;

use slotwise_model::{GpuSet, Resources, Span, Timestamp};
use smallvec::SmallVec;

use super::{
    draft::{Draft, Promise},
    placement::{Price, Request, Spot, Waste},
    site::{Phase, Seat, Site},
    yielding::{Loss, Right, budget_yields},
};

pub struct Finder<'a> {
    request: &'a Request<'a>,
    draft: &'a Draft<'a>,
    /// Whether each budget gives way to the asker's, once that has been needed.
    yields: SmallVec<[Option<bool>; 32]>,
    /// The seats of the site in hand that can be out of the way in time, each with when.
    movable: Vec<(&'a Seat, Timestamp)>,
}

/// How other jobs' reservations bear on a request, on one node.
#[derive(Default)]
struct Promised {
    /// Needed before the asker would be out of the way.
    closed: GpuSet,
    /// Needed only afterwards.
    gaps: GpuSet,
    /// By reservations that do not bind it.
    unbinding: GpuSet,
    /// The CPUs and memory that are left at the time of the reservations that it would outlast.
    left_then: Option<Resources>,
}

impl<'a> Finder<'a> {
    pub fn new(request: &'a Request<'a>, draft: &'a Draft<'a>) -> Self {
        Self { request, draft, yields: SmallVec::from_elem(None, draft.standings.rows().len()), movable: Vec::new() }
    }

    /// The best block on a site, or the price of `only`.
    #[inline]
    pub fn best_on(&mut self, index: usize, only: Option<GpuSet>) -> Option<Spot> {
        let mut best = None;
        self.improve(&mut best, index, only);
        best
    }

    /// Replaces `best` if the site has a better block.
    #[inline]
    pub fn improve(&mut self, best: &mut Option<Spot>, index: usize, only: Option<GpuSet>) {
        let latest = match self.request.now_within {
            Some(_) => self.draft.scene.now,
            None => best.as_ref().map_or(self.request.clear_by, |best| best.price.clear_at),
        };
        if self.draft.sites[index].might_open(self.request.shape.gpus, latest) {
            self.search(best, index, only, latest);
        }
    }

    fn search(&mut self, best: &mut Option<Spot>, index: usize, only: Option<GpuSet>, latest: Timestamp) {
        let (request, site) = (self.request, &*self.draft.sites[index]);
        let (size, own) = (request.shape.gpus, request.promise.and_then(|promise| Some((promise, promise.on(index)?))));
        let mut open = site.usable.gpus;
        self.movable.clear();
        for seat in &site.seats {
            match self.clear_at(seat, own, latest) {
                Some(at) => self.movable.push((seat, at)),
                None => open = open - seat.resources.gpus,
            }
            if open.len() < size {
                return;
            }
        }
        let promised = self.promised(index);
        open = open - promised.closed;
        if open.len() < size || !site.suits(request.shape) {
            return;
        }

        let needs = site.node.spec.allot(request.shape, GpuSet::EMPTY);
        let is_service = matches!(request.right, Right::Service);
        for first in 0..=if size == 0 { 0 } else { site.node.spec.gpus - size } {
            let gpus = GpuSet::block(first, size);
            if !open.contains(gpus) || only.is_some_and(|only| only != gpus) {
                continue;
            }
            let Some(cleared) = self.in_the_way(site, Resources { gpus, ..needs }) else { continue };
            let price = self.price(&cleared, is_service && gpus.overlaps(promised.unbinding));
            let crowds_reservation = cleared.is_empty() && promised.left_then.is_some_and(|left| !left.contains(needs));
            let is_too_long = !site.has_time_for(request.lead, price.clear_at);
            if crowds_reservation || is_too_long || best.as_ref().is_some_and(|best| best.price < price) {
                continue;
            }
            let position = index as i64 * i64::from(GpuSet::CAPACITY) + i64::from(first);
            let waste = Waste {
                leaves_gap: !gpus.overlaps(promised.gaps),
                company: Reverse(self.company(site)),
                misaligned: size > 0 && first % size != 0,
                splits: aligned_run(site.idle, first),
                position: if is_service { -position } else { position },
            };
            if best.as_ref().is_none_or(|best| (price, waste) < (best.price, best.waste))
                && request.now_within.is_none_or(|allowance| allowance.covers(self.draft, [(index, gpus)].into_iter()))
            {
                let running = cleared.iter().filter(|(seat, _)| seat.phase == Phase::Running);
                let victims = running.map(|(seat, _)| seat.tenant.attempt).collect();
                *best = Some(Spot { site: index, gpus, victims, price, waste });
            }
        }
    }

    /// When a seat is out of the way, if that is by `latest`. `NEVER` is a job whose end is not known.
    fn clear_at(&mut self, seat: &Seat, own: Option<(&Promise, Resources)>, latest: Timestamp) -> Option<Timestamp> {
        let (tenant, scene) = (&seat.tenant, self.draft.scene);
        if let Phase::Leaving { by } = seat.phase {
            let is_stuck = by + scene.state.policy().start_timeout() <= scene.now;
            return Some(if is_stuck { Timestamp::NEVER } else { scene.now }).filter(|&at| at <= latest);
        }
        if tenant.replica.is_some() || tenant.since + tenant.terms.firm() > latest {
            return None;
        }
        let asker = if let Right::Job { ask, .. } = self.request.right { ask.terms.budget } else { 0 };
        let standings = &self.draft.standings;
        let yields =
            |budget: usize| *self.yields[budget].get_or_insert_with(|| budget_yields(standings, budget, asker));
        let mut preempted_at = self.request.right.preempts_at(tenant, yields);
        // A reservation holds however the order has changed since it was made.
        if let Some((promise, promised)) = own
            && (tenant.terms.is_free() || !promise.is_free)
        {
            let from = match promise.incumbents.contains(&tenant.attempt) {
                false if promise.at == Timestamp::NEVER => scene.now,
                true if !seat.resources.gpus.overlaps(promised.gpus) => Timestamp::NEVER,
                _ => promise.at,
            };
            preempted_at = preempted_at.min(from.max(tenant.protected_until()));
        }
        // Neither a claim nor a job that has run past its limit is gone yet.
        let soon = scene.now + Span::from_millis(1);
        let earliest = if seat.phase == Phase::Claimed { soon } else { scene.now };
        Some(preempted_at.max(earliest).min(tenant.limit_at().max(soon))).filter(|&at| at <= latest)
    }

    fn promised(&self, index: usize) -> Promised {
        let (request, site, mut found) = (self.request, &self.draft.sites[index], Promised::default());
        for promise in
            self.draft.promises.iter().filter(|promise| request.promise.is_none_or(|own| own.job != promise.job))
        {
            let Some(held) = promise.on(index) else { continue };
            match request.firm_until.filter(|_| request.is_free || !promise.is_free) {
                None => found.unbinding = found.unbinding | held.gpus,
                Some(until) if until <= promise.at && until < Timestamp::NEVER && request.now_within.is_some() => {
                    found.gaps = found.gaps | held.gpus;
                }
                Some(_) => {
                    found.closed = found.closed | held.gpus;
                    let beside = site.staying().filter(|seat| !seat.resources.gpus.overlaps(held.gpus));
                    let staying = beside.filter(|seat| seat.tenant.limit_at() >= promise.at);
                    let left = found
                        .left_then
                        .unwrap_or_else(|| staying.fold(site.usable, |left, seat| left - seat.resources));
                    found.left_then = Some(left - held);
                }
            }
        }
        found
    }

    /// The seats on the block's GPUs, and then the soonest and cheapest others until its CPUs and memory are there too.
    fn in_the_way(&self, site: &Site, wanted: Resources) -> Option<SmallVec<[(&'a Seat, Timestamp); 8]>> {
        let mut cleared = SmallVec::<[_; 8]>::new();
        let mut short = site.shortfall(wanted);
        for &(seat, at) in self.movable.iter().filter(|(seat, _)| seat.resources.gpus.overlaps(wanted.gpus)) {
            cleared.push((seat, at));
            short = short - seat.resources;
        }
        while short != Resources::default() {
            let others =
                self.movable.iter().filter(|(seat, _)| !cleared.iter().any(|(other, _)| std::ptr::eq(*other, *seat)));
            let &(seat, at) = others.min_by_key(|&&(seat, at)| (at, self.loss(seat)))?;
            cleared.push((seat, at));
            short = short - seat.resources;
        }
        Some(cleared)
    }

    fn price(&self, cleared: &[(&Seat, Timestamp)], intrudes: bool) -> Price {
        let sole_gang = match cleared {
            [(seat, _)] if seat.tenant.nodes > 1 => Some(seat.tenant.attempt),
            _ => None,
        };
        let mut price =
            Price { clear_at: self.draft.scene.now, endless: 0, intrudes, loss: Loss::default(), sole_gang };
        for &(seat, at) in cleared {
            price.clear_at = price.clear_at.max(at);
            price.endless += u32::from(at == Timestamp::NEVER);
            price.loss += self.loss(seat);
        }
        price
    }

    fn loss(&self, seat: &Seat) -> Loss {
        if let Phase::Leaving { .. } = seat.phase {
            return Loss::WAIT;
        }
        let blocks_freed = seat.tenant.gpus.min(self.request.appetite) / self.request.shape.gpus.max(1);
        Loss::of(&seat.tenant, blocks_freed, &self.draft.standings)
    }

    fn company(&self, site: &Site) -> u32 {
        match self.request.right {
            Right::Service => site.replica_gpus(),
            _ if site.is_narrow(self.request.shape.gpus) => site.narrow_gpus(),
            _ => 0,
        }
    }
}

/// The size of the largest run of 1, 2, 4… GPUs around `gpu` that starts at a multiple of its size and is all idle.
fn aligned_run(idle: GpuSet, gpu: u32) -> u32 {
    let sizes = (0..=GpuSet::CAPACITY.ilog2()).map(|power| 1 << power);
    sizes.take_while(|&size| idle.contains(GpuSet::block(gpu / size * size, size))).last().unwrap_or(0)
}
