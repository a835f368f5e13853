//! Starting an agent: its actors, and what each of them is given.

use std::{collections::BTreeMap, convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use slotwise_actors::{Mailbox, Tree};
use slotwise_certificates::JoinToken;
use slotwise_model::{ClusterName, Cpus, Feature, GpuType, Memory, NodeName, NodeSpec, RackName};
use slotwise_protocol::HEARTBEAT_INTERVAL;
use tokio::sync::{RwLock, mpsc, watch};

use crate::{
    AgentError, GpuSource, NodeConfig, RunAs,
    attempts::{
        activity::ActivityTracker,
        cores::Cores,
        folder::{AgentFolder, Intent},
        launcher::Launcher,
        output::OutputFiles,
        output_pruner, step_port,
    },
    gpu::{device::Gpus, monitor::GpuMonitor},
    health::{
        checker::{CheckerHandles, HealthChecker},
        journal::Journal,
    },
    lease::{file::LeaseFile, keeper::LeaseKeeper, witness::Touch},
    node::actor::{NodeActor, NodeHandles},
    shim::{
        cgroups::{Cgroups, Controller},
        forker::Forker,
    },
    stop_every_job,
    uplink::{certificate::NodeCertificate, login, replicas::Replicas, session::Uplink},
};

const REVOKED_GRACE: Duration = Duration::from_secs(10);

pub struct Settings {
    pub folder: PathBuf,
    pub name: NodeName,
    /// The RPC addresses of replicas. It learns of others from them.
    pub replicas: Vec<String>,
    pub token: Option<JoinToken>,
    pub login_socket: Option<PathBuf>,
    pub cluster: ClusterName,
    pub rack: Option<RackName>,
    pub address: String,
    /// At which it takes steps.
    pub port: Option<u16>,
    pub features: Vec<Feature>,
    /// The other names by which a job can run this binary.
    pub aliases: Vec<String>,
    pub gpus: GpuSource,
    /// Unset, what the GPUs call themselves.
    pub gpu_type: Option<GpuType>,
    /// Unset, the machine's own.
    pub cpus: Option<Cpus>,
    pub memory: Option<Memory>,
    pub config: NodeConfig,
}

/// Runs until the agent cannot go on. Its jobs are left running, unless it is revoked: they are then being run elsewhere.
pub async fn run(settings: Settings) -> Result<Infallible, AgentError> {
    let path = settings.folder.clone();
    let Err(error) = work(settings).await;
    if matches!(error, AgentError::Revoked(_)) {
        stop_every_job(&path, REVOKED_GRACE).await.map_err(|cause| AgentError::Folder { path, cause })?;
    }
    Err(error)
}

async fn work(settings: Settings) -> Result<Infallible, AgentError> {
    let Settings { folder: path, name, config, .. } = &settings;
    let folder = Arc::new(AgentFolder::claim(path)?);
    let (gpus, gpu_type) = settings.gpus.open(path, settings.gpu_type.clone()).await.map_err(AgentError::Gpus)?;
    let certificate = Arc::new(NodeCertificate::open(path, name, settings.token.clone())?);
    let devices: Vec<_> = (0..gpus.count()).map(|index| gpus.device(index)).collect();
    let cgroups = Cgroups::discover(&Vec::from_iter(devices.iter().filter_map(|device| device.minor)));
    let listener = step_port::listen(&folder, &settings.address, settings.port).await.map_err(AgentError::Port)?;
    let port = listener.local_addr().map_err(AgentError::Port)?.port();
    let spec = describe_node(&settings, &*gpus, gpu_type, &cgroups, port);
    let running = running_attempts(&folder).map_err(|cause| AgentError::Folder { path: path.clone(), cause })?;
    Journal::take_over(folder.path(), config.boot_timeout, !running.is_empty());
    let cores = Cores::discover();
    running.into_iter().for_each(|intent| cores.note(intent.attempt, intent.launch.resources.cpus, intent.cores));
    let launcher = Arc::new(Launcher {
        near_cores: (0..gpus.count()).map(|index| gpus.near_cores(index)).collect(),
        cores,
        node: name.clone(),
        agent: certificate.public_key().agent(),
        address: spec.address.clone(),
        folder: folder.clone(),
        config: config.clone(),
        devices,
        cgroups,
        forker: Forker::start(),
        program: std::env::current_exe().map_err(|cause| AgentError::Folder { path: "/proc".into(), cause })?,
        aliases: settings.aliases.clone(),
    });

    let (tree, node, status) = (Tree::root(), Mailbox::default(), watch::Sender::new(None));
    let handles = NodeHandles {
        own: node.clone(),
        gpus: (0..spec.gpus).map(|_| Mailbox::default()).collect(),
        checker: Mailbox::default(),
        activity: Mailbox::default(),
        lease: Mailbox::default(),
        status: status.clone(),
        launcher,
        certificate: certificate.clone(),
    };
    let (mut actors, gpu_access) = (Vec::new(), Arc::new(RwLock::new(())));
    for (index, mailbox) in (0..).zip(&handles.gpus) {
        let (gpus, gpu_access, node) = (gpus.clone(), gpu_access.clone(), node.clone());
        let monitor = move |_: &Tree| GpuMonitor::new(index, gpus.clone(), gpu_access.clone(), node.clone());
        actors.push(tree.spawn(format!("gpu {index}"), mailbox, monitor));
    }
    let checker = CheckerHandles {
        name: name.clone(),
        config: config.clone(),
        outputs: folder.outputs(),
        gpus,
        gpu_access,
        node: node.clone(),
    };
    actors.push(tree.spawn("health-checker", &handles.checker, move |_| HealthChecker::new(checker.clone())));
    let outputs =
        OutputFiles { node: name.clone(), folder: folder.clone(), run_as: config.run_as, turns: Arc::default() };
    let tracker = (outputs.clone(), node.clone());
    actors.push(tree.spawn("activity-tracker", &handles.activity, move |_| {
        ActivityTracker::new(tracker.0.clone(), tracker.1.clone())
    }));
    let (lease_file, keeper, touch) = (LeaseFile::in_folder(folder.path()), handles.lease.clone(), Touch::default());
    let (held, leases) = watch::channel(vec![lease_file.lease()]);
    actors.push(tree.spawn("lease-keeper", &keeper, move |_| LeaseKeeper::new(lease_file.clone(), held.clone())));
    actors.push(tree.spawn("node", &node, move |tree| NodeActor::new(handles.clone(), tree)));
    actors.push(tree.spawn_loop(
        "step-port",
        (Arc::new(listener), folder.clone(), touch.clone(), certificate.public_key().agent()),
        step_port::serve,
    ));
    actors.push(tree.spawn_loop("output-pruner", (folder.clone(), config.clone()), output_pruner::run));

    let (leader, heartbeat, (fatal, mut failures)) =
        (watch::Sender::new(None), watch::Sender::new(HEARTBEAT_INTERVAL), mpsc::channel(1));
    if let Some(path) = settings.login_socket {
        let listener = login::listen(&path).map_err(|cause| AgentError::Folder { path, cause })?;
        actors.push(tree.spawn_loop("login-socket", (Arc::new(listener), leader.subscribe()), login::serve));
        actors.push(tree.spawn_loop("accounts", leader.subscribe(), login::report_accounts));
    }
    let (status, replicas) = (status.subscribe(), Arc::new(Replicas::open(folder, settings.replicas)));
    let uplink = Uplink {
        address: String::new(),
        spec,
        certificate,
        replicas: replicas.clone(),
        outputs,
        node,
        status,
        leader,
        heartbeat,
        keeper,
        leases,
        touch,
        tree: tree.clone(),
        fatal,
    };
    let (mut uplinks, mut moves) = (BTreeMap::new(), replicas.learnt.subscribe());
    loop {
        let addresses = replicas.addresses();
        uplinks.retain(|address, _| addresses.contains(address));
        for address in addresses {
            let (name, uplink) = (format!("uplink {address}"), Uplink { address: address.clone(), ..uplink.clone() });
            uplinks.entry(address).or_insert_with(|| tree.spawn_loop(name, uplink, Uplink::run));
        }
        tokio::select! {
            Some(failure) = failures.recv() => return Err(failure),
            _ = moves.changed() => {}
        }
    }
}

fn running_attempts(folder: &AgentFolder) -> std::io::Result<Vec<Intent>> {
    let running = folder.attempts()?.into_values().filter(|attempt| matches!(attempt.find_shim(), Ok(Some(_))));
    Ok(running.filter_map(|attempt| attempt.intent().ok()?).collect())
}

fn describe_node(
    settings: &Settings,
    gpus: &dyn Gpus,
    gpu_type: Option<GpuType>,
    cgroups: &Cgroups,
    port: u16,
) -> NodeSpec {
    let (machine, cores) =
        (rustix::system::sysinfo(), std::thread::available_parallelism().map_or(1, usize::from) as u64);
    let enforced = [
        ("users", settings.config.run_as != RunAs::Agent),
        ("cpus", cgroups.enforces(Controller::Cpu) || cgroups.enforces(Controller::Cores)),
        ("memory", cgroups.enforces(Controller::Memory)),
        ("gpus", cgroups.enforces(Controller::Devices) || gpus.count() == 0),
    ];
    NodeSpec {
        unenforced: enforced.into_iter().filter(|(_, enforced)| !enforced).map(|(what, _)| what.into()).collect(),
        cluster: settings.cluster.clone(),
        rack: settings.rack.clone(),
        address: settings.address.clone(),
        gpus: gpus.count(),
        features: settings.features.iter().cloned().collect(),
        port,
        protocol: slotwise_codec::VERSION,
        gpu_type,
        simulated: gpus.are_simulated(),
        cpus: settings.cpus.unwrap_or(Cpus(cores * Cpus::ONE.0)),
        memory: settings.memory.unwrap_or(Memory((machine.totalram * u64::from(machine.mem_unit)) >> 20)),
    }
}
