//! The best block on one node, and what it would take to clear it.
//!
//! Whatever is read here of a host with an idle block must be part of its likeness in [`idle_index`](crate::cluster::idle_index).

use std::cmp::Reverse;

use slotwise_model::{GpuSet, Resources, Span, Timestamp};
use smallvec::SmallVec;

use crate::{
    cluster::{
        draft::Draft,
        host::{Allocation, Host, Phase},
        reservation::DraftReservation,
    },
    order::{
        preemption::{BudgetLead, Contest, Loss, PreemptionRight},
        terms::JobKind,
    },
    placement::{
        fit::{Price, Spot, Waste},
        request::Request,
    },
};

pub struct BlockFinder<'a> {
    request: &'a Request<'a>,
    draft: &'a Draft<'a>,
    /// The lead of the asker's budget over each, once that has been needed.
    leads: SmallVec<[Option<BudgetLead>; 32]>,
    /// The allocations of the host in hand that can be out of the way in time, each with when.
    movable: Vec<(&'a Allocation, Timestamp)>,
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

impl<'a> BlockFinder<'a> {
    pub fn new(request: &'a Request<'a>, draft: &'a Draft<'a>) -> Self {
        Self { request, draft, leads: SmallVec::from_elem(None, draft.standings.rows().len()), movable: Vec::new() }
    }

    /// The best block on a host, or the price of `only`.
    pub fn best_on(&mut self, index: usize, only: Option<GpuSet>) -> Option<Spot> {
        let mut best = None;
        self.improve(&mut best, index, only);
        best
    }

    /// A block that is clear only after this is of no use.
    pub fn latest(&self, best: Option<&Spot>) -> Timestamp {
        match self.request.now_within {
            Some(_) => self.draft.inputs.now,
            None => best.map_or(self.request.clear_by, |best| best.price.clear_at),
        }
    }

    /// Replaces `best` if the host has a better block.
    pub fn improve(&mut self, best: &mut Option<Spot>, index: usize, only: Option<GpuSet>) {
        let (request, host, latest) = (self.request, &self.draft.hosts[index], self.latest(best.as_ref()));
        let (size, own) = (
            request.shape.gpus,
            request.reservation.and_then(|reservation| Some((reservation, reservation.on(index)?))),
        );
        let mut open = host.usable.gpus;
        self.movable.clear();
        for allocation in &host.allocations {
            match self.clear_at(index, allocation, own, latest) {
                Some(at) => self.movable.push((allocation, at)),
                None => open = open - allocation.resources.gpus,
            }
            if open.len() < size {
                return;
            }
        }
        let promised = self.promised(index);
        open = open - promised.closed;
        if open.len() < size || !host.suits(request.shape) {
            return;
        }

        let needs = host.node.spec.allot(request.shape, GpuSet::EMPTY);
        let is_service = matches!(request.right, PreemptionRight::Service);
        for first in 0..=if size == 0 { 0 } else { host.node.spec.gpus - size } {
            let gpus = GpuSet::block(first, size);
            if !open.contains(gpus) || only.is_some_and(|only| only != gpus) {
                continue;
            }
            let Some(cleared) = self.in_the_way(host, Resources { gpus, ..needs }) else { continue };
            let price = self.price(&cleared, is_service && gpus.overlaps(promised.unbinding));
            let crowds_reservation = cleared.is_empty() && promised.left_then.is_some_and(|left| !left.contains(needs));
            let is_too_long = !host.has_time_for(request.lead, price.clear_at);
            if crowds_reservation || is_too_long || best.as_ref().is_some_and(|best| best.price < price) {
                continue;
            }
            let position = index as i64 * i64::from(GpuSet::CAPACITY) + i64::from(first);
            let waste = Waste {
                leaves_gap: !gpus.overlaps(promised.gaps),
                company: Reverse(self.company(host)),
                misaligned: size > 0 && first % size != 0,
                splits: aligned_run(host.idle, first),
                position: if is_service { -position } else { position },
            };
            if best.as_ref().is_none_or(|best| (price, waste) < (best.price, best.waste))
                && request.now_within.is_none_or(|allowance| allowance.covers(self.draft, [(index, gpus)].into_iter()))
            {
                let running = cleared.iter().filter(|(allocation, _)| allocation.phase == Phase::Running);
                let victims = running.map(|(allocation, _)| allocation.occupant.attempt).collect();
                *best = Some(Spot { host: index, gpus, victims, price, waste });
            }
        }
    }

    /// When an allocation is out of the way, if that is by `latest`. `NEVER` is a job whose end is not known.
    fn clear_at(
        &mut self,
        host: usize,
        allocation: &Allocation,
        own: Option<(&DraftReservation, Resources)>,
        latest: Timestamp,
    ) -> Option<Timestamp> {
        let (occupant, inputs) = (&allocation.occupant, self.draft.inputs);
        if let Phase::Leaving { by } = allocation.phase {
            let is_stuck = by + inputs.state.policy().start_timeout() <= inputs.now;
            return Some(if is_stuck { Timestamp::NEVER } else { inputs.now }).filter(|&at| at <= latest);
        }
        if occupant.replica.is_some() || occupant.since + occupant.terms.firm() > latest {
            return None;
        }
        let (draft, theirs) = (self.draft, occupant.terms.budget);
        let contest = |kind: &JobKind| Contest {
            budget_lead: *self.leads[theirs]
                .get_or_insert_with(|| BudgetLead::of(kind, theirs, &draft.standings, &draft.arrears)),
            is_scarce: draft.is_scarce(),
            has_room_to_move: draft.has_room_to_move(&kind.shape, host),
        };
        let mut preempted_at = self.request.right.preempts_at(occupant, contest);
        // A reservation holds however the order has changed since it was made.
        if let Some((reservation, promised)) = own
            && (occupant.terms.is_free() || !reservation.is_free)
            && !occupant.terms.outlasts_jobs
        {
            let from = match reservation.incumbents.contains(&occupant.attempt) {
                false if reservation.at == Timestamp::NEVER => inputs.now,
                true if !allocation.resources.gpus.overlaps(promised.gpus) => Timestamp::NEVER,
                _ => reservation.at,
            };
            preempted_at = preempted_at.min(from.max(occupant.protected_until()));
        }
        // Neither a claim nor a job that has run past its limit is gone yet.
        let soon = inputs.now + Span::from_millis(1);
        let earliest = if allocation.phase == Phase::Claimed { soon } else { inputs.now };
        Some(preempted_at.max(earliest).min(occupant.limit_at().max(soon))).filter(|&at| at <= latest)
    }

    fn promised(&self, index: usize) -> Promised {
        let (request, host, mut found) = (self.request, &self.draft.hosts[index], Promised::default());
        for reservation in self
            .draft
            .reservations
            .iter()
            .filter(|reservation| request.reservation.is_none_or(|own| own.job != reservation.job))
        {
            let Some(held) = reservation.on(index) else { continue };
            match request.firm_until.filter(|_| request.is_free || !reservation.is_free) {
                None => found.unbinding = found.unbinding | held.gpus,
                Some(until) if until <= reservation.at && until < Timestamp::NEVER && request.now_within.is_some() => {
                    found.gaps = found.gaps | held.gpus;
                }
                Some(_) => {
                    found.closed = found.closed | held.gpus;
                    let beside = host.staying().filter(|allocation| !allocation.resources.gpus.overlaps(held.gpus));
                    let staying = beside.filter(|allocation| allocation.occupant.limit_at() >= reservation.at);
                    let left = found
                        .left_then
                        .unwrap_or_else(|| staying.fold(host.usable, |left, allocation| left - allocation.resources));
                    found.left_then = Some(left - held);
                }
            }
        }
        found
    }

    /// The allocations on the block's GPUs, and then the soonest and cheapest others until its CPUs and memory are there too.
    fn in_the_way(&self, host: &Host, wanted: Resources) -> Option<SmallVec<[(&'a Allocation, Timestamp); 8]>> {
        let mut cleared = SmallVec::<[_; 8]>::new();
        let mut short = host.shortfall(wanted);
        for &(allocation, at) in
            self.movable.iter().filter(|(allocation, _)| allocation.resources.gpus.overlaps(wanted.gpus))
        {
            cleared.push((allocation, at));
            short = short - allocation.resources;
        }
        while short != Resources::default() {
            let others = self
                .movable
                .iter()
                .filter(|(allocation, _)| !cleared.iter().any(|(other, _)| std::ptr::eq(*other, *allocation)));
            let &(allocation, at) = others.min_by_key(|&&(allocation, at)| (at, self.loss(allocation)))?;
            cleared.push((allocation, at));
            short = short - allocation.resources;
        }
        Some(cleared)
    }

    fn price(&self, cleared: &[(&Allocation, Timestamp)], intrudes: bool) -> Price {
        let sole_gang = match cleared {
            [(allocation, _)] if allocation.occupant.nodes > 1 => Some(allocation.occupant.attempt),
            _ => None,
        };
        let mut price =
            Price { clear_at: self.draft.inputs.now, endless: 0, intrudes, loss: Loss::default(), sole_gang };
        for &(allocation, at) in cleared {
            price.clear_at = price.clear_at.max(at);
            price.endless += u32::from(at == Timestamp::NEVER);
            price.loss += self.loss(allocation);
        }
        price
    }

    fn loss(&self, allocation: &Allocation) -> Loss {
        if let Phase::Leaving { .. } = allocation.phase {
            return Loss::WAIT;
        }
        let blocks_freed = allocation.occupant.gpus.min(self.request.appetite) / self.request.shape.gpus.max(1);
        Loss::of(&allocation.occupant, blocks_freed, &self.draft.standings, self.draft.inputs.now)
    }

    fn company(&self, host: &Host) -> u32 {
        match self.request.right {
            PreemptionRight::Service => host.replica_gpus(),
            _ => GpuSet::CAPACITY - host.idle.len(),
        }
    }
}

/// The size of the largest run of 1, 2, 4… GPUs around `gpu` that starts at a multiple of its size and is all idle.
fn aligned_run(idle: GpuSet, gpu: u32) -> u32 {
    let sizes = (0..=GpuSet::CAPACITY.ilog2()).map(|permission| 1 << permission);
    sizes.take_while(|&size| idle.contains(GpuSet::block(gpu / size * size, size))).last().unwrap_or(0)
}
