//! Dealing one fault to a sandbox, and healing it.

use std::{cell::RefCell, collections::BTreeSet, fs, time::Duration};

use anyhow::Context;
use fastrand::Rng;
use rustix::{io::Errno, process::Signal};
use slotwise_api::{self as api, Injection};
use slotwise_local::sandbox::{LOG, REPLICAS, Sandbox, node_name, replica_name};
use slotwise_model::Span;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    history::{Blow, now},
    network::{Impairment, Network, Way},
    preload::Preload,
    replacement::{replace_authority, until_moved},
    scenario::{Direction, Fault, Kind, Target, Turn},
    traffic::{CLUSTERS, EAST, GPUS},
    witness::{Witness, demand, until, until_replicated},
};

/// While another fault keeps the quorum away for longer, the last leader stands in.
const LEADER_PATIENCE: Duration = Duration::from_secs(1);

pub struct Dealer<'a> {
    sandbox: &'a Sandbox,
    network: &'a Network,
    preload: &'a Preload,
    witness: &'a Witness,
    leader: RefCell<String>,
    /// Whether a replica has been wiped, and not yet seen to vote again.
    wiped: Mutex<bool>,
}

impl<'a> Dealer<'a> {
    pub fn new(sandbox: &'a Sandbox, network: &'a Network, preload: &'a Preload, witness: &'a Witness) -> Self {
        Self { sandbox, network, preload, witness, leader: replica_name(0).into(), wiped: Mutex::new(false) }
    }

    /// Returns once it has healed, and a write has been acknowledged. A fault that finds no target is not recorded.
    ///
    /// Each thing that it waits for may take `limit`.
    pub async fn deal(&self, turn: Turn<'_>, limit: Span) -> anyhow::Result<()> {
        let (fault, mut rng) = (turn.fault, Rng::with_seed(turn.seed));
        let _one_wipe_at_a_time = if matches!(fault.kind, Kind::Wipe | Kind::Move | Kind::NewAuthority) {
            let safe = demand("all replicas vote and are up to date", limit, self.until_wipe_is_safe()).await;
            Some(safe.context("between one wipe and the next")?)
        } else {
            None
        };
        let leader = self.find_leader().await;
        let Some(blow) = self.aim(fault, leader, &mut rng) else { return Ok(()) };
        let index = self.witness.history.borrow().blows.len();
        self.witness.history.borrow_mut().blows.push(blow.clone());
        let record = |change: &dyn Fn(&mut Blow)| change(&mut self.witness.history.borrow_mut().blows[index]);
        let strike = async {
            demand(end_of(fault.kind), limit, self.strike(fault, &blow, turn.lasts.into(), &mut rng)).await?;
            record(&|blow| blow.healed = now());
            anyhow::Ok(())
        };
        let write = async {
            demand("a write is acknowledged", limit, self.witness.send(0)).await?;
            record(&|blow| blow.answered = Some(now()));
            Ok(())
        };
        // In this order, so that the write cannot get in before the fault.
        tokio::try_join!(biased; strike, write)
            .with_context(|| format!("the {} fault on {}", fault.kind, blow.targets.join(", ")))?;
        let successor = self.find_leader().await;
        record(&|blow| blow.leaders[1] = successor.clone());
        Ok(())
    }

    pub async fn undrain(&self, node: &str) -> anyhow::Result<()> {
        self.witness.client.order(&format!("nodes/{node}/undrain"), &api::Done {}).await
    }

    async fn until_wipe_is_safe(&self) -> anyhow::Result<impl Sized> {
        let mut wiped = self.wiped.lock().await;
        if std::mem::replace(&mut *wiped, true) {
            until_replicated(&self.witness.client).await?;
        }
        Ok(wiped)
    }

    async fn find_leader(&self) -> String {
        if let Ok(Ok(status)) = timeout(LEADER_PATIENCE, self.witness.client.get::<api::Status>("status")).await {
            self.leader.replace(status.leader.to_string());
        }
        self.leader.borrow().clone()
    }

    fn aim(&self, fault: &Fault, leader: String, rng: &mut Rng) -> Option<Blow> {
        let needs_a_process = !fault.kind.is_on_network() && !matches!(fault.kind, Kind::GpuFault | Kind::Wipe);
        let mut targets = choose(&fault.on, &leader, &[], rng);
        targets.retain(|name| !needs_a_process || self.sandbox.pid(name).is_some());
        let from = match &fault.from {
            Some(from) => choose(from, &leader, &targets, rng),
            None if fault.kind.is_on_network() => {
                let is_linked = |name: &&String| targets.iter().any(|target| self.are_linked(name, target));
                self.sandbox.names().filter(|name| !targets.contains(name)).filter(is_linked).cloned().collect()
            }
            None => Vec::new(),
        };
        let gpu = fault.xid.map(|_| rng.u32(..GPUS));
        let details = [
            fault.from.as_ref().map(|_| format!("from {}", from.join(", "))),
            fault.direction.map(|direction| if direction == Direction::In { "inbound" } else { "outbound" }.into()),
            fault.flap.map(|flap| format!("flapping every {flap}")),
            fault.by.map(|by| format!("by {by}")),
            fault.xid.zip(gpu).map(|(xid, gpu)| format!("XID {xid} on GPU {gpu}")),
        ];
        let (detail, leaders) =
            (details.into_iter().flatten().collect::<Vec<_>>().join(", "), [leader.clone(), leader]);
        let blow = Blow { from, gpu, detail, leaders, ..Blow::new(fault.kind, targets, now()) };
        let hits = if fault.kind.is_on_network() { self.ways(&blow, None).len() } else { blow.targets.len() };
        (hits > 0).then_some(blow)
    }

    fn are_linked(&self, one: &str, other: &str) -> bool {
        [(one, other), (other, one)]
            .iter()
            .any(|&(from, to)| self.sandbox.detours.contains_key(&(from.into(), to.into())))
    }

    fn ways(&self, blow: &Blow, direction: Option<Direction>) -> BTreeSet<Way> {
        let pairs = blow.targets.iter().flat_map(|target| blow.from.iter().map(move |other| (target, other)));
        let both = pairs
            .filter(|(target, other)| self.are_linked(target, other))
            .flat_map(|(target, other)| [(Direction::Out, target, other), (Direction::In, other, target)]);
        let wanted = both.filter(|(way, ..)| direction.is_none_or(|direction| direction == *way));
        wanted.map(|(_, from, to)| (from.clone(), to.clone())).collect()
    }

    async fn strike(&self, fault: &Fault, blow: &Blow, lasts: Duration, rng: &mut Rng) -> anyhow::Result<()> {
        let (sandbox, targets, healing) = (self.sandbox, &blow.targets, Instant::now() + lasts);
        let signal = |signal| targets.iter().for_each(|name| _ = sandbox.signal(name, signal));
        let hold = || targets.iter().map(|name| sandbox.hold(name)).collect::<Vec<_>>();
        match fault.kind {
            Kind::Kill | Kind::Wipe => {
                let _down = hold();
                signal(Signal::KILL);
                if fault.kind == Kind::Wipe {
                    self.wipe(&targets[0]).await?;
                }
                sleep_until(healing).await;
            }
            Kind::Pause => {
                signal(Signal::STOP);
                sleep_until(healing).await;
                signal(Signal::CONT);
            }
            Kind::Restart => {
                for name in targets {
                    let (old, next) =
                        (sandbox.signal(name, Signal::TERM), Instant::now() + lasts / targets.len() as u32);
                    until(async || Ok(old.is_none() || sandbox.pid(name).is_some_and(|pid| Some(pid) != old))).await?;
                    sleep_until(next).await;
                }
            }
            Kind::Partition | Kind::Delay => {
                let impairment = Impairment { ways: self.ways(blow, fault.direction), delay: fault.by.map(Into::into) };
                let phase = fault.flap.map_or(lasts, Into::into);
                while Instant::now() < healing {
                    self.network.impair(&impairment);
                    sleep_until(healing.min(Instant::now() + phase)).await;
                    self.network.mend(&impairment);
                    sleep_until(healing.min(Instant::now() + phase)).await;
                }
            }
            Kind::FullDisk => {
                // A replica stops at the first write that fails, and would again until there is room.
                let down = hold();
                self.preload_until(healing, targets, "errno", || Errno::NOSPC.raw_os_error().into()).await?;
                drop(down);
                for node in targets.iter().filter(|name| name.starts_with("node")) {
                    self.undrain(node).await?;
                }
            }
            Kind::ClockSkew => {
                let seconds = fault.by.unwrap_or(Span::ZERO).as_millis() / 1000;
                self.preload_until(healing, targets, "clock", || if rng.bool() { seconds } else { -seconds }).await?;
            }
            Kind::GpuFault => {
                let (gpu, xid) = blow.gpu.zip(fault.xid).expect("a GPU fault has both");
                let injection = Injection { gpu, fault: slotwise_model::Fault::Xid(xid) };
                self.witness.client.order(&format!("nodes/{}/inject", targets[0]), &injection).await?;
                sleep(lasts).await;
                self.undrain(&targets[0]).await?;
            }
            Kind::Move => {
                for name in targets {
                    let down = sandbox.hold(name);
                    sandbox.signal(name, Signal::KILL);
                    self.wipe(name).await?;
                    let address = sandbox.give_new_ports(name)?;
                    drop(down);
                    until_moved(&self.witness.client, &address).await?;
                }
            }
            Kind::NewAuthority => replace_authority(sandbox, &self.witness.client).await?,
            Kind::Transfer => unreachable!("no scenario can name it"),
        }
        Ok(())
    }

    async fn wipe(&self, name: &str) -> anyhow::Result<()> {
        until(async || Ok(self.sandbox.pid(name).is_none())).await?;
        for entry in fs::read_dir(self.sandbox.home(name))?.flatten().filter(|entry| entry.file_name() != LOG) {
            fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()))?;
        }
        Ok(())
    }

    async fn preload_until(
        &self,
        healing: Instant,
        targets: &[String],
        fault: &str,
        mut number: impl FnMut() -> i64,
    ) -> anyhow::Result<()> {
        let pids: Vec<_> = targets.iter().filter_map(|name| self.sandbox.pid(name)).collect();
        pids.iter().try_for_each(|&pid| self.preload.set(fault, pid, number()))?;
        sleep_until(healing).await;
        pids.iter().for_each(|&pid| self.preload.clear(fault, pid));
        Ok(())
    }
}

/// What [`Dealer::strike`] waits for, besides the clock.
fn end_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Restart => "each target has a new process",
        Kind::Move => "each target votes at its new address, and every agent has found it",
        Kind::NewAuthority => "every replica and node has the new authority, and the old is retired",
        Kind::Wipe => "the replica's process has gone",
        Kind::FullDisk => "the order to undrain is acknowledged",
        Kind::GpuFault => "the orders to raise the XID and to undrain are acknowledged",
        Kind::Kill | Kind::Pause | Kind::Partition | Kind::Delay | Kind::ClockSkew | Kind::Transfer => "it has healed",
    }
}

/// The names that `targets` stand for, each once, and none of those that are `taken`.
fn choose(targets: &[Target], leader: &String, taken: &[String], rng: &mut Rng) -> Vec<String> {
    let mut chosen = Vec::new();
    for target in targets {
        let (replicas, nodes) = ((0..REPLICAS).map(replica_name), 0..CLUSTERS.len());
        let mut names: Vec<_> = match target {
            Target::Leader => vec![leader.clone()],
            Target::Follower => replicas.filter(|name| name != leader).collect(),
            Target::Replicas => replicas.collect(),
            Target::Cluster => nodes.filter(|&index| CLUSTERS[index] == EAST).map(node_name).collect(),
            Target::Node | Target::Nodes => nodes.map(node_name).collect(),
        };
        names.retain(|name| !chosen.contains(name) && !taken.contains(name));
        match target {
            Target::Follower | Target::Node => chosen.extend(rng.choice(names)),
            _ => chosen.extend(names),
        }
    }
    chosen
}
