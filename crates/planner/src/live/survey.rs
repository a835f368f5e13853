//! The planner's own picture of a cluster, kept up to date at the cost of what has changed.

use std::sync::Arc;

use imbl::{OrdSet, ordset::DiffItem};
use slotwise_model::JobId;
use slotwise_state::Standings;

use super::{Scene, line::Line, site::Site};

#[derive(Debug, Default)]
pub struct Survey {
    /// By the node's name.
    pub sites: Vec<Arc<Site>>,
    pub line: Line,
    /// Jobs that left the line on a proposal or a claim, and are back in it if that came to nothing.
    pub starting: Vec<JobId>,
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

        let mut count = 0;
        for node in state.nodes().values() {
            // A site keeps its node's record alive, so the state has to copy that record to change it.
            if self.sites.get(count).is_some_and(|site| Arc::ptr_eq(&site.node, node)) {
                count += 1;
            } else if node.spec.cluster == *scene.cluster {
                let replaced = self.sites[count..].iter().take_while(|site| site.node.name <= node.name).count();
                self.sites.splice(count..count + replaced, [Arc::new(Site::of(node, scene, standings))]);
                count += 1;
            }
        }
        self.sites.truncate(count);
    }
}
