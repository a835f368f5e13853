//! The planner's own picture of a cluster, kept up to date at the cost of what has changed.

use std::{collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, OrdSet, ordmap, ordset::DiffItem};
use slotwise_model::{JobId, NodeName, Span};
use slotwise_state::{Node, Standings};

use crate::{cluster::host::Host, inputs::Inputs, order::groups::Groups};

#[derive(Debug, Default)]
pub struct ClusterView {
    /// By the node's name.
    pub hosts: Vec<Arc<Host>>,
    pub groups: Groups,
    /// Jobs that left the line on a proposal or a claim, and are back in it if that came to nothing.
    pub starting: Vec<JobId>,
    nodes: OrdMap<NodeName, Arc<Node>>,
    pending: OrdSet<JobId>,
    run_times: OrdMap<JobId, Span>,
    rules_revision: u64,
}

impl ClusterView {
    pub fn update(&mut self, inputs: Inputs, standings: &Standings) {
        let state = inputs.state;
        if self.rules_revision != state.rules_revision() {
            *self = Self { rules_revision: state.rules_revision(), ..Self::default() };
        }

        // An estimate bears on a waiting job's place, and on what a running one gives way to.
        let mut reestimated = BTreeSet::new();
        for change in self.run_times.diff(&inputs.predicted.run_times) {
            let (ordmap::DiffItem::Add(id, _) | ordmap::DiffItem::Update { new: (id, _), .. }) = change else {
                continue;
            };
            match state.jobs().get(id).and_then(|job| job.current()) {
                Some(attempt) => reestimated.extend(attempt.ranks.iter().map(|rank| &rank.block.node)),
                None => self.starting.push(*id),
            }
        }
        self.run_times = inputs.predicted.run_times.clone();

        let changed = self.pending.diff(state.pending()).map(|(DiffItem::Add(&id) | DiffItem::Remove(&id))| id);
        for id in changed.chain(self.starting.drain(..)).chain(state.claims().keys().copied()) {
            self.groups.refile(id, inputs, standings);
        }
        self.starting.extend(state.claims().keys());
        self.pending = state.pending().clone();

        for change in self.nodes.diff(state.nodes()) {
            let (name, node) = match change {
                ordmap::DiffItem::Add(name, node) | ordmap::DiffItem::Update { new: (name, node), .. } => {
                    (name, Some(node))
                }
                ordmap::DiffItem::Remove(name, _) => (name, None),
            };
            reestimated.remove(name);
            let host = node.filter(|node| node.spec.cluster == *inputs.cluster);
            let host = host.map(|node| Arc::new(Host::of(node, inputs, standings)));
            match self.hosts.binary_search_by(|host| host.node.name.cmp(name)) {
                Ok(index) => self.hosts.splice(index..index + 1, host),
                Err(index) => self.hosts.splice(index..index, host),
            };
        }
        for name in reestimated {
            if let Ok(index) = self.hosts.binary_search_by(|host| host.node.name.cmp(name)) {
                self.hosts[index] = Arc::new(Host::of(&self.hosts[index].node, inputs, standings));
            }
        }
        self.nodes = state.nodes().clone();
    }
}
