//! A place for a job, and what taking it would cost.

use std::cmp::Reverse;

use slotwise_model::{AttemptId, GpuSet, Timestamp};
use smallvec::SmallVec;

use crate::order::preemption::Loss;

/// A block on each of a shape's nodes.
#[derive(Debug, Clone)]
pub struct Fit {
    /// By ascending host.
    pub spots: Vec<Spot>,
}

#[derive(Debug, Clone)]
pub struct Spot {
    pub host: usize,
    pub gpus: GpuSet,
    pub victims: SmallVec<[AttemptId; 2]>,
    pub price: Price,
    pub waste: Waste,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Price {
    /// When everything in the way has ended, or can be told to stop.
    pub clear_at: Timestamp,
    /// Occupants in the way that have no known end.
    pub endless: u32,
    /// Whether it takes GPUs from a reservation that does not bind it.
    pub intrudes: bool,
    pub loss: Loss,
    /// Set where all that is in the way is one rank of a gang.
    pub sole_gang: Option<AttemptId>,
}

/// What a choice among equally cheap blocks costs later jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waste {
    /// A gap before a reservation is of use to few jobs, so one that fits in it should take it.
    pub leaves_gap: bool,
    /// Replicas stay with replicas and jobs take the fullest node, which leaves other nodes to come free whole.
    pub company: Reverse<u32>,
    pub misaligned: bool,
    /// The largest aligned run of idle GPUs that it breaks up.
    pub splits: u32,
    /// Jobs fill the cluster from one end, and services from the other.
    pub position: i64,
}

impl Price {
    /// Whether the block is idle, and wanted by no reservation. Whatever is in the way is some loss.
    pub fn is_nothing(&self) -> bool {
        self.loss == Loss::default() && !self.intrudes
    }
}

impl Fit {
    pub fn clear_at(&self) -> Timestamp {
        self.spots.iter().map(|spot| spot.price.clear_at).max().unwrap_or(Timestamp::NEVER)
    }

    pub fn endless(&self) -> u32 {
        self.spots.iter().map(|spot| spot.price.endless).sum()
    }

    pub fn blocks(&self) -> impl Iterator<Item = (usize, GpuSet)> + Clone {
        self.spots.iter().map(|spot| (spot.host, spot.gpus))
    }

    pub(crate) fn loss(&self) -> Loss {
        self.spots.iter().fold(Loss::default(), |mut sum, spot| {
            sum += spot.price.loss;
            sum
        })
    }
}

/// The least is the smallest rack that holds the missing nodes, or else the largest.
pub fn rack_misfit(size: usize, missing: usize) -> (bool, usize) {
    (size < missing, size.abs_diff(missing))
}
