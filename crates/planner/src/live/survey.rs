//! The planner's own picture of a cluster, kept up to date at the cost of what has changed.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, ordmap, ordset::DiffItem};
use slotwise_model::{JobId, NodeName};
use slotwise_state::{Node, Standings};

use super::{Scene, line::Line, site::Site};

#[derive(Debug, Default)]
pub struct Survey {
    /// By the node's name.
    pub sites: Vec<Arc<Site>>,
    pub line: Line,
    /// Jobs that left the line on a proposal or a claim, and are back in it if that came to nothing.
    pub starting: Vec<JobId>,
    nodes: OrdMap<NodeName, Arc<Node>>,
    pending: OrdSet<JobId>,
    terms_revision: u64,
}

impl Survey {
    pub fn update(&mut self, scene: Scene, standings: &Standings) {
        let state = scene.state;
        if self.terms_revision != state.terms_revision() {
            *self = Self { terms_revision: state.terms_revision(), ..Self::default() };
        }

        let changed = self.pending.diff(state.pending()).map(|(DiffItem::Add(&id) | DiffItem::Remove(&id))| id);
        for id in changed.chain(self.starting.drain(..)).chain(state.claims().keys().copied()) {
            self.line.refile(id, scene, standings);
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
            let site = node.filter(|node| node.spec.cluster == *scene.cluster);
            let site = site.map(|node| Arc::new(Site::of(node, scene, standings)));
            match self.sites.binary_search_by(|site| site.node.name.cmp(name)) {
                Ok(index) => self.sites.splice(index..index + 1, site),
                Err(index) => self.sites.splice(index..index, site),
            };
        }
        self.nodes = state.nodes().clone();
    }
}
