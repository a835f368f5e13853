//! Where the replicas are: at the addresses that the agent was started with, and at those that leaders have told it of.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use slotwise_codec::Record;
use slotwise_protocol::Directory;
use tokio::sync::watch;

use crate::{attempts::folder::AgentFolder, shim::job_folder};

const FILE: &str = "replicas";

static LEARNT: Record<Learnt> = Record::new("Learnt", &[]);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Learnt {
    directory: Directory,
    /// For each configured address, the one under which the replica there is listed. The operator's way to it is kept.
    listed_as: BTreeMap<String, String>,
}

pub(crate) struct Replicas {
    configured: Vec<String>,
    folder: Arc<AgentFolder>,
    pub learnt: watch::Sender<Learnt>,
}

impl Replicas {
    /// What is unreadable is learnt again.
    pub fn open(folder: Arc<AgentFolder>, configured: Vec<String>) -> Self {
        let mut learnt = LEARNT.load(&folder.path().join(FILE)).ok().flatten().unwrap_or_default();
        learnt.listed_as.retain(|address, _| configured.contains(address));
        Self { configured, folder, learnt: watch::Sender::new(learnt) }
    }

    pub fn addresses(&self) -> BTreeSet<String> {
        let Learnt { directory, listed_as } = &*self.learnt.borrow();
        let others = directory.rpc.iter().filter(|&address| listed_as.values().all(|listed| listed != address));
        others.chain(&self.configured).cloned().collect()
    }

    pub fn note_listing(&self, address: &String, listed: String) {
        if self.configured.contains(address) && *address != listed {
            self.change(|learnt| drop(learnt.listed_as.insert(address.clone(), listed)));
        }
    }

    /// A follower's list may be stale, so it takes none away.
    pub fn add(&self, followers: Vec<String>) {
        self.change(|learnt| {
            let known = &mut learnt.directory.rpc;
            known.extend(Vec::from_iter(followers.into_iter().filter(|address| !known.contains(address))));
        });
    }

    /// Only a leader's is sure to be current.
    pub fn follow(&self, leaders: Directory) {
        let directory = Directory { own: String::new(), ..leaders };
        if !directory.rpc.is_empty() && self.change(|learnt| learnt.directory = directory.clone()) {
            // One that is starting or ending has no file.
            let attempts = self.folder.attempts().unwrap_or_default();
            attempts.values().for_each(|attempt| drop(job_folder::redirect(attempt, &directory)));
        }
    }

    fn change(&self, change: impl FnOnce(&mut Learnt)) -> bool {
        self.learnt.send_if_modified(|learnt| {
            let before = learnt.clone();
            change(learnt);
            let is_new = *learnt != before;
            if is_new && let Err(error) = LEARNT.save(&self.folder.path().join(FILE), learnt) {
                tracing::warn!(%error, "the replicas' addresses are in use, and are not saved");
            }
            is_new
        })
    }
}
