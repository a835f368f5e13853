//! Starting an agent, and what its actors share.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use slotwise_model::{
    Assignments, AttemptId, ClusterName, ControlPlaneId, Cpus, GpuSet, Memory, NodeName, NodeSpec, RackName,
};
use slotwise_rpc::{Identity, Load, supervision::Supervised};
use tokio::sync::{mpsc, watch};

use crate::{
    Gpus,
    folder::{AgentFolder, Ending},
    gpu::GpuActor,
    node::NodeActor,
    uplink::Uplink,
};

pub struct Settings {
    pub folder: PathBuf,
    pub name: NodeName,
    /// The RPC address of every replica.
    pub replicas: Vec<String>,
    pub cluster: ClusterName,
    pub rack: Option<RackName>,
    pub address: String,
    pub gpus: Arc<dyn Gpus>,
    /// Unset, the machine's own.
    pub cpus: Option<Cpus>,
    pub memory: Option<Memory>,
}

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("cannot use {}: {cause}", path.display())]
    Folder { path: PathBuf, cause: io::Error },
    #[error("another agent is running in {}: stop it, or give this one its own --dir", .0.display())]
    InUse(PathBuf),
    #[error("{} belongs to node {owner}: give that --name, or another --dir", path.display())]
    OtherNode { path: PathBuf, owner: NodeName },
    #[error("the control plane refuses this agent: {0}")]
    Refused(String),
}

pub(crate) struct Agent {
    pub folder: AgentFolder,
    pub identity: Identity,
    pub spec: NodeSpec,
    pub control_plane: Mutex<Option<ControlPlaneId>>,
    /// Unset until a leader has been heard. Silence changes nothing here.
    pub assigned: watch::Sender<Option<Assignments>>,
    pub seen: watch::Sender<Sight>,
    /// Apart from `seen`, because a new reading is no reason to report early.
    pub loads: Mutex<BTreeMap<AttemptId, Load>>,
    pub fatal: mpsc::Sender<AgentError>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Sight {
    pub unusable: GpuSet,
    pub attempts: BTreeMap<AttemptId, Seen>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Seen {
    Running { ready: bool },
    Ended(Ending),
}

impl Agent {
    /// Wakes the watchers only if `change` changed something.
    pub fn see(&self, change: impl FnOnce(&mut Sight)) {
        self.seen.send_if_modified(|sight| {
            let before = sight.clone();
            change(sight);
            *sight != before
        });
    }
}

/// Runs until the agent cannot go on. However it ends, its jobs are left running.
pub async fn run(settings: Settings) -> Result<std::convert::Infallible, AgentError> {
    let (folder, registration) = AgentFolder::claim(&settings.folder, &settings.name)?;
    let (gpus, machine) = (settings.gpus, rustix::system::sysinfo());
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let spec = NodeSpec {
        cluster: settings.cluster,
        rack: settings.rack,
        address: settings.address,
        gpus: gpus.count(),
        gpu_type: gpus.gpu_type(),
        simulated: gpus.are_simulated(),
        cpus: settings.cpus.unwrap_or(Cpus(cores * Cpus::ONE.0)),
        memory: settings.memory.unwrap_or(Memory((machine.totalram * u64::from(machine.mem_unit)) >> 20)),
    };
    let (fatal, mut failures) = mpsc::channel(1);
    let agent = Arc::new(Agent {
        folder,
        identity: Identity { node: settings.name, agent: registration.agent },
        control_plane: Mutex::new(registration.control_plane),
        assigned: watch::Sender::new(None),
        seen: watch::Sender::new(Sight { unusable: spec.resources().gpus, ..Sight::default() }),
        loads: Mutex::default(),
        spec,
        fatal,
    });

    // In this order the first report already has every GPU's health and every adopted attempt.
    let mut gpu_actors = Vec::new();
    for index in 0..gpus.count() {
        let actor = GpuActor { agent: agent.clone(), gpus: gpus.clone(), index };
        gpu_actors.push(Supervised::spawn(format!("gpu {index}"), actor).await);
    }
    let _node = Supervised::spawn("node", NodeActor(agent.clone())).await;
    let mut uplinks = Vec::new();
    for address in settings.replicas {
        uplinks.push(Supervised::spawn(format!("uplink to {address}"), Uplink { agent: agent.clone(), address }).await);
    }
    Err(failures.recv().await.expect("the agent holds a sender"))
}

/// Ends every job under the folder of an agent that has stopped: asks first, and kills what is left after `patience`.
pub async fn stop_every_job(folder: &Path, patience: Duration) -> io::Result<()> {
    let attempts = AgentFolder::attempts_in(folder)?;
    let mut shims = Vec::new();
    for attempt in attempts.values() {
        shims.extend(attempt.find_shim()?.inspect(|shim| shim.order_stop()));
    }
    let deadline = tokio::time::Instant::now() + patience;
    for shim in &shims {
        let _ = tokio::time::timeout_at(deadline, shim.gone()).await;
    }
    for shim in &shims {
        shim.order_kill();
        shim.gone().await;
    }
    Ok(())
}
