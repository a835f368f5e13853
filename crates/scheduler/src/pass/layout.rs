//! Waiting jobs laid over the horizon by [`horizon::search`], around everything that is already settled.

use std::collections::BTreeMap;

use slotwise_horizon as horizon;
use slotwise_horizon::{Effort, Gpus, Placement, Problem, Unavailable};
use slotwise_model::{GpuSet, JobId, Shape, Span, Timestamp};

use crate::{
    cluster::host::{Allocation, Phase},
    order::{groups::QueueEntry, terms::JobKind},
    pass::start::Pass,
};

pub const STEPS: usize = 48;
/// People give round limits, which round steps waste none of. The longest makes a horizon of two days.
const STEP_MILLIS: [i64; 9] = [10, 100, 1000, 10_000, 60_000, 300_000, 900_000, 1_800_000, 3_600_000];
/// The longest job takes at least this many steps, if the longest step allows.
const STEPS_OF_LONGEST: i64 = 6;
/// The end of the horizon is worth a quarter of its start: much of a plan is overtaken by events.
const DECAY: f64 = 0.97;
/// No job weighs more than 2.
const SHORTFALL_COST: f64 = 10.0;
/// A fraction of a millisecond. Each search goes on from the last.
const EFFORT: Effort = Effort(30_000);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Goes by limits and contracts, as the rules that each start must pass do.
    Start,
    /// Goes by estimates too.
    Predict,
}

/// A job to lay out, and what each of its GPUs is worth.
pub type Weighed<'a> = (&'a JobKind, QueueEntry, f64);

pub struct Layout<'a> {
    pub grid: Grid,
    /// In the order given, each with its blocks by host. One that found no place is left out.
    pub jobs: Vec<(&'a JobKind, QueueEntry, Timestamp, Vec<Gpus>)>,
}

impl<'a> Pass<'a> {
    pub fn lay_out(&self, jobs: &[Weighed<'a>], purpose: Purpose) -> Layout<'a> {
        let now = self.draft.inputs.now;
        let length = |kind: &JobKind, job| kind.terms.firm().min(self.run_time(job, purpose));
        let held_for = self
            .draft
            .allocations()
            .filter(|allocation| allocation.occupant.replica.is_none())
            .map(|allocation| self.expected_end(allocation, purpose).since(now));
        let mut held_for: Vec<_> = held_for.collect();
        if purpose == Purpose::Predict {
            // One long job must not make the steps too coarse to tell when short ones start.
            held_for.sort();
            held_for.truncate(held_for.len() / 2 + 1);
        }
        let lengths = held_for.into_iter().chain(jobs.iter().map(|&(kind, entry, _)| length(kind, entry.job)));
        let longest = lengths.filter(|&span| span < Span::FOREVER).max().unwrap_or(Span::FOREVER);
        let step = STEP_MILLIS.into_iter().rfind(|step| step * STEPS_OF_LONGEST <= longest.as_millis());
        let grid = Grid { now, step: Span::from_millis(step.unwrap_or(STEP_MILLIS[0])) };

        let sizes = self.draft.hosts.iter().map(|host| host.node.spec.gpus.max(1) as usize);
        let mut problem = Problem::new(STEPS, DECAY, sizes.collect());
        self.describe_settled(&mut problem, grid, purpose);
        let mut pools = BTreeMap::new();
        for &(kind, entry, weight) in jobs {
            let shape = horizon::Shape::Blocks { nodes: kind.shape.nodes as usize, gpus: kind.shape.gpus as usize };
            let previous = (self.memory.layout.get(&entry.job).filter(|last| !last.gpus.is_empty()))
                .map(|last| Placement { start: grid.steps_until(last.start), gpus: last.gpus.clone() });
            let pool = Some(*pools.entry(&kind.shape).or_insert_with(|| self.pool(&mut problem, &kind.shape)));
            let steps = grid.steps_until(now + length(kind, entry.job)).max(1);
            problem.jobs.push(horizon::Job { pool, previous, ..horizon::Job::new(weight, shape, steps) });
        }
        let placements = horizon::search(&problem, EFFORT).jobs;
        let laid = jobs.iter().zip(placements).filter_map(|(&(kind, entry, _), placement)| {
            placement.map(|Placement { start, gpus }| (kind, entry, grid.start_of(start), gpus))
        });
        Layout { grid, jobs: laid.collect() }
    }

    /// What runs, what is reserved, what is out of service, and the services.
    fn describe_settled(&self, problem: &mut Problem, grid: Grid, purpose: Purpose) {
        let mut close = |node: usize, mask: u64, from: Timestamp, until: Timestamp| {
            let steps = grid.steps_until(from + Span::from_millis(1)).saturating_sub(1)..grid.steps_until(until);
            problem.unavailable.extend((mask != 0).then_some(Unavailable { gpus: Gpus { node, mask }, steps }));
        };
        for (index, host) in self.draft.hosts.iter().enumerate() {
            let all = GpuSet::block(0, host.node.spec.gpus.max(1));
            close(index, (all - host.usable.gpus).bits(), grid.now, Timestamp::NEVER);
            for allocation in host.allocations.iter().filter(|allocation| allocation.occupant.replica.is_none()) {
                close(
                    index,
                    (allocation.resources.gpus & all).bits(),
                    grid.now,
                    self.expected_end(allocation, purpose),
                );
            }
        }
        for reservation in self.draft.reservations.iter().filter(|reservation| !reservation.is_free) {
            let firm = self.groups.place(reservation.job).map_or(Span::ZERO, |(kind, _)| kind.terms.firm());
            for (host, held) in &reservation.blocks {
                close(
                    *host,
                    held.gpus.bits(),
                    reservation.at,
                    reservation.at + firm.min(self.run_time(reservation.job, purpose)),
                );
            }
        }
        for need in &self.needs {
            let wanted = |step: usize| {
                let within = need.ceiling.partition_point(|&(at, _)| at <= grid.start_of(step)) - 1;
                let later = need.ceiling[within + 1..].iter().take_while(|&&(at, _)| at < grid.start_of(step + 1));
                (later.fold(need.ceiling[within].1, |most, &(_, replicas)| most.max(replicas))
                    * need.shape.total_gpus()) as usize
            };
            let holds = self.draft.hosts.iter().enumerate().map(|(node, host)| {
                let own =
                    host.gpus_of(|occupant| occupant.replica.is_some_and(|replica| replica.service == need.service));
                Gpus { node, mask: own.bits() }
            });
            let service = horizon::Service {
                shortfall_cost: SHORTFALL_COST,
                // The ceiling is what must stay clear of protected time, however fast the service can fill it.
                max_swaps: problem.gpus(),
                demand: (0..STEPS).map(wanted).collect(),
                pool: Some(self.pool(problem, &need.shape)),
                holds: holds.filter(|gpus| gpus.mask != 0).collect(),
            };
            problem.services.push(service);
        }
    }

    /// The nodes that suit a shape. A gang is offered only the most common GPU type among them.
    fn pool(&self, problem: &mut Problem, shape: &Shape) -> usize {
        let mut by_type: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, host) in self.draft.hosts.iter().enumerate().filter(|(_, host)| host.suits(shape)) {
            by_type.entry(host.node.spec.gpu_type.as_ref().filter(|_| shape.nodes > 1)).or_default().push(index);
        }
        let nodes = by_type.into_values().max_by_key(Vec::len).unwrap_or_default();
        problem.pools.iter().position(|pool| *pool == nodes).unwrap_or_else(|| {
            problem.pools.push(nodes);
            problem.pools.len() - 1
        })
    }

    pub fn run_time(&self, job: JobId, purpose: Purpose) -> Span {
        if purpose == Purpose::Predict { self.draft.inputs.run_time(job) } else { Span::FOREVER }
    }

    /// Never now: only what is idle may be laid out from the first step.
    pub fn expected_end(&self, allocation: &Allocation, purpose: Purpose) -> Timestamp {
        let now = self.draft.inputs.now;
        let end = match allocation.phase {
            Phase::Leaving { by } => by,
            _ if allocation.occupant.terms.is_free() => now,
            _ => self.natural_end(allocation, purpose),
        };
        end.max(now + Span::from_millis(1))
    }

    /// If nothing preempts it.
    pub fn natural_end(&self, Allocation { occupant, .. }: &Allocation, purpose: Purpose) -> Timestamp {
        let estimated =
            Some(occupant.since + self.run_time(occupant.job(), purpose)).filter(|&end| end > self.draft.inputs.now);
        occupant.limit_at().min(estimated.unwrap_or(Timestamp::NEVER))
    }
}

#[derive(Clone, Copy)]
pub struct Grid {
    now: Timestamp,
    pub step: Span,
}

impl Grid {
    pub fn start_of(self, step: usize) -> Timestamp {
        self.now + Span::from_millis(self.step.as_millis() * step as i64)
    }

    /// Rounded up, and at most the horizon.
    fn steps_until(self, at: Timestamp) -> usize {
        at.since(self.now).as_millis().unsigned_abs().div_ceil(self.step.as_millis().unsigned_abs()).min(STEPS as u64)
            as usize
    }
}
