//! The cluster as it will be once the decisions made so far have been committed.

use std::{cell::OnceCell, collections::BTreeMap};

use slotwise_model::{AttemptId, GpuSet, GpuType, JobId, Shape, Timestamp};
use slotwise_state::{Block, Decision, Standings};

use crate::{
    cluster::{
        host::{Allocation, Host, Occupant, Phase},
        hosts::{Hosts, Summary},
        idle_index::IdleIndex,
        reservation::DraftReservation,
    },
    inputs::Inputs,
    memory::Memory,
    order::{arrears::Arrears, preemption::MOVE_ONE_IN},
    placement::fit::Fit,
};

/// Indexing the hosts costs a few scans of them. It pays from this many decisions on, among this many hosts.
const INDEXED_DECISIONS_MIN: usize = 4;
const INDEXED_HOSTS_MIN: usize = 32;
/// A victim comes back with fresh protection, so preempting every job that may be would leave debug jobs none.
const SCARCE_ONE_IN: u32 = 10;

pub struct Draft<'a> {
    pub inputs: Inputs<'a>,
    pub hosts: &'a mut Hosts,
    pub standings: Standings,
    pub arrears: Arrears,
    /// Added to only by [`Self::reserve`].
    pub reservations: Vec<DraftReservation>,
    pub idle_index: Option<IdleIndex>,
    pub decisions: Vec<Decision>,
    pub wake_at: Timestamp,
    debug_expected_until: Timestamp,
    /// These two are found once needed, and hold until a host changes.
    loose_by_type: OnceCell<BTreeMap<Option<GpuType>, u32>>,
    is_scarce: OnceCell<bool>,
}

impl<'a> Draft<'a> {
    pub fn new(inputs: Inputs<'a>, hosts: &'a mut Hosts, mut standings: Standings, memory: &Memory) -> Self {
        // The ledger knows only what is held. What is on its way in or out counts as if it had arrived.
        for (_, host) in hosts.select(|part| part.is_in_flux && !inputs.state.budgets().is_empty()) {
            for allocation in &host.allocations {
                match allocation.phase {
                    Phase::Claimed => charge(&mut standings, host, allocation, 1.0),
                    Phase::Leaving { .. } if inputs.state.running().contains(&allocation.occupant.job()) => {
                        charge(&mut standings, host, allocation, -1.0);
                    }
                    Phase::Running | Phase::Leaving { .. } => {}
                }
            }
        }
        let (reservations, decisions, loose_by_type, is_scarce) = Default::default();
        Self {
            inputs,
            hosts,
            standings,
            arrears: memory.arrears.clone(),
            debug_expected_until: memory.debug_expected_until,
            reservations,
            idle_index: None,
            decisions,
            wake_at: Timestamp::NEVER,
            loose_by_type,
            is_scarce,
        }
    }

    pub fn allocations(&self) -> impl Iterator<Item = &Allocation> {
        self.hosts.iter().flat_map(|host| &host.allocations)
    }

    /// The allocations on the hosts whose summaries pass `test`.
    pub fn allocations_where(&self, test: impl Fn(&Summary) -> bool) -> impl Iterator<Item = &Allocation> {
        self.hosts.select(test).flat_map(|(_, host)| &host.allocations)
    }

    /// Whether what a wide `shape` would push off `host` could start again at once, on GPUs of the same type.
    pub fn has_room_to_move(&self, shape: &Shape, host: usize) -> bool {
        let count = || {
            let mut loose = BTreeMap::new();
            for (_, host) in self.hosts.select(|part| part.loose_gpus > 0) {
                *loose.entry(host.node.spec.gpu_type.clone()).or_default() += host.loose().gpus.len();
            }
            loose
        };
        shape.gpus >= MOVE_ONE_IN
            && self.loose_by_type.get_or_init(count).get(&self.hosts[host].node.spec.gpu_type)
                >= Some(&shape.total_gpus())
    }

    /// Whether debug jobs are about, and few of the GPUs are open to them.
    pub fn is_scarce(&self) -> bool {
        self.inputs.now < self.debug_expected_until
            && *self.is_scarce.get_or_init(|| {
                let now = self.inputs.now;
                let is_open = |job: &Occupant| job.protected_until() <= now && job.yields_to_debug();
                let hosts = self.hosts.select(|part| part.idle_gpus > 0 || part.exposed_at <= now || part.is_in_flux);
                let open: u32 = hosts.map(|(_, host)| (host.idle | host.gpus_of(is_open)).len()).sum();
                open <= self.hosts.summary().usable_gpus / SCARCE_ONE_IN
            })
    }

    pub fn reservation_of(&self, job: JobId) -> Option<&DraftReservation> {
        self.reservations.iter().find(|reservation| reservation.job == job)
    }

    /// Replaces any earlier one to the same job.
    pub fn reserve(&mut self, reservation: DraftReservation) {
        let blocks = reservation.blocks.clone();
        match self.reservations.iter_mut().find(|old| old.job == reservation.job) {
            Some(old) => *old = reservation,
            None => self.reservations.push(reservation),
        }
        blocks.into_iter().for_each(|(host, _)| self.refile(host));
    }

    pub fn block(&self, host: usize, gpus: GpuSet) -> Block {
        Block { node: self.hosts[host].node.name.clone(), gpus }
    }

    /// Asks for another pass at `at`, if that is still to come.
    pub fn wake(&mut self, at: Timestamp) {
        if at > self.inputs.now {
            self.wake_at = self.wake_at.min(at);
        }
    }

    /// Puts `occupant` on a fit that is clear now, and has its victims leave. Returns the blocks and the victims.
    pub fn occupy(&mut self, fit: &Fit, shape: &Shape, occupant: Occupant) -> (Vec<Block>, Vec<AttemptId>) {
        let victims = fit.spots.iter().flat_map(|spot| spot.victims.iter().map(|&victim| (victim, spot.host)));
        let victims: BTreeMap<_, _> = victims.collect();
        victims.iter().for_each(|(&victim, &host)| self.dismiss(victim, host));
        for spot in &fit.spots {
            self.hosts.draft(spot.host, |host| {
                let allocation =
                    Allocation { resources: host.node.spec.allot(shape, spot.gpus), occupant, phase: Phase::Claimed };
                host.allocate(allocation);
                charge(&mut self.standings, host, &allocation, 1.0);
            });
            self.refile(spot.host);
        }
        if self.decisions.len() >= INDEXED_DECISIONS_MIN && self.hosts.len() >= INDEXED_HOSTS_MIN {
            self.idle_index.get_or_insert_with(|| IdleIndex::new(self.hosts, &self.reservations));
        }
        (fit.spots.iter().map(|spot| self.block(spot.host, spot.gpus)).collect(), victims.into_keys().collect())
    }

    /// Marks every allocation of an attempt as leaving. One of them is on `seen_on`.
    pub fn dismiss(&mut self, attempt: AttemptId, seen_on: usize) {
        let is_its = |allocation: &Allocation| allocation.occupant.attempt == attempt;
        let is_gang = self.hosts[seen_on]
            .allocations
            .iter()
            .any(|allocation| is_its(allocation) && allocation.occupant.nodes > 1);
        for index in if is_gang { 0..self.hosts.len() } else { seen_on..seen_on + 1 } {
            if let Some(place) = self.hosts[index].allocations.iter().position(is_its) {
                self.hosts.draft(index, |host| {
                    host.release(place, self.inputs.now);
                    charge(&mut self.standings, host, &host.allocations[place], -1.0);
                });
                self.refile(index);
            }
        }
    }

    fn refile(&mut self, host: usize) {
        self.loose_by_type.take();
        self.is_scarce.take();
        if let Some(idle_index) = &mut self.idle_index {
            idle_index.refile(host, &self.hosts[host], &self.reservations);
        }
    }
}

fn charge(standings: &mut Standings, host: &Host, allocation: &Allocation, sign: f64) {
    if !allocation.occupant.terms.is_free() {
        standings
            .hold(allocation.occupant.terms.budget, sign * host.weight * f64::from(allocation.resources.gpus.len()));
    }
}
