//! The connections of each node: how many it has, and since when it has had none.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use slotwise_model::NodeName;

/// An agent needs one. The rest is for connections that it has given up and that have yet to time out here.
const LINKS_PER_NODE_MAX: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Links(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    linked: HashMap<NodeName, usize>,
    lost_at: HashMap<NodeName, Instant>,
}

/// One link counts for as long as this is kept.
pub(crate) struct Counted(Links, NodeName);

impl Links {
    pub fn nodes(&self) -> usize {
        self.0.lock().unwrap().linked.len()
    }

    pub fn count(&self, node: &NodeName) -> io::Result<Counted> {
        let mut counts = self.0.lock().unwrap();
        counts.lost_at.remove(node);
        let links = counts.linked.entry(node.clone()).or_default();
        if *links == LINKS_PER_NODE_MAX {
            return Err(io::Error::other(format!("{node} has {LINKS_PER_NODE_MAX} connections already")));
        }
        *links += 1;
        Ok(Counted(self.clone(), node.clone()))
    }

    /// The nodes that have had no link for this long, or longer.
    pub fn lost_for(&self, span: Duration) -> Vec<NodeName> {
        let counts = self.0.lock().unwrap();
        counts.lost_at.iter().filter(|(_, at)| at.elapsed() >= span).map(|(node, _)| node.clone()).collect()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let (mut counts, node) = (self.0.0.lock().unwrap(), &self.1);
        let links = counts.linked.get_mut(node).expect("it was counted");
        *links -= 1;
        if *links == 0 {
            counts.linked.remove(node);
            counts.lost_at.insert(node.clone(), Instant::now());
        }
    }
}
