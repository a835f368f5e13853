//! `slotwise server`: one replica.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

use anyhow::ensure;
use slotwise_client::host_and_port;
use slotwise_model::{ReplicaName, Span, Token};
use slotwise_server::{FenceHook, Runtimes, Settings};
use tokio::runtime::{Builder, Runtime};

use crate::{
    admin::{
        agent::{bounded, program},
        init::read_authority,
    },
    daemon::{Daemon, allow_many_connections, termination},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    name: ReplicaName,
    /// Where it keeps its log and snapshot
    #[arg(long)]
    dir: PathBuf,
    /// The file from `slotwise init`, the same on every replica
    #[arg(long, default_value = "authority.pem", value_name = "FILE")]
    authority: PathBuf,
    /// Where to serve clients: HTTP on loopback, and HTTPS anywhere else
    #[arg(long, default_value = "127.0.0.1:7400", value_name = "IP:PORT")]
    api: SocketAddr,
    /// Where to serve agents and other replicas
    #[arg(long, default_value = "127.0.0.1:7401", value_name = "IP:PORT")]
    rpc: SocketAddr,
    /// A replica and its RPC address. Give all of them the same list: its own entry says what others call it
    #[arg(long = "peer", value_name = "NAME=HOST:PORT", value_delimiter = ',', value_parser = peer)]
    peers: Vec<(ReplicaName, String)>,
    /// The same on every replica, and longer than a round trip between them. A failover takes about six of these
    #[arg(long, default_value = "75ms", value_name = "DURATION")]
    heartbeat: Span,
    /// Your own certificate for the API, with its chain. It is read again every minute
    #[arg(long, requires = "api_key", value_name = "FILE")]
    api_certificate: Option<PathBuf>,
    /// Its key
    #[arg(long, requires = "api_certificate", value_name = "FILE")]
    api_key: Option<PathBuf>,
    /// How long the certificates that it signs last. Each is renewed after a third of that
    #[arg(long, default_value = "30d", value_name = "DURATION")]
    certificate_life: Span,
    /// Run with $SLOTWISE_NODE to make sure that a silent node has stopped. Its jobs are requeued only once this succeeds
    #[arg(long, value_name = "FILE", value_parser = program)]
    fence_hook: Option<PathBuf>,
    /// A fence hook that takes longer is killed, and has failed
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = bounded)]
    fence_timeout: Duration,
    /// Log entries between snapshots
    #[arg(long, default_value_t = 50_000, value_name = "N", value_parser = clap::value_parser!(u64).range(10..=1_000_000))]
    snapshot_every: u64,
    /// The most calls to the API that one user may make in a second
    #[arg(long, default_value = "20000", value_name = "N")]
    max_rate: NonZeroU32,
    /// The most connections to the API. A low limit on open files lowers it
    #[arg(long, default_value = "8192", value_name = "N")]
    max_connections: NonZeroUsize,
    /// The client secret for single sign-on, if the provider asks for one
    #[arg(long, value_name = "FILE", value_parser = secret)]
    sign_on_secret_file: Option<Token>,
    /// Reach replicas only as --peer says, and not where they list themselves
    #[arg(long, hide = true)]
    only_peers: bool,
    #[command(flatten)]
    daemon: Daemon,
}

fn secret(path: &str) -> std::io::Result<Token> {
    Ok(Token(std::fs::read_to_string(path)?.trim().into()))
}

fn peer(text: &str) -> Result<(ReplicaName, String), String> {
    let (name, address) = text.split_once('=').ok_or("write it like replica-2=127.0.0.1:7411")?;
    Ok((name.parse().map_err(|error| format!("{error}"))?, host_and_port(address)?))
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args {
        name,
        dir,
        authority,
        api,
        rpc,
        peers,
        heartbeat,
        api_certificate,
        api_key,
        certificate_life,
        snapshot_every,
        fence_hook,
        fence_timeout,
        max_rate,
        max_connections,
        sign_on_secret_file: sign_on_secret,
        only_peers,
        daemon,
    } = args;
    ensure!(
        (Span::from_secs(5)..=Span::from_days(730)).contains(&certificate_life),
        "--certificate-life: give 5s to 730d"
    );
    ensure!((Span::from_millis(10)..=Span::from_secs(10)).contains(&heartbeat), "--heartbeat: give 10ms to 10s");
    ensure!(api.port() != 0 && rpc.port() != 0, "--api and --rpc need fixed ports, since others have to find them");
    daemon.start()?;
    allow_many_connections()?;
    let peers = BTreeMap::from_iter(peers);
    let listed = peers.get(&name).and_then(|address| Some(address.rsplit_once(':')?.0.trim_matches(['[', ']']).into()));
    let settings = Settings {
        authority: read_authority(&authority)?,
        certificate_life: certificate_life.into(),
        api_certificate: api_certificate.zip(api_key),
        host: listed.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into()),
        folder: dir,
        name,
        api,
        rpc,
        peers,
        heartbeat: heartbeat.into(),
        snapshot_every,
        fence_hook: fence_hook.map(|program| FenceHook { program, timeout: fence_timeout }),
        sign_on_secret,
        only_peers,
        rate_max: max_rate,
        connections_max: max_connections.get(),
    };
    let raft = Builder::new_multi_thread().worker_threads(2).thread_name("raft").enable_all().build()?;
    let main = Builder::new_multi_thread().enable_all().build()?;
    let api = Builder::new_multi_thread().thread_name("api").enable_all().build()?;
    let runtimes = Runtimes { raft: raft.handle().clone(), api: api.handle().clone() };
    let result = main.block_on(async { Ok(slotwise_server::run(settings, runtimes, Box::pin(termination()?)).await?) });
    // Whatever was acknowledged is on disk already, so nothing is worth waiting for.
    [api, main, raft].into_iter().for_each(Runtime::shutdown_background);
    result
}
