//! A whole control plane on this machine: three replicas and some agents with simulated GPUs, each a real process.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::future::{join_all, try_join_all};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use slotwise_api as api;
use slotwise_client::{Client, Config, write_private};
use slotwise_files::Document;
use slotwise_model::{ClusterName, GpuType, Token};
use tokio::{
    process::Command,
    sync::{SetOnce, watch},
    time::{Instant, sleep},
};

pub const AUTHORITY: &str = "authority.pem";
pub const LOG: &str = "stderr.log";
pub const REPLICAS: usize = 3;
/// Below the ports that jobs get, and below those of outgoing connections.
const PORTS: std::ops::Range<u16> = 10_000..20_000;
const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);
const JOB_SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub struct Layout {
    pub nodes: usize,
    pub gpus: u32,
    /// Nodes are dealt to these in turn.
    pub clusters: Vec<ClusterName>,
    pub gpu_types: Vec<GpuType>,
    pub restart_delay: Duration,
}

/// What a folder has to remember to be resumed.
#[derive(Serialize, Deserialize)]
struct Memory {
    version: u32,
    token: Token,
    /// Of each replica's API, then of each one's RPC, then of each agent, and then of the gateway.
    ports: Vec<u16>,
}

pub struct Sandbox {
    folder: PathBuf,
    layout: Layout,
    memory: Memory,
    /// Agents start once there is one.
    join_token: SetOnce<Token>,
    members: BTreeMap<String, Member>,
    /// Where a replica or an agent is told that a replica is, if not where it listens.
    pub detours: BTreeMap<(String, String), String>,
    pub replica_flags: Vec<String>,
    pub environment: Vec<(&'static str, OsString)>,
    /// The last words of each process that failed while nobody was holding it down. Unset, they are printed.
    pub crashes: Option<RefCell<Vec<String>>>,
    /// Those of `memory`, until a replica is moved.
    ports: RefCell<Vec<u16>>,
    reserved: RefCell<Vec<UdpSocket>>,
    _lock: File,
}

#[derive(Default)]
struct Member {
    pid: Cell<Option<u32>>,
    /// It is not restarted while anyone has a receiver of this.
    holds: watch::Sender<()>,
    arguments: RefCell<Vec<String>>,
}

impl Sandbox {
    pub fn open(folder: &Path, layout: Layout) -> anyhow::Result<Self> {
        let made = fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
        let folder = made.with_context(|| format!("cannot make the folder {}", folder.display()))?;
        let lock = File::open(&folder)?;
        lock.try_lock().ok().with_context(|| format!("another `slotwise dev` is running in {}", folder.display()))?;
        let path = folder.join("dev.toml");
        let mut memory = match path.exists() {
            true => Document::toml(&path)?.parse()?,
            false => Memory { version: 1, token: found(&folder)?, ports: Vec::new() },
        };
        let (ports, reserved) = free_ports(&memory.ports, 2 * REPLICAS + layout.nodes + 1)?;
        memory.ports = ports;
        write_private(&path, &toml::to_string(&memory)?)?;
        let names = (0..REPLICAS).map(replica_name).chain((0..layout.nodes).map(node_name));
        let sandbox = Self {
            members: names.map(|name| (name, Member::default())).collect(),
            folder,
            layout,
            ports: memory.ports.clone().into(),
            memory,
            join_token: SetOnce::new(),
            detours: BTreeMap::new(),
            replica_flags: Vec::new(),
            environment: Vec::new(),
            crashes: None,
            reserved: reserved.into(),
            _lock: lock,
        };
        sandbox.withdraw_config();
        Ok(sandbox)
    }

    pub fn config(&self) -> Config {
        Config::new(
            self.memory.token.clone(),
            (0..REPLICAS).map(|index| format!("http://{}", self.address(index))).collect(),
            None,
        )
    }

    pub fn config_path(&self) -> PathBuf {
        self.folder.join("client.toml")
    }

    /// The file is there only while jobs can be taken, so a script can wait for it.
    fn withdraw_config(&self) {
        let _ = fs::remove_file(self.config_path());
    }

    /// Starts every process, and does `work` once jobs can be taken. However that ends, nothing is left running.
    pub async fn run<T>(
        &self,
        stop: impl Future<Output = ()>,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<Option<T>> {
        let replicas = (0..REPLICAS).map(|index| (replica_name(index), self.replica_arguments(index)));
        let agents = (0..self.layout.nodes).map(|index| (node_name(index), self.agent_arguments(index)));
        replicas.chain(agents).for_each(|(name, arguments)| _ = self.members[&name].arguments.replace(arguments));
        let mut children: Vec<_> = self.names().map(|name| Child { name: name.clone(), process: None }).collect();
        let ready_and_work = async {
            tokio::time::timeout(STARTUP_TIMEOUT, self.until_ready())
                .await
                .ok()
                .with_context(|| self.complaints())??;
            self.config().write(&self.config_path())?;
            work.await
        };
        let result = tokio::select! {
            biased;
            failed = try_join_all(children.iter_mut().map(|child| self.keep_alive(child))) => failed.map(|_| None),
            () = stop => Ok(None),
            done = ready_and_work => done.map(Some),
        };
        self.withdraw_config();
        // The agents go before the jobs, or they could start more.
        for child in &mut children {
            if let Some(process) = &mut child.process {
                process.kill().await?;
            }
            let _ = fs::remove_file(self.folder.join(&child.name).join("pid"));
        }
        let nodes: Vec<_> = (0..self.layout.nodes).map(|index| self.folder.join(node_name(index))).collect();
        join_all(nodes.iter().map(|node| slotwise_agent::stop_every_job(node, JOB_SHUTDOWN_GRACE))).await;
        result
    }

    /// Returns the id of the replica or agent, if it was running. One that dies of this is restarted like any other.
    pub fn signal(&self, name: &str, signal: Signal) -> Option<u32> {
        self.pid(name).filter(|&pid| Pid::from_raw(pid as i32).is_some_and(|pid| kill_process(pid, signal).is_ok()))
    }

    pub fn pid(&self, name: &str) -> Option<u32> {
        self.members.get(name)?.pid.get()
    }

    /// If it stops, it stays down until this is dropped.
    pub fn hold(&self, name: &str) -> watch::Receiver<()> {
        self.members[name].holds.subscribe()
    }

    /// From its next start a replica listens at new ports, of which nobody else is told. Returns its RPC address.
    pub fn give_new_ports(&self, name: &str) -> anyhow::Result<String> {
        let index = (0..REPLICAS).position(|index| replica_name(index) == name).context("it is no replica")?;
        let (new, reserved) = free_ports(&[], 2)?;
        self.reserved.borrow_mut().extend(reserved);
        [index, REPLICAS + index].into_iter().zip(new).for_each(|(slot, port)| self.ports.borrow_mut()[slot] = port);
        self.members[name].arguments.replace(self.replica_arguments(index));
        Ok(self.rpc_address(index))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.members.keys()
    }

    pub fn home(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn gateway_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.memory.ports[2 * REPLICAS + self.layout.nodes]).into()
    }

    pub fn rpc_address(&self, replica: usize) -> String {
        self.address(REPLICAS + replica)
    }

    async fn keep_alive(&self, child: &mut Child) -> anyhow::Result<()> {
        let (home, member) = (self.home(&child.name), &self.members[&child.name]);
        loop {
            fs::create_dir_all(&home)?;
            let log = File::options().create(true).append(true).open(home.join(LOG))?;
            let mut command = Command::new(std::env::current_exe()?);
            command
                .args(&*member.arguments.borrow())
                .args(["--with-parent", "--name", &child.name, "--dir"])
                .arg(&home);
            command.envs(self.environment.clone());
            if member.arguments.borrow()[0] == "agent" {
                command.env("SLOTWISE_JOIN", &self.join_token.wait().await.0);
            }
            // In a group of its own, so that Ctrl-C reaches only this process, which stops everything in order.
            command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
            let process =
                child.process.insert(command.spawn().with_context(|| format!("cannot start {}", child.name))?);
            write_private(&home.join("pid"), &format!("{}\n", process.id().expect("it has not been waited for")))?;
            member.pid.set(process.id());
            let status = process.wait().await?;
            member.pid.set(None);
            child.process = None;
            let was_sent = |signal| [Signal::KILL, Signal::TERM].map(Signal::as_raw).contains(&signal);
            if !status.success() && !status.signal().is_some_and(was_sent) && member.holds.is_closed() {
                let words = format!("{} stopped ({status}): {}", child.name, last_line(&home.join(LOG)));
                match &self.crashes {
                    Some(crashes) => crashes.borrow_mut().push(words),
                    None => eprintln!("{words}"),
                }
            }
            sleep(self.layout.restart_delay).await;
            member.holds.closed().await;
        }
    }

    async fn until_ready(&self) -> anyhow::Result<()> {
        let (client, started) = (Client::new(self.config())?, Instant::now());
        let wanted = api::NewJoinToken { name: "dev".parse()?, node: None, expires: None };
        loop {
            if !self.join_token.initialized()
                && let Ok(api::IssuedToken { token }) = client.post("join-tokens", &wanted).await
            {
                let _ = self.join_token.set(token);
            }
            if let (Ok(status), Ok(nodes)) =
                (client.get::<api::Status>("status").await, client.get::<Vec<api::Node>>("nodes").await)
            {
                // A node's skew is known once it has reported to this leader, whatever the log remembers of it.
                let heard = nodes.iter().filter(|node| node.clock_skew_s.is_some() && node.silent_since.is_none());
                let voters = status
                    .replicas
                    .iter()
                    .filter(|replica| replica.reachable && replica.role != api::ReplicaRole::Learner);
                // A resumed folder works with one replica broken, which is worth having but not worth settling for at once.
                let needed = if started.elapsed() < STARTUP_TIMEOUT / 6 { REPLICAS } else { REPLICAS - 1 };
                if voters.count() >= needed && heard.count() >= self.layout.nodes {
                    return Ok(());
                }
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    fn complaints(&self) -> String {
        let folder = self.folder.display();
        format!("the control plane did not come up in {STARTUP_TIMEOUT:?}: see {folder}/*/stderr.log")
    }

    fn address(&self, slot: usize) -> String {
        format!("127.0.0.1:{}", self.ports.borrow()[slot])
    }

    fn route(&self, from: String, replica: usize) -> String {
        self.detours.get(&(from, replica_name(replica))).cloned().unwrap_or_else(|| self.rpc_address(replica))
    }

    fn replica_arguments(&self, index: usize) -> Vec<String> {
        let own = [
            "server".into(),
            format!("--authority={}", self.folder.join(AUTHORITY).display()),
            format!("--api={}", self.address(index)),
            format!("--rpc={}", self.rpc_address(index)),
        ];
        let peers = (0..REPLICAS)
            .map(|peer| format!("--peer={}={}", replica_name(peer), self.route(replica_name(index), peer)));
        let no_way_round = (!self.detours.is_empty()).then(|| "--only-peers".into());
        own.into_iter().chain(peers).chain(no_way_round).chain(self.replica_flags.clone()).collect()
    }

    fn agent_arguments(&self, index: usize) -> Vec<String> {
        let Layout { gpus, clusters, gpu_types, .. } = &self.layout;
        // CPUs and memory are as generous as on a real GPU node.
        let mut arguments = vec![
            "agent".into(),
            "--address=127.0.0.1".into(),
            "--single-user".into(),
            format!("--port={}", self.memory.ports[2 * REPLICAS + index]),
            format!("--simulated-gpus={gpus}"),
            format!("--cpus={}", 16 * gpus.max(&4)),
            format!("--memory={}G", 128 * gpus.max(&4)),
        ];
        arguments.extend(clusters.iter().cycle().nth(index).map(|cluster| format!("--cluster={cluster}")));
        arguments.extend(gpu_types.iter().cycle().nth(index).map(|gpu_type| format!("--gpu-type={gpu_type}")));
        arguments.extend((0..REPLICAS).map(|replica| format!("--replica={}", self.route(node_name(index), replica))));
        arguments
    }
}

struct Child {
    name: String,
    process: Option<tokio::process::Child>,
}

pub fn replica_name(index: usize) -> String {
    format!("replica-{}", index + 1)
}

pub fn node_name(index: usize) -> String {
    format!("node-{}", index + 1)
}

fn last_line(log: &Path) -> String {
    fs::read_to_string(log).unwrap_or_default().lines().last().unwrap_or_default().into()
}

/// Founds the control plane as an operator would, and returns its first admin's token.
fn found(folder: &Path) -> anyhow::Result<Token> {
    let mut init = std::process::Command::new(std::env::current_exe()?);
    init.current_dir(folder).args(["init", "--dir", &replica_name(0), "--authority", AUTHORITY, "--expires=never"]);
    // Only the token is wanted from that file: the addresses change whenever a port is taken.
    let output = init.args(["--config=founder.toml", "--api=127.0.0.1:7400"]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_start_matches("error: "));
    let path = folder.join("founder.toml");
    let token = Config::read(&path)?.token;
    fs::remove_file(path)?;
    Ok(token)
}

/// The ports that were used before where those are free, so that clients need no new file.
///
/// A sandbox holds the UDP port of each number, which keeps others off the TCP port while its process is down.
fn free_ports(before: &[u16], count: usize) -> anyhow::Result<(Vec<u16>, Vec<UdpSocket>)> {
    let reserve = |port| {
        let reserved = UdpSocket::bind(("127.0.0.1", port)).ok()?;
        TcpListener::bind(("127.0.0.1", port)).ok().map(|_| (port, reserved))
    };
    let slots = (0..count).map(|slot| {
        let first = getrandom::u32()? as usize % PORTS.len();
        let mut candidates = before.get(slot).copied().into_iter().chain(PORTS.cycle().skip(first).take(PORTS.len()));
        candidates.find_map(reserve).with_context(|| format!("no port in {PORTS:?} is free on 127.0.0.1"))
    });
    slots.collect()
}
