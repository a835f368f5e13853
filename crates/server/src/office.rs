//! What a leader knows beyond the state. None of it is in the log, and the next leader learns it afresh.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Instant,
};

use slotwise_consensus::{Consensus, Reign, Unavailable};
use slotwise_forecast::runtime::Estimator;
use slotwise_model::{AttemptId, ClusterName, NodeName, ServiceName};
use slotwise_planner::live::{Outlook, Reasons};
use slotwise_rpc::{Activity, GpuStatus, NodeOutputClient};
use slotwise_state::{Author, Command, Outcome, Refusal, State};
use tokio::sync::watch;

use crate::demand::Signals;

pub(crate) struct Office {
    pub consensus: Consensus,
    pub reign: Reign,
    pub opened: Instant,
    pub contacts: Mutex<BTreeMap<NodeName, Contact>>,
    /// Why each node that is due to be fenced is not.
    pub fence_failures: Mutex<BTreeMap<NodeName, String>>,
    pub output_lines: watch::Sender<BTreeMap<NodeName, NodeOutputClient>>,
    pub signals: Mutex<BTreeMap<ServiceName, Signals>>,
    /// From the forecasters to the planners.
    pub outlook: watch::Sender<Outlook>,
    pub estimator: Mutex<Arc<Estimator>>,
    /// Why jobs wait by each cluster's latest plan, and the revision of the state that it was made from.
    pub plans: watch::Sender<BTreeMap<ClusterName, (u64, Reasons)>>,
}

/// A node's last heartbeat.
#[derive(Debug, Clone)]
pub(crate) struct Contact {
    pub heard: Instant,
    pub version: String,
    /// How far its clock is ahead of the control plane's.
    pub skew_millis: i64,
    pub gpus: Vec<GpuStatus>,
    pub activity: BTreeMap<AttemptId, Activity>,
}

impl Office {
    pub fn open(consensus: Consensus, reign: Reign) -> Self {
        Self {
            consensus,
            reign,
            opened: Instant::now(),
            contacts: Mutex::default(),
            fence_failures: Mutex::default(),
            output_lines: watch::Sender::default(),
            signals: Mutex::default(),
            outlook: watch::Sender::default(),
            estimator: Mutex::default(),
            plans: watch::Sender::default(),
        }
    }

    pub fn estimator(&self) -> Arc<Estimator> {
        self.estimator.lock().unwrap().clone()
    }

    /// Proposes a command in the scheduler's own name.
    pub async fn propose(&self, command: Command) -> Result<Result<Outcome, Refusal>, Unavailable> {
        self.consensus.propose(self.reign, Author::Scheduler, command).await
    }

    pub async fn read(&self) -> Result<Arc<State>, Unavailable> {
        self.consensus.read(self.reign).await
    }

    /// The first state in which `holds`, unless the reign ends before.
    pub async fn until(&self, mut holds: impl FnMut(&State) -> bool) -> Result<Arc<State>, Unavailable> {
        let mut states = self.consensus.watch_state();
        tokio::select! {
            state = states.wait_for(|state| holds(state)) => state.map(|state| state.clone()).map_err(|_| Unavailable),
            () = self.closed() => Err(Unavailable),
        }
    }

    pub async fn closed(&self) {
        let _ = self.consensus.watch_reign().wait_for(|reign| *reign != Some(self.reign)).await;
    }
}
