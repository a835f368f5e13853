//! The hosts of a cluster, under a tree of summaries that lets a pass skip those where it has nothing to find.

use std::ops::Deref;

use slotwise_model::{GpuSet, NodeName, Timestamp};
use smallvec::SmallVec;

use crate::cluster::host::{Host, Phase};

#[derive(Debug, Default)]
pub struct Hosts {
    /// By the node's name.
    hosts: Vec<Host>,
    /// Of all hosts at 1, of the two halves of any `at` at `2 * at` and the next, and of single hosts in the second half.
    tree: Vec<Summary>,
    /// The nodes whose hosts a pass has changed.
    drafted: Vec<NodeName>,
}

/// Of some neighbouring hosts.
#[derive(Debug, Clone)]
pub struct Summary {
    pub usable_gpus: u32,
    pub idle_gpus: u32,
    pub loose_gpus: u32,
    /// When the first of the running jobs is past its protection.
    pub exposed_at: Timestamp,
    /// Whether anything is claimed or leaving.
    pub is_in_flux: bool,
    pub has_debug_job: bool,
    pub has_replica: bool,
    /// One that runs on fewer nodes than it could.
    pub has_flexible_gang: bool,
    /// For one GPU, two and so on: the soonest that one host has so many with no job firm on them.
    opens_at: SmallVec<[Timestamp; 8]>,
}

impl Deref for Hosts {
    type Target = [Host];

    fn deref(&self) -> &[Host] {
        &self.hosts
    }
}

impl Hosts {
    pub fn position(&self, node: &NodeName) -> Result<usize, usize> {
        self.hosts.binary_search_by(|host| host.node.name.cmp(node))
    }

    pub fn summary(&self) -> &Summary {
        &self.tree[1]
    }

    /// The hosts whose summaries pass `test`, in order. Whatever one host passes, any summary that includes it must.
    pub fn select(&self, mut test: impl FnMut(&Summary) -> bool) -> impl Iterator<Item = (usize, &Host)> {
        let first = self.first_from(0, &mut test);
        let indexes = std::iter::successors(first, move |&last| self.first_from(last + 1, &mut test));
        indexes.map(|index| (index, &self.hosts[index]))
    }

    pub fn first_from(&self, from: usize, mut test: impl FnMut(&Summary) -> bool) -> Option<usize> {
        let width = self.tree.len() / 2;
        let mut at = (from < self.hosts.len()).then_some(width + from)?;
        loop {
            if !test(&self.tree[at]) {
                // On to the largest part that begins where this one ends.
                at = Some((at + 1) >> at.trailing_ones()).filter(|&next| next > 1)?;
            } else if at < width {
                at *= 2;
            } else {
                return Some(at - width).filter(|&index| index < self.hosts.len());
            }
        }
    }

    /// Changes a host until [`Self::take_drafted`] has it made again from the state.
    pub fn draft(&mut self, index: usize, change: impl FnOnce(&mut Host)) {
        change(&mut self.hosts[index]);
        self.drafted.push(self.hosts[index].node.name.clone());
        self.summarize(index);
    }

    pub fn take_drafted(&mut self) -> Vec<NodeName> {
        std::mem::take(&mut self.drafted)
    }

    /// Gives each node its host, or none. Only one that comes or goes makes this cost as much as all the hosts.
    pub fn update<'a>(&mut self, changes: impl Iterator<Item = (&'a NodeName, Option<Host>)>) {
        for (node, host) in changes {
            match (self.position(node), host) {
                (Ok(index), Some(host)) => {
                    self.hosts[index] = host;
                    self.summarize(index);
                }
                (Ok(index), None) => {
                    self.hosts.remove(index);
                    self.tree.clear();
                }
                (Err(index), Some(host)) => {
                    self.hosts.insert(index, host);
                    self.tree.clear();
                }
                (Err(_), None) => {}
            }
        }
        if self.tree.is_empty() {
            let width = self.hosts.len().next_power_of_two();
            self.tree.resize(width, Summary::default());
            self.tree.extend(self.hosts.iter().map(Summary::of));
            self.tree.resize(2 * width, Summary::default());
            (1..width).rev().for_each(|at| self.join(at));
        }
    }

    fn summarize(&mut self, index: usize) {
        if !self.tree.is_empty() {
            let leaf = self.tree.len() / 2 + index;
            self.tree[leaf] = Summary::of(&self.hosts[index]);
            (1..=leaf.ilog2()).for_each(|level| self.join(leaf >> level));
        }
    }

    fn join(&mut self, at: usize) {
        self.tree[at] = self.tree[2 * at].with(&self.tree[2 * at + 1]);
    }
}

impl Summary {
    /// False if nobody could have that many GPUs on one host by `at`. That is so of most of a busy cluster.
    pub fn might_open(&self, gpus: u32, at: Timestamp) -> bool {
        gpus == 0 || self.opens_at.get(gpus as usize - 1).is_some_and(|&opens| opens <= at)
    }

    fn of(host: &Host) -> Self {
        let firm_until = |gpu| {
            let on_it = host.staying().filter(|allocation| allocation.resources.gpus.overlaps(GpuSet::block(gpu, 1)));
            on_it.map(|it| it.occupant.since + it.occupant.terms.firm()).max().unwrap_or(Timestamp::EPOCH)
        };
        let mut opens_at: SmallVec<_> = host.usable.gpus.iter().map(firm_until).collect();
        opens_at.sort_unstable();
        let running = host.allocations.iter().filter(|allocation| allocation.phase == Phase::Running);
        let occupants = || host.allocations.iter().map(|allocation| &allocation.occupant);
        Self {
            usable_gpus: host.usable.gpus.len(),
            idle_gpus: host.idle.len(),
            loose_gpus: host.loose().gpus.len(),
            exposed_at: running.map(|it| it.occupant.protected_until()).min().unwrap_or(Timestamp::NEVER),
            is_in_flux: host.allocations.iter().any(|allocation| allocation.phase != Phase::Running),
            has_debug_job: occupants().any(|occupant| occupant.terms.debug),
            has_replica: occupants().any(|occupant| occupant.replica.is_some()),
            has_flexible_gang: occupants().any(|occupant| occupant.terms.nodes_max > occupant.nodes),
            opens_at,
        }
    }

    fn with(&self, other: &Self) -> Self {
        let (narrow, wide) = if self.opens_at.len() < other.opens_at.len() { (self, other) } else { (other, self) };
        let mut opens_at = SmallVec::from_slice(&wide.opens_at);
        opens_at.iter_mut().zip(&narrow.opens_at).for_each(|(at, &other)| *at = other.min(*at));
        Self {
            usable_gpus: self.usable_gpus + other.usable_gpus,
            idle_gpus: self.idle_gpus + other.idle_gpus,
            loose_gpus: self.loose_gpus + other.loose_gpus,
            exposed_at: self.exposed_at.min(other.exposed_at),
            is_in_flux: self.is_in_flux || other.is_in_flux,
            has_debug_job: self.has_debug_job || other.has_debug_job,
            has_replica: self.has_replica || other.has_replica,
            has_flexible_gang: self.has_flexible_gang || other.has_flexible_gang,
            opens_at,
        }
    }
}

impl Default for Summary {
    fn default() -> Self {
        Self {
            usable_gpus: 0,
            idle_gpus: 0,
            loose_gpus: 0,
            exposed_at: Timestamp::NEVER,
            is_in_flux: false,
            has_debug_job: false,
            has_replica: false,
            has_flexible_gang: false,
            opens_at: SmallVec::new(),
        }
    }
}
