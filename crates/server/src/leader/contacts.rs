//! Each node's last heartbeat, and what running jobs are doing by those.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use slotwise_model::{AttemptId, Consumption, NodeName};
use slotwise_protocol::{Activity, GpuStatus};
use slotwise_state::{Attempt, State};
use tokio::sync::watch;

use crate::leader::leadership::Leadership;

/// An older heartbeat says nothing of the present.
const FRESH_FOR_HEARTBEATS: u32 = 3;

#[derive(Debug, Clone)]
pub(crate) struct Contact {
    pub heard: Instant,
    /// When the heartbeat before it was heard. This one was sent after that, however long it was on its way.
    pub heard_before: Option<Instant>,
    pub version: String,
    /// How far its clock is ahead of the control plane's.
    pub skew_millis: i64,
    pub gpus: Vec<GpuStatus>,
    pub activity: BTreeMap<AttemptId, Activity>,
    pub actor_restarts: u64,
    pub in_touch_for: Duration,
    pub full_disk: Option<String>,
    pub trust: u128,
}

pub(crate) type ByNode = HashMap<NodeName, Arc<Contact>>;

/// A view of what the node monitor has heard.
#[derive(Clone)]
pub(crate) struct Contacts {
    pub leadership: Leadership,
    pub by_node: watch::Receiver<ByNode>,
}

impl Contacts {
    pub fn of(&self, node: &NodeName) -> Option<Arc<Contact>> {
        self.by_node.borrow().get(node).cloned()
    }

    /// Of all the ranks that still run, if each has just been heard of. One that is at work speaks for them all.
    pub fn activity_of(&self, attempt: &Attempt) -> Option<Activity> {
        let fresh_for = FRESH_FOR_HEARTBEATS * self.leadership.heartbeat();
        let ranks = attempt.ranks.iter().filter(|rank| rank.exit.is_none()).map(|rank| {
            let contact = self.of(&rank.block.node).filter(|contact| contact.heard.elapsed() < fresh_for)?;
            contact.activity.get(&attempt.id).copied()
        });
        let ranks: Vec<_> = ranks.collect::<Option<_>>()?;
        let total: Option<f64> = ranks.iter().map(|rank| rank.utilization_percent).sum();
        Some(Activity {
            consumption: ranks.iter().fold(Consumption::default(), |sum, rank| sum + rank.consumption),
            idle_for: ranks.iter().map(|rank| rank.idle_for).min()?,
            quiet_for: ranks.iter().map(|rank| rank.quiet_for).min()?,
            utilization_percent: total.map(|total| total / ranks.len() as f64),
        })
    }

    pub fn has_hung(&self, state: &State, id: AttemptId) -> bool {
        let timeout = state.jobs().get(&id.job).and_then(|job| job.spec.contract.progress_timeout);
        timeout.zip(state.attempt(id)).is_some_and(|(timeout, attempt)| {
            attempt.stop.is_none() && self.activity_of(attempt).is_some_and(|activity| activity.quiet_for >= timeout)
        })
    }
}
