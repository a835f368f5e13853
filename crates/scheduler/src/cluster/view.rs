//! The planner's own picture of a cluster, kept up to date at the cost of what has changed.

use std::{collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, OrdSet, ordmap, ordset::DiffItem};
use slotwise_model::{JobId, NodeName, Span};
use slotwise_state::{Node, Standings};

use crate::{
    cluster::{host::Host, hosts::Hosts},
    inputs::Inputs,
    order::groups::Groups,
};

#[derive(Debug, Default)]
pub struct ClusterView {
    pub hosts: Hosts,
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

        let drafted = self.hosts.take_drafted();
        let mut stale = BTreeSet::from_iter(&drafted);
        // An estimate bears on a waiting job's place, and on what a running one gives way to.
        for change in self.run_times.diff(&inputs.predicted.run_times) {
            let (ordmap::DiffItem::Add(id, _) | ordmap::DiffItem::Update { new: (id, _), .. }) = change else {
                continue;
            };
            match state.jobs().get(id).and_then(|job| job.current()) {
                Some(attempt) => stale.extend(attempt.ranks.iter().map(|rank| &rank.block.node)),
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

        let is_ours = |node: &Node| node.spec.cluster == *inputs.cluster;
        stale.extend(self.nodes.diff(state.nodes()).filter_map(|change| match change {
            ordmap::DiffItem::Add(name, node) | ordmap::DiffItem::Remove(name, node) => is_ours(node).then_some(name),
            ordmap::DiffItem::Update { old: (_, old), new: (name, new) } => {
                (is_ours(old) || is_ours(new)).then_some(name)
            }
        }));
        let host =
            |name| state.nodes().get(name).filter(|node| is_ours(node)).map(|node| Host::of(node, inputs, standings));
        self.hosts.update(stale.into_iter().map(|name| (name, host(name))));
        self.nodes = state.nodes().clone();
    }
}
