//! The nodes, with what would otherwise take a walk over all of them to find out.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    ops::Deref,
    sync::Arc,
};

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use slotwise_model::{ClusterName, NodeName, NodeSpec};

use crate::{Node, Presence};

type ByName = OrdMap<NodeName, Arc<Node>>;

/// Only the nodes are stored. The rest is counted again when they are read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "ByName", into = "ByName")]
pub(crate) struct NodeIndex {
    by_name: ByName,
    clusters: OrdMap<ClusterName, NodeCount>,
    /// How many nodes there are of each [`kind_of`] hardware, cluster by cluster.
    kinds: OrdMap<Arc<NodeSpec>, u32>,
    unhealthy: OrdSet<NodeName>,
    with_window: OrdSet<NodeName>,
    totals: Totals,
}

/// Of the whole fleet.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Totals {
    pub nodes_up: u32,
    pub nodes_ready: u32,
    pub gpus: u32,
    pub gpus_held: u32,
    pub gpus_simulated: u32,
    pub gpus_quarantined: u32,
    /// A hash of all that decides who is whose witness: see [`crate::State::lease_for`].
    pub roster: u32,
}

impl Totals {
    /// With `u32::wrapping_add` as a node comes, and `u32::wrapping_sub` as it goes.
    fn count(&mut self, node: &Node, change: fn(u32, u32) -> u32) {
        let Node { name, agent, spec: NodeSpec { cluster, rack, address, port, .. }, presence, .. } = node;
        let as_witness = (name, agent, cluster, rack, address, port, *presence == Presence::Up);
        for (total, own) in [
            (&mut self.roster, BuildHasherDefault::<DefaultHasher>::new().hash_one(as_witness) as u32),
            (&mut self.nodes_up, (node.presence == Presence::Up).into()),
            (&mut self.nodes_ready, node.takes_work().into()),
            (&mut self.gpus, node.spec.gpus),
            (&mut self.gpus_held, node.held_gpus().len()),
            (&mut self.gpus_simulated, if node.spec.simulated { node.spec.gpus } else { 0 }),
            (&mut self.gpus_quarantined, node.quarantined().len()),
        ] {
            *total = change(*total, own);
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct NodeCount {
    pub nodes: usize,
    pub unheard: usize,
}

impl NodeIndex {
    pub fn clusters(&self) -> &OrdMap<ClusterName, NodeCount> {
        &self.clusters
    }

    pub fn kinds(&self) -> impl Iterator<Item = (&NodeSpec, u32)> {
        self.kinds.iter().map(|(kind, &count)| (&**kind, count))
    }

    /// Those that are silent, lost, draining or in trouble.
    pub fn unhealthy(&self) -> impl Iterator<Item = &Node> {
        self.unhealthy.iter().map(|name| &*self.by_name[name])
    }

    /// Those that have a maintenance window ahead, or are in one.
    pub fn with_window(&self) -> impl Iterator<Item = &Node> {
        self.with_window.iter().map(|name| &*self.by_name[name])
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// The name has to be free.
    pub fn insert(&mut self, node: Arc<Node>) {
        self.totals.count(&node, u32::wrapping_add);
        self.with_window.extend(node.maintenance.as_ref().map(|_| node.name.clone()));
        let count = self.clusters.entry(node.spec.cluster.clone()).or_default();
        count.nodes += 1;
        count.unheard += usize::from(is_unheard(&node));
        *self.kinds.entry(kind_of(&node.spec)).or_default() += 1;
        self.unhealthy.extend(is_unhealthy(&node).then(|| node.name.clone()));
        self.by_name.insert(node.name.clone(), node);
    }

    pub fn remove(&mut self, name: &NodeName) -> Option<Arc<Node>> {
        let node = self.by_name.remove(name)?;
        let (count, kind) = (&mut self.clusters[&node.spec.cluster], kind_of(&node.spec));
        count.nodes -= 1;
        count.unheard -= usize::from(is_unheard(&node));
        if count.nodes == 0 {
            self.clusters.remove(&node.spec.cluster);
        }
        self.kinds[&kind] -= 1;
        if self.kinds[&kind] == 0 {
            self.kinds.remove(&kind);
        }
        self.unhealthy.remove(name);
        self.with_window.remove(name);
        self.totals.count(&node, u32::wrapping_sub);
        Some(node)
    }

    /// `edit` leaves the spec alone: a node that offers something else is removed, and joins again.
    pub fn edit<T>(&mut self, name: &NodeName, edit: impl FnOnce(&mut Node) -> T) -> T {
        let node = Arc::make_mut(&mut self.by_name[name]);
        let (was_unheard, was_unhealthy, had_window) =
            (is_unheard(node), is_unhealthy(node), node.maintenance.is_some());
        self.totals.count(node, u32::wrapping_sub);
        let result = edit(node);
        self.totals.count(node, u32::wrapping_add);
        match (was_unheard, is_unheard(node)) {
            (false, true) => self.clusters[&node.spec.cluster].unheard += 1,
            (true, false) => self.clusters[&node.spec.cluster].unheard -= 1,
            _ => {}
        }
        for (set, was, is) in [
            (&mut self.unhealthy, was_unhealthy, is_unhealthy(node)),
            (&mut self.with_window, had_window, node.maintenance.is_some()),
        ] {
            match (was, is) {
                (false, true) => drop(set.insert(name.clone())),
                (true, false) => drop(set.remove(name)),
                _ => {}
            }
        }
        result
    }
}

/// What it has to give, without where it is.
fn kind_of(spec: &NodeSpec) -> Arc<NodeSpec> {
    Arc::new(NodeSpec {
        rack: None,
        address: String::new(),
        port: 0,
        unenforced: Vec::new(),
        simulated: false,
        ..spec.clone()
    })
}

/// And no operator has given it up.
fn is_unheard(node: &Node) -> bool {
    matches!(node.presence, Presence::Silent { .. } | Presence::Lost { declared: false, .. })
}

fn is_unhealthy(node: &Node) -> bool {
    node.presence != Presence::Up || node.drain.is_some() || node.health.problem.is_some()
}

impl Deref for NodeIndex {
    type Target = ByName;

    fn deref(&self) -> &ByName {
        &self.by_name
    }
}

impl From<ByName> for NodeIndex {
    fn from(by_name: ByName) -> Self {
        let mut index = Self::default();
        by_name.into_iter().for_each(|(_, node)| index.insert(node));
        index
    }
}

impl From<NodeIndex> for ByName {
    fn from(index: NodeIndex) -> Self {
        index.by_name
    }
}
