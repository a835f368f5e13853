//! Light agents, thousands to a process. Each has its own key, joins with a token, keeps a TLS connection to every
//! replica and makes an agent's calls. Only its GPUs and its jobs are simulated: `sleep N` ends after N seconds.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    convert::Infallible,
    rc::Rc,
    time::{Duration, SystemTime},
};

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use slotwise_certificates::{Certificate, JoinToken, NodeKey};
use slotwise_model::{Assignments, AttemptId, Exit, JobId, Memory, NodeSpec, Observed, Order, Report, Span};
use slotwise_protocol::{
    Activity, ControlClient, Declined, Dialer, EnrolmentClient, GpuStatus, HEARTBEAT_INTERVAL, Heartbeat, NodeUpdate,
    Purpose, fetch_authority, long_poll, redial_pause, within,
};
use slotwise_state::testing::{node_spec, parse};
use tokio::{
    io::AsyncReadExt,
    sync::{Notify, Semaphore},
    task::{LocalSet, spawn_local},
    time::{Instant, sleep, timeout_at},
};

pub const ARGUMENT: &str = "swarm";
pub const CLUSTERS: usize = 8;
pub const GPUS: u32 = 8;
/// One node in this many has GPUs of the rarer type.
pub const RARE_ONE_IN: usize = 50;
pub const GPU_TYPES: [&str; 2] = ["h100", "l40"];
/// The start of a job with this name is told.
pub const PROBE: &str = "probe";
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// These nodes share one core, where real ones have their own for a handshake.
static HANDSHAKES: Semaphore = Semaphore::const_new(32);

/// What a swarm prints, one on each line.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    /// A node has reported to a leader, and has its assignments.
    Joined,
    Started(JobId, SystemTime),
    /// A running job was told to stop, or left its node's assignments.
    Touched(JobId),
}

fn tell(news: News) {
    println!("{}", serde_json::json!(news));
}

/// `arguments` are a range of node numbers, a join token, the leader's address, and every replica's. It runs until its
/// standard input ends.
pub async fn serve(arguments: &[String]) {
    let [first, end, token, leader, replicas @ ..] = arguments else { panic!("too few arguments") };
    let token: JoinToken = token.parse().unwrap();
    let authority = fetch_authority(leader, token.pin).await.unwrap();
    let nodes = LocalSet::new();
    for number in parse(first)..parse(end) {
        let (authority, token, leader, replicas) =
            (authority.clone(), token.clone(), leader.clone(), replicas.to_vec());
        nodes.spawn_local(async move {
            let node = Rc::new(Box::pin(Node::enrol(number, &authority, &token, &leader)).await);
            join_all(replicas.into_iter().map(|address| spawn_local(node.clone().keep_uplink(address)))).await
        });
    }
    let _ = nodes.run_until(tokio::io::stdin().read_u8()).await;
    std::process::exit(0)
}

struct Node {
    number: usize,
    spec: NodeSpec,
    dialer: Dialer,
    heartbeat: Cell<Duration>,
    revision: Cell<u64>,
    /// When each attempt ends, and how.
    attempts: RefCell<BTreeMap<AttemptId, (Instant, Exit)>>,
    changed: Notify,
}

impl Node {
    async fn enrol(number: usize, authority: &Certificate, token: &JoinToken, leader: &str) -> Self {
        let (_turn, key) = (HANDSHAKES.acquire().await, NodeKey::generate().unwrap());
        let spec = NodeSpec {
            cluster: parse(&format!("cluster-{}", number % CLUSTERS)),
            rack: Some(parse(&format!("rack-{}", number / CLUSTERS / 16))),
            gpu_type: Some(parse(GPU_TYPES[usize::from((number / CLUSTERS) % RARE_ONE_IN == 1)])),
            ..node_spec(GPUS)
        };
        let porter: EnrolmentClient =
            Dialer::anonymous(authority).unwrap().dial(leader, Purpose::Enrolment).await.unwrap().client();
        let name = parse(&format!("node-{number}"));
        let issued = porter.enrol(within(CALL_TIMEOUT), token.secret.clone(), name, key.public().clone(), spec.clone());
        let dialer = issued.await.unwrap().unwrap().dialer(&key).unwrap();
        let (revision, attempts, changed) = Default::default();
        Self { number, spec, dialer, heartbeat: HEARTBEAT_INTERVAL.into(), revision, attempts, changed }
    }

    async fn keep_uplink(self: Rc<Self>, address: String) {
        for failures in 1.. {
            let _ = self.serve_leader(&address).await;
            sleep(redial_pause(failures, self.heartbeat.get())).await;
        }
    }

    async fn serve_leader(&self, address: &str) -> anyhow::Result<Infallible> {
        let dial = async { (HANDSHAKES.acquire().await, self.dialer.dial(address, Purpose::Control).await).1 };
        let control: ControlClient = Box::pin(dial).await?.client();
        loop {
            match control.join(long_poll(self.heartbeat.get()), self.spec.clone()).await? {
                Err(Declined::NotLeader) => continue,
                joined => joined?,
            }
            let Err(error) = Box::pin(async { tokio::try_join!(self.report(&control), self.listen(&control)) }).await;
            if error.downcast_ref() != Some(&Declined::NotLeader) {
                return Err(error);
            }
        }
    }

    async fn report(&self, control: &ControlClient) -> anyhow::Result<Infallible> {
        let mut is_first = true;
        loop {
            let now = Instant::now();
            self.heartbeat.set(control.report(within(CALL_TIMEOUT), self.sight(now)).await??.interval);
            if std::mem::take(&mut is_first) {
                tell(News::Joined);
            }
            let next_end = self.attempts.borrow().values().map(|&(end, _)| end).filter(|&end| end > now).min();
            let next = next_end.into_iter().fold(now + self.heartbeat.get(), Instant::min);
            let _ = timeout_at(next, self.changed.notified()).await;
        }
    }

    fn sight(&self, now: Instant) -> Heartbeat {
        let attempts = self.attempts.borrow();
        let observed = attempts.iter().map(|(&id, (end, exit))| match *end > now {
            true => (id, Observed::Running { ready: true }),
            false => (id, Observed::Ended { exit: exit.clone(), ago: (now - *end).into(), epilog_failure: None }),
        });
        let gpu = |index| GpuStatus {
            uuid: format!("GPU-{:027x}-{index:08x}", self.number),
            memory: Some(Memory(80 << 10)),
            utilization_percent: Some(90),
            ..GpuStatus::default()
        };
        let busy = Activity {
            utilization_percent: Some(90.0),
            idle_for: Span::ZERO,
            quiet_for: Span::ZERO,
            consumption: Default::default(),
        };
        Heartbeat {
            actor_restarts: 0,
            in_touch_for: Span::ZERO,
            full_disk: None,
            trust: 0,
            version: env!("CARGO_PKG_VERSION").into(),
            report: Report { attempts: observed.collect(), ..Report::default() },
            sent_at: SystemTime::now().into(),
            loads: Vec::new(),
            gpus: (0..GPUS).map(gpu).collect(),
            activity: attempts.keys().map(|&id| (id, busy)).collect(),
        }
    }

    async fn listen(&self, control: &ControlClient) -> anyhow::Result<Infallible> {
        let mut after = None;
        loop {
            if let NodeUpdate::Assigned(heard) = control.assignments(long_poll(self.heartbeat.get()), after).await?? {
                after = Some(heard.revision);
                if heard.revision > self.revision.replace(heard.revision.max(self.revision.get())) {
                    self.obey(heard);
                }
            }
        }
    }

    fn obey(&self, heard: Assignments) {
        let (now, mut before) = (Instant::now(), self.attempts.take());
        for assignment in heard.attempts {
            let (id, known) = (assignment.attempt, before.remove(&assignment.attempt));
            let fate = match (assignment.order, known.clone()) {
                (Order::Run(_), Some(fate)) => fate,
                (Order::Run(launch), None) => {
                    if launch.name == PROBE {
                        tell(News::Started(id.job, SystemTime::now()));
                    }
                    (now + Duration::from_secs(parse(&launch.program.command[1])), Exit::SUCCESS)
                }
                (Order::Stop, Some((end, exit))) if end <= now => (end, exit),
                (Order::Stop, _) => {
                    tell(News::Touched(id.job));
                    (now, Exit::Stopped { code: 143 })
                }
            };
            if known.as_ref() != Some(&fate) {
                self.changed.notify_one();
            }
            self.attempts.borrow_mut().insert(id, fate);
        }
        before.into_iter().filter(|&(_, (end, _))| end > now).for_each(|(id, _)| tell(News::Touched(id.job)));
    }
}
