//! The actor that checks the node on a timer, and runs the repair hook and the burn-in when it is told to.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use slotwise_actors::{Actor, Mailbox, Message, NextTurn};
use slotwise_hooks as hooks;
use slotwise_model::{NodeName, Repair};
use tokio::sync::RwLock;

use crate::{
    NodeConfig, disk,
    gpu::{device::Gpus, monitor::PROBE_TIMEOUT},
    health::{infiniband, journal::INTERRUPTED},
    node::message::ToNode,
    watchdog::Watchdog,
};

const CHECK_INTERVAL_WHILE_STARTING: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) enum ToChecker {
    Period(u64),
    Repair(Repair),
    /// Whether the node is coming up, and so is checked more often.
    Starting(bool),
    BurnIn,
}

impl Message for ToChecker {
    type Topic = u8;

    fn topic(&self) -> u8 {
        match self {
            Self::Period(_) => 0,
            Self::Repair(_) => 1,
            Self::Starting(_) => 2,
            Self::BurnIn => 3,
        }
    }

    /// A repair or a burn-in is tried once.
    fn is_replayed(&self) -> bool {
        matches!(self, Self::Period(_) | Self::Starting(_))
    }
}

#[derive(Clone)]
pub(crate) struct CheckerHandles {
    pub name: NodeName,
    pub config: NodeConfig,
    /// The folder of the output that the agent keeps.
    pub outputs: PathBuf,
    pub gpus: Arc<dyn Gpus>,
    /// Probes share this. A repair has it alone, since a GPU cannot be reset while it is open.
    pub gpu_access: Arc<RwLock<()>>,
    pub node: Mailbox<ToNode>,
}

pub(crate) struct HealthChecker {
    handles: CheckerHandles,
    period: Option<u64>,
    /// Until it has ended.
    repair: Option<Repair>,
    burns_in: bool,
    is_starting: bool,
    checked_at: Option<Instant>,
}

impl HealthChecker {
    pub fn new(handles: CheckerHandles) -> Self {
        Self { handles, period: None, repair: None, burns_in: false, is_starting: false, checked_at: None }
    }

    async fn check(&self) {
        let CheckerHandles { name, config, outputs, node, .. } = &self.handles;
        let failure = match &config.check {
            Some(check) => hooks::run(check, &[("SLOTWISE_NODE", name.to_string())], config.script_timeout).await.err(),
            None => None,
        };
        node.send(ToNode::Checked {
            period: self.period,
            ports: infiniband::read_ports(infiniband::ADAPTERS.as_ref()),
            failure: failure.or_else(|| disk::why_full(outputs)),
        });
    }

    async fn repair(&self, hook: &Path, repair: &Repair) {
        let CheckerHandles { name, config, gpus, gpu_access, node, .. } = &self.handles;
        let (_alone, releasing) = (gpu_access.write().await, gpus.clone());
        // A driver that hangs is all the more in need of the hook.
        Watchdog::new(PROBE_TIMEOUT).call(move || releasing.release()).await;

        tracing::warn!(reason = repair.reason, "running the repair hook");
        let faulty = repair.gpus.iter().filter(|&index| index < gpus.count()).map(|index| gpus.device(index).uuid);
        let variables = [
            ("SLOTWISE_NODE", name.to_string()),
            ("SLOTWISE_REASON", repair.reason.clone()),
            ("SLOTWISE_FAULT_CLASS", repair.class.to_string()),
            ("SLOTWISE_GPU_UUIDS", Vec::from_iter(faulty).join(",")),
        ];
        let failure = hooks::run(hook, &variables, config.repair_timeout).await.err();
        tracing::warn!(failure, "the repair hook has ended");
        // Before the probes go on, so that the node actor can tell theirs from older ones.
        node.send(ToNode::Repaired { failure });
    }
}

impl Actor for HealthChecker {
    type Message = ToChecker;

    fn receive(&mut self, message: ToChecker) {
        match message {
            ToChecker::Period(period) => self.period = Some(period),
            ToChecker::Repair(repair) => self.repair = Some(repair),
            ToChecker::Starting(is_starting) => self.is_starting = is_starting,
            ToChecker::BurnIn => self.burns_in = true,
        }
    }

    async fn act(&mut self) -> NextTurn {
        if let (Some(hook), Some(repair)) = (&self.handles.config.repair_hook, &self.repair) {
            self.repair(hook, repair).await;
            (self.repair, self.checked_at) = (None, None);
        }
        let CheckerHandles { name, config, node, .. } = &self.handles;
        if let Some(burn_in) = config.burn_in.as_ref().filter(|_| self.burns_in) {
            tracing::info!("running the burn-in");
            let failure =
                hooks::run(burn_in, &[("SLOTWISE_NODE", name.to_string())], config.burn_in_timeout).await.err();
            node.send(ToNode::BurnedIn { failure });
            self.burns_in = false;
        }
        let interval =
            config.check_every.min(if self.is_starting { CHECK_INTERVAL_WHILE_STARTING } else { Duration::MAX });
        if self.checked_at.is_none_or(|at| at.elapsed() >= interval) {
            self.check().await;
            self.checked_at = Some(Instant::now());
        }
        Ok(self.checked_at.map(|at| interval.saturating_sub(at.elapsed())))
    }
}

impl Drop for HealthChecker {
    fn drop(&mut self) {
        if self.repair.is_some() {
            self.handles.node.send(ToNode::Repaired { failure: Some(INTERRUPTED.into()) });
        }
        if self.burns_in {
            self.handles.node.send(ToNode::BurnedIn { failure: Some("the burn-in was interrupted".into()) });
        }
    }
}
