//! The actor that takes in heartbeats, and finds the nodes that have fallen silent and the attempts that have hung.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use slotwise_actors::{Actor, Message, NextTurn};
use slotwise_model::{AttemptId, NodeName};
use slotwise_state::{Command, Presence};
use tokio::sync::watch;

use crate::leader::{
    contacts::{ByNode, Contact, Contacts},
    leadership::{Leadership, PATIENCE_MIN},
};
use crate::links::Links;

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// Of all nodes. The others look only at those that have lost their link.
const FULL_SWEEPS_A_HEARTBEAT: u32 = 4;
/// For an agent to be restarted, and dial again.
const LINK_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub(crate) struct Heard(pub NodeName, pub Arc<Contact>);

impl Message for Heard {
    type Topic = NodeName;

    fn topic(&self) -> NodeName {
        self.0.clone()
    }

    /// The contacts outlast a restart.
    fn is_replayed(&self) -> bool {
        false
    }
}

pub(crate) struct NodeMonitor {
    leadership: Leadership,
    by_node: watch::Sender<ByNode>,
    contacts: Contacts,
    /// Those of which there is new word.
    attempts: BTreeSet<AttemptId>,
    links: Links,
    next_sweep: Instant,
    next_full_sweep: Instant,
    /// How many nodes were held back from draining, so that each rise is logged once.
    held_back: usize,
}

impl Actor for NodeMonitor {
    type Message = Heard;

    fn receive(&mut self, Heard(node, mut contact): Heard) {
        Arc::make_mut(&mut contact).heard_before = self.contacts.of(&node).map(|last| last.heard);
        self.attempts.extend(contact.activity.keys());
        self.by_node.send_modify(|contacts| _ = contacts.insert(node, contact));
    }

    /// Silence is judged first, while no heartbeat waits unread.
    async fn act(&mut self) -> NextTurn {
        if self.next_sweep <= Instant::now() {
            self.next_sweep = Instant::now() + SWEEP_INTERVAL;
            self.sweep().await;
        }
        let state = self.leadership.state();
        for attempt in std::mem::take(&mut self.attempts).into_iter().filter(|&id| self.contacts.has_hung(&state, id)) {
            tracing::warn!(%attempt, "an attempt has hung");
            let _ = self.leadership.propose(Command::Hung { attempt }).await;
        }
        Ok(Some(self.next_sweep.saturating_duration_since(Instant::now())))
    }
}

impl NodeMonitor {
    pub fn new(leadership: Leadership, by_node: watch::Sender<ByNode>, links: Links) -> Self {
        let contacts = Contacts { leadership: leadership.clone(), by_node: by_node.subscribe() };
        Self {
            leadership,
            by_node,
            contacts,
            links,
            attempts: BTreeSet::new(),
            next_sweep: Instant::now(),
            next_full_sweep: Instant::now(),
            held_back: 0,
        }
    }

    async fn sweep(&mut self) {
        let (state, now) = (self.leadership.state(), Instant::now());
        let count = state.held_back().count();
        if std::mem::replace(&mut self.held_back, count) < count {
            tracing::error!(count, "automatic draining has stopped: too many nodes have faults; see `slotwise nodes`");
        }
        let is_up = |name: &NodeName| state.nodes().get(name).is_some_and(|node| node.presence == Presence::Up);
        let heard = |name: &NodeName| self.contacts.of(name).map(|contact| contact.heard);
        let mut nodes = self.links.lost_for(LINK_PATIENCE);
        nodes.retain(|name| heard(name).is_some_and(|heard| heard + PATIENCE_MIN < now) && is_up(name));
        if self.next_full_sweep <= now {
            self.next_full_sweep = now + self.leadership.heartbeat() / FULL_SWEEPS_A_HEARTBEAT;
            let (patience, began) = (self.leadership.patience(), self.leadership.began);
            nodes.extend(
                state
                    .nodes()
                    .keys()
                    .filter(|name| heard(name).unwrap_or(began) + patience < now && is_up(name))
                    .cloned(),
            );
        }
        nodes.sort();
        nodes.dedup();
        if let Some(first) = nodes.first() {
            tracing::warn!(count = nodes.len(), %first, "nodes have fallen silent");
            let _ = self.leadership.propose(Command::Silence { nodes }).await;
        }
    }
}
