//! `slotwise server`: one replica.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::ensure;
use slotwise_model::{ReplicaName, Span};
use slotwise_server::Settings;
use tokio::runtime::Builder;

use crate::{
    config::host_and_port,
    daemon::{Daemon, allow_many_connections, termination},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    name: ReplicaName,
    /// Where it keeps its log and snapshot
    #[arg(long)]
    dir: PathBuf,
    /// Where to serve clients; loopback only
    #[arg(long, default_value = "127.0.0.1:7400", value_name = "IP:PORT")]
    api: SocketAddr,
    /// Where to serve agents and other replicas; loopback only
    #[arg(long, default_value = "127.0.0.1:7401", value_name = "IP:PORT")]
    rpc: SocketAddr,
    /// A replica and its RPC address. All of them can be given the same list
    #[arg(long = "peer", value_name = "NAME=HOST:PORT", value_delimiter = ',', value_parser = peer)]
    peers: Vec<(ReplicaName, String)>,
    /// The same on every replica, and longer than a round trip between them. A failover takes about six of these
    #[arg(long, default_value = "75ms", value_name = "DURATION")]
    heartbeat: Span,
    /// Log entries between snapshots
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = clap::value_parser!(u64).range(10..=1_000_000))]
    snapshot_every: u64,
    #[command(flatten)]
    daemon: Daemon,
}

fn peer(text: &str) -> Result<(ReplicaName, String), String> {
    let (name, address) = text.split_once('=').ok_or("write it like replica-2=127.0.0.1:7411")?;
    Ok((name.parse().map_err(|error| format!("{error}"))?, host_and_port(address)?))
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { name, dir, api, rpc, peers, heartbeat, snapshot_every, daemon } = args;
    ensure!((Span::from_millis(10)..=Span::from_secs(10)).contains(&heartbeat), "--heartbeat: give 10ms to 10s");
    ensure!(api.port() != 0 && rpc.port() != 0, "--api and --rpc need fixed ports, since others have to find them");
    daemon.start()?;
    allow_many_connections()?;
    let (peers, heartbeat) = (peers.into_iter().collect(), heartbeat.into());
    let settings = Settings { folder: dir, name, api, rpc, peers, heartbeat, snapshot_every };
    let raft = Builder::new_multi_thread().worker_threads(2).thread_name("raft").enable_all().build()?;
    let main = Builder::new_multi_thread().enable_all().build()?;
    let result =
        main.block_on(async { Ok(slotwise_server::run(settings, raft.handle().clone(), termination()?).await?) });
    // Whatever was acknowledged is on disk already, so nothing is worth waiting for.
    main.shutdown_background();
    raft.shutdown_background();
    result
}
