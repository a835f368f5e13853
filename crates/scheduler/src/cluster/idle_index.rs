//! An index of the hosts by what is idle on them, for a pass that starts many jobs.

use std::collections::{BTreeMap, BTreeSet};

use slotwise_model::{Cpus, GpuSet, GpuType, Memory, Timestamp};

use crate::cluster::{host::Host, reservation::DraftReservation};

pub struct IdleIndex {
    pub alike: BTreeMap<Likeness, BTreeSet<usize>>,
    /// By host.
    filed_as: Vec<Likeness>,
    /// By host, numbered in the order of their names.
    pub racks: Vec<usize>,
    pub rack_count: usize,
}

/// All that a search reads of a host to offer an idle block, but for its position.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness {
    pub largest_block: u32,
    idle: GpuSet,
    replica_gpus: u32,
    taken: (Cpus, Memory),
    /// A host with a reservation is like no other.
    promised: Option<usize>,
    takes_work: bool,
    empty_by: Timestamp,
    hardware: (u32, Cpus, Memory, Option<GpuType>),
    protocol: u8,
}

impl Likeness {
    fn of(index: usize, host: &Host, reservations: &[DraftReservation]) -> Self {
        let spec = &host.node.spec;
        Self {
            largest_block: host.idle.largest_block(),
            idle: host.idle,
            replica_gpus: host.replica_gpus(),
            taken: host.taken,
            promised: reservations.iter().any(|reservation| reservation.on(index).is_some()).then_some(index),
            takes_work: host.node.takes_work(),
            empty_by: host.node.empty_by(),
            hardware: (spec.gpus, spec.cpus, spec.memory, spec.gpu_type.clone()),
            protocol: spec.protocol,
        }
    }
}

impl IdleIndex {
    pub fn new(hosts: &[Host], reservations: &[DraftReservation]) -> Self {
        let filed_as: Vec<_> =
            hosts.iter().enumerate().map(|(at, host)| Likeness::of(at, host, reservations)).collect();
        let mut alike = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, likeness) in filed_as.iter().enumerate() {
            alike.entry(likeness.clone()).or_default().insert(index);
        }
        let names = Vec::from_iter(hosts.iter().map(|host| &host.node.spec.rack).collect::<BTreeSet<_>>());
        let racks = hosts.iter().map(|host| names.partition_point(|&name| *name < host.node.spec.rack)).collect();
        Self { alike, filed_as, racks, rack_count: names.len() }
    }

    /// After a change to a host's allocations, or a new reservation on it.
    pub fn refile(&mut self, index: usize, host: &Host, reservations: &[DraftReservation]) {
        let old = std::mem::replace(&mut self.filed_as[index], Likeness::of(index, host, reservations));
        let others = self.alike.get_mut(&old).expect("every host is filed");
        others.remove(&index);
        if others.is_empty() {
            self.alike.remove(&old);
        }
        self.alike.entry(self.filed_as[index].clone()).or_default().insert(index);
    }

    pub fn largest_block(&self) -> u32 {
        self.alike.last_key_value().map_or(0, |(likeness, _)| likeness.largest_block)
    }
}
