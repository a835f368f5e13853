//! How much protected time fits under the services' forecasts.
//!
//! A replica needs a whole block, so for each size of replica the nodes are cut into cells of that size. A cell is
//! spare while no protected job is on any of its GPUs and no service may need it.

use std::collections::BTreeSet;

use slotwise_model::{GpuSet, Span, Timestamp};
use smallvec::SmallVec;

use crate::{
    cluster::{draft::Draft, host::Host},
    services::need::Need,
};

/// Later than any known end. What is charged from here on stands only in the way of jobs that have no end.
const LAST_MOMENT: Timestamp = Timestamp::from_millis(i64::MAX - 1);

#[derive(Debug, Default)]
pub struct Headroom {
    pools: Vec<Pool>,
}

/// The cells that one shape of replica can use.
#[derive(Debug)]
struct Pool {
    cell_gpus: u32,
    has_host: Vec<bool>,
    /// The number of spare cells from each moment on, starting now. It is negative where too much is lent already.
    spare: Vec<(Timestamp, i64)>,
    /// Beyond the forecasts, with no job running.
    spare_when_empty: i64,
}

/// What can be protected from now until some moment.
pub struct Allowance<'a> {
    headroom: &'a Headroom,
    until: Timestamp,
    /// For each pool.
    cells: SmallVec<[i64; 4]>,
}

impl Headroom {
    pub fn new(draft: &Draft, needs: &[Need]) -> Self {
        let shapes: BTreeSet<_> = needs.iter().map(|need| &need.shape).collect();
        let sites_of = |shape| draft.hosts.iter().map(|host| host.suits(shape)).collect::<Vec<_>>();
        let kinds: BTreeSet<_> = shapes.into_iter().map(|shape| (shape.gpus, sites_of(shape))).collect();
        let pool = |(cell_gpus, has_host): (u32, Vec<bool>)| {
            // Smaller replicas can go in the corners, and those that other nodes suit can go there.
            let is_confined =
                |need: &Need| draft.hosts.iter().zip(&has_host).all(|(host, &has)| has || !host.suits(&need.shape));
            let counted: Vec<&Need> =
                needs.iter().filter(|need| need.shape.gpus >= cell_gpus && is_confined(need)).collect();
            let mut pool = Pool { cell_gpus, has_host, spare: Vec::new(), spare_when_empty: 0 };
            pool.view(draft, &counted);
            pool
        };
        Self { pools: kinds.into_iter().map(pool).collect() }
    }

    /// Unset `until` asks for nothing, and is always covered.
    pub fn allowance(&self, now: Timestamp, until: Option<Timestamp>) -> Allowance<'_> {
        let cells =
            self.pools.iter().map(|pool| until.map_or(i64::MAX, |until| pool.least(now, until).max(0))).collect();
        Allowance { headroom: self, until: until.unwrap_or(now), cells }
    }

    /// The first moment from `from` on at which `blocks` can be protected for `span`: `NEVER` if that waits for a job
    /// with no known end, and `None` if the services leave too little even of an empty cluster.
    pub fn earliest(
        &self,
        blocks: impl Iterator<Item = (usize, GpuSet)> + Clone,
        from: Timestamp,
        span: Span,
    ) -> Option<Timestamp> {
        let mut start = from;
        loop {
            let later = self.pools.iter().map(|pool| pool.earliest(pool.touched(blocks.clone()), start, span)).max();
            match later {
                Some(later) if later > start => start = later,
                _ => break,
            }
        }
        let is_possible = || self.pools.iter().all(|pool| pool.touched(blocks.clone()) <= pool.spare_when_empty.max(0));
        (start < Timestamp::NEVER || is_possible()).then_some(start)
    }

    /// Protects `blocks` for `span` from `from`.
    pub fn take(&mut self, blocks: impl Iterator<Item = (usize, GpuSet)> + Clone, from: Timestamp, span: Span) {
        for pool in &mut self.pools {
            let cells = pool.touched(blocks.clone());
            pool.add(from.min(LAST_MOMENT), from + span, -cells);
        }
    }
}

impl Allowance<'_> {
    /// A cell that is protected for that long anyway costs nothing more.
    pub fn covers(&self, draft: &Draft, blocks: impl Iterator<Item = (usize, GpuSet)> + Clone) -> bool {
        self.headroom.pools.iter().zip(&self.cells).all(|(pool, &allowed)| {
            let newly_spoiled = |(index, gpus): (usize, GpuSet)| {
                let spoiled = draft.hosts[index]
                    .gpus_of(|occupant| occupant.replica.is_none() && occupant.lendable_at() >= self.until);
                pool.cells(gpus).filter(|cell| !cell.overlaps(spoiled)).count() as i64
            };
            pool.touched(blocks.clone()) <= allowed
                || blocks.clone().filter(|&(host, _)| pool.has_host[host]).map(newly_spoiled).sum::<i64>() <= allowed
        })
    }

    /// Whether it covers one block of this size wherever that lies.
    pub fn covers_any(&self, gpus: u32) -> bool {
        self.cells.iter().all(|&allowed| allowed >= gpus.into())
    }

    /// A quick test that may say yes where [`Self::covers`] will say no.
    pub fn might_cover(&self, gpus: u32) -> bool {
        let refuses = |(pool, &allowed): (&Pool, &i64)| {
            pool.cell_gpus == 1 && allowed < gpus.into() && !pool.has_host.contains(&false)
        };
        !self.headroom.pools.iter().zip(&self.cells).any(refuses)
    }
}

impl Pool {
    fn view(&mut self, draft: &Draft, needs: &[&Need]) {
        let now = draft.inputs.now;
        let (mut changes, mut spare_now) = (Vec::new(), 0);
        for (host, _) in draft.hosts.iter().zip(&self.has_host).filter(|&(_, &has)| has) {
            for cell in self.cells(host.usable.gpus).filter(|&cell| host.usable.gpus.contains(cell)) {
                self.spare_when_empty += 1;
                match lendable_at(host, cell, needs, now) {
                    at if at <= now => spare_now += 1,
                    Timestamp::NEVER => {}
                    at => changes.push((at, 1)),
                }
            }
        }
        changes.push((now, spare_now));
        for need in needs {
            let (cells_each, mut before) = (i64::from(need.shape.nodes * need.shape.gpus.div_ceil(self.cell_gpus)), 0);
            for &(at, replicas) in &need.ceiling {
                changes.push((at, (before - i64::from(replicas)) * cells_each));
                before = replicas.into();
            }
            self.spare_when_empty -= before * cells_each;
        }
        changes.sort_by_key(|&(at, _)| at);
        let mut spare = 0;
        for together in changes.chunk_by(|a, b| a.0 == b.0) {
            spare += together.iter().map(|(_, change)| change).sum::<i64>();
            self.spare.push((together[0].0, spare));
        }
    }

    /// The cells that overlap `gpus`.
    fn cells(&self, gpus: GpuSet) -> impl Iterator<Item = GpuSet> + use<> {
        let (size, bits) = (self.cell_gpus, gpus.bits());
        let numbers = bits.trailing_zeros() / size..(u64::BITS - bits.leading_zeros()).div_ceil(size);
        numbers.map(move |number| GpuSet::block(number * size, size)).filter(move |cell| cell.overlaps(gpus))
    }

    fn touched(&self, blocks: impl Iterator<Item = (usize, GpuSet)>) -> i64 {
        blocks.filter(|&(host, _)| self.has_host[host]).map(|(_, gpus)| self.cells(gpus).count() as i64).sum()
    }

    /// The steps from the one that holds at `at`.
    fn from(&self, at: Timestamp) -> &[(Timestamp, i64)] {
        &self.spare[self.spare.partition_point(|&(from, _)| from <= at).saturating_sub(1)..]
    }

    fn least(&self, from: Timestamp, until: Timestamp) -> i64 {
        self.from(from).iter().take_while(|&&(at, _)| at < until).map(|&(_, spare)| spare).min().unwrap_or(i64::MAX)
    }

    fn earliest(&self, cells: i64, from: Timestamp, span: Span) -> Timestamp {
        let (steps, mut start) = (self.from(from), from);
        for (index, &(at, spare)) in steps.iter().enumerate() {
            if cells == 0 || at >= start + span {
                break;
            }
            if spare < cells {
                start = steps.get(index + 1).map_or(Timestamp::NEVER, |&(next, _)| next);
            }
        }
        start
    }

    fn add(&mut self, from: Timestamp, until: Timestamp, cells: i64) {
        let [first, end] = [from, until].map(|at| {
            let index = self.spare.partition_point(|&(step, _)| step < at);
            if at < Timestamp::NEVER && index > 0 && self.spare.get(index).is_none_or(|&(step, _)| step > at) {
                self.spare.insert(index, (at, self.spare[index - 1].1));
            }
            index
        });
        self.spare[first..end].iter_mut().for_each(|(_, spare)| *spare += cells);
    }
}

/// When the services of `needs` can count on a cell.
fn lendable_at(host: &Host, cell: GpuSet, needs: &[&Need], now: Timestamp) -> Timestamp {
    let occupants = host
        .staying()
        .filter(|allocation| allocation.resources.gpus.overlaps(cell))
        .map(|allocation| &allocation.occupant);
    let each = occupants.map(|occupant| match occupant.replica {
        Some(replica) if needs.iter().any(|need| need.service == replica.service) => now,
        Some(_) => Timestamp::NEVER,
        // A service asks early enough to wait out the grace of whatever it can preempt now.
        None if occupant.protected_until() <= now => now,
        None => occupant.lendable_at(),
    });
    each.max().unwrap_or(now)
}
