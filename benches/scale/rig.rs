//! A control plane, its swarm and its users, and what can be read off them.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::{FileTypeExt, MetadataExt},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use futures::{StreamExt, stream};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal, kill_process, pidfd_getfd, pidfd_open};
use serde_json::{Value, json};
use slotwise_api as api;
use slotwise_client::{Client, Config, new_key};
use slotwise_model::JobId;
use slotwise_state::testing::parse;
use socket2::{SockFilter, SockRef};

use crate::{
    flood,
    plane::{Plane, REPLICAS},
    swarm::{self, News},
};

/// Each has three connections, and a process may have as few as 20,000 files.
const NODES_A_PROCESS: usize = 6_250;
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Rig {
    pub plane: Plane,
    pub admin: Client,
    pub heard: Arc<Mutex<Heard>>,
    swarms: Vec<Child>,
}

/// From the swarm.
#[derive(Default)]
pub struct Heard {
    pub joins: usize,
    pub starts: BTreeMap<JobId, SystemTime>,
    pub touched: Vec<JobId>,
}

impl Rig {
    pub fn start() -> Self {
        let mut plane = Plane::found();
        plane.use_https();
        plane.start_replicas();
        let admin = Client::new(Config::read(&plane.config).unwrap()).unwrap();
        Self { plane, admin, heard: Arc::default(), swarms: Vec::new() }
    }

    /// Returns once they all take work.
    pub async fn add_swarm(&mut self, nodes: usize) {
        let (token, [_, leader]) = (self.plane.run("node token"), self.plane.leaders_addresses());
        // The last two nodes have a process each, so that they can die alone.
        let firsts = Vec::from_iter((0..nodes - 2).step_by(NODES_A_PROCESS).chain(nodes - 2..=nodes));
        for range in firsts.windows(2) {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args([swarm::ARGUMENT, &range[0].to_string(), &range[1].to_string()]);
            command.args([token.trim(), &leader]).args((1..=3).map(|n| format!("{}:74{n}1", self.plane.ip)));
            let mut swarm = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let (lines, heard) = (BufReader::new(swarm.stdout.take().unwrap()).lines(), self.heard.clone());
            std::thread::spawn(move || {
                for news in lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()) {
                    let mut heard = heard.lock().unwrap();
                    match news {
                        News::Joined => heard.joins += 1,
                        News::Started(job, at) => drop(heard.starts.insert(job, at)),
                        News::Touched(job) => heard.touched.push(job),
                    }
                }
            });
            self.swarms.push(swarm);
        }
        until("every node has joined", async || self.heard.lock().unwrap().joins >= nodes).await;
        until("every replica has every node", async || {
            let healths = self.admin.config().replicas.iter().map(|address| self.admin.health(address));
            futures::future::join_all(healths).await.iter().flatten().filter(|one| one.nodes_linked >= nodes).count()
                == 3
        })
        .await;
    }

    pub fn kill_a_node(&mut self) {
        let mut node = self.swarms.pop().unwrap();
        node.kill().unwrap();
        node.wait().unwrap();
    }

    /// It closes no connection, and its sockets drop all that comes, so that not even its kernel answers.
    pub fn cut_a_nodes_power(&self) {
        const RETURN: u16 = 6;
        let pid = Pid::from_child(self.swarms.last().unwrap());
        kill_process(pid, Signal::STOP).unwrap();
        let process = pidfd_open(pid, PidfdFlags::empty()).unwrap();
        for entry in fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).unwrap().flatten() {
            if fs::metadata(entry.path()).unwrap().file_type().is_socket() {
                let number = parse(entry.file_name().to_str().unwrap());
                let socket = pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).unwrap();
                SockRef::from(&socket).attach_filter(&[SockFilter::new(RETURN, 0, 0, 0)]).unwrap();
            }
        }
    }

    /// Named `user-0` and so on.
    pub async fn tokens(&self, users: usize) -> Vec<String> {
        let issue = async |number| {
            let user = Some(parse(&format!("user-{number}")));
            let new = api::NewToken { name: parse("bench"), user, role: None, expires: None };
            self.admin.post::<api::IssuedToken>("tokens", &new).await.unwrap().token.0
        };
        stream::iter(0..users).map(issue).buffered(16).collect().await
    }

    /// Each with its user's token.
    pub async fn submit_all<'a>(&self, jobs: impl Iterator<Item = (&'a str, Value)>) {
        flood::submit_all(&self.plane, self.admin.in_use().0.trim_start_matches("https://"), jobs).await;
    }

    pub async fn submit(&self, job: Value) -> JobId {
        self.admin.submit(&serde_json::from_value(job).unwrap(), &new_key().unwrap()).await.unwrap().id
    }

    pub async fn status(&self) -> api::Status {
        self.admin.get("status").await.unwrap()
    }

    /// From sending a job that fits, to its node being told to start it.
    async fn probe(&self, mut job: Value) -> Duration {
        job["name"] = swarm::PROBE.into();
        let (sent, id) = (SystemTime::now(), self.submit(job).await);
        until("a job that fits has started", async || self.heard.lock().unwrap().starts.contains_key(&id)).await;
        self.heard.lock().unwrap().starts[&id].duration_since(sent).unwrap()
    }

    /// `count` probes, each `every` so long after the last whatever became of that one, quickest first.
    pub async fn probes(&self, count: u32, every: Duration, job: impl Fn(usize) -> Value) -> Vec<Duration> {
        let probe = async |number| {
            tokio::time::sleep(every * number).await;
            self.probe(job(number as usize)).await
        };
        let mut waits = futures::future::join_all((0..count).map(probe)).await;
        waits.sort();
        waits
    }

    /// `VmRSS` is now, and `VmHWM` the most so far.
    pub fn memory_mib(&self, replica: &str, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.plane.pid(replica))).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        parse::<f64>(line.split_whitespace().nth(1).unwrap()) / 1024.0
    }

    pub fn most_memory_mib(&self, field: &str) -> f64 {
        REPLICAS.into_iter().map(|replica| self.memory_mib(replica, field)).fold(0.0, f64::max)
    }

    pub fn cpu_seconds(&self, replica: &str) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.plane.pid(replica))).unwrap();
        stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2).map(parse::<f64>).sum::<f64>() / 100.0
    }

    pub fn disk_mib(&self, replica: &str) -> f64 {
        let files = fs::read_dir(self.plane.path(replica)).unwrap().flatten().flat_map(|entry| entry.metadata());
        files.map(|file| file.blocks() as f64 / 2048.0).sum()
    }

    /// Panics if a job has been touched, or a node has fallen silent.
    pub fn assert_unharmed(&self) {
        assert_eq!(self.heard.lock().unwrap().touched, [], "jobs were touched");
        for replica in REPLICAS {
            assert!(!self.plane.read(&format!("{replica}.log")).contains("fallen silent"), "{replica} lost nodes");
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // Waiting closes its input.
        self.swarms.iter_mut().for_each(|swarm| drop(swarm.wait()));
        // A failure prints the replicas' logs, which have a few lines for every job.
        for log in REPLICAS.map(|replica| format!("{replica}.log")).iter().filter(|_| std::thread::panicking()) {
            let all = self.plane.read(log);
            let remarkable = all.lines().filter(|line| !line.contains(" INFO ") || line.contains("leading"));
            self.plane.write(log, &Vec::from_iter(remarkable.take(50)).join("\n"));
        }
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Of times in order.
pub fn percentile_ms(times: &[Duration], percent: usize) -> f64 {
    times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3
}

/// A job of one GPU that runs for `seconds`.
pub fn sleeper(seconds: u32, cluster: usize) -> Value {
    json!({ "command": ["sleep", seconds.to_string()], "clusters": [format!("cluster-{}", cluster % swarm::CLUSTERS)] })
}
