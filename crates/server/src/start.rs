//! Starting a replica, and stopping it.

use std::{collections::BTreeMap, io, net::SocketAddr, num::NonZeroU32, path::PathBuf, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use slotwise_actors::{Mailbox, Tree};
use slotwise_certificates::{Authority, fingerprint};
use slotwise_consensus::{Consensus, Failure, Member};
use slotwise_model::{ReplicaName, Token, host_and_port};
use slotwise_protocol::{Acceptor, Dialer, RenewingCertificate};
use tokio::{
    net::{TcpListener, TcpSocket},
    runtime::Handle,
    sync::Semaphore,
};

use crate::{
    FenceHook,
    agents::{self, issuer::Issuer, listener::RpcListener},
    capacity::Capacity,
    http::{self, context::Replica, listener::ApiListener, throttle::Throttle},
    leader::{handles::WhileLeading, supervisor::Leader},
    links::Links,
    provider::Provider,
};

pub struct Settings {
    pub authority: Authority,
    /// Of the certificates that it signs, for itself and for nodes.
    pub certificate_life: Duration,
    /// The files of the operator's own certificate for the API, and of its key.
    pub api_certificate: Option<(PathBuf, PathBuf)>,
    /// What others call this machine. It stands in for an address of 0.0.0.0.
    pub host: String,
    pub folder: PathBuf,
    pub name: ReplicaName,
    pub api: SocketAddr,
    pub rpc: SocketAddr,
    pub peers: BTreeMap<ReplicaName, String>,
    pub only_peers: bool,
    /// For a provider that does not take public clients.
    pub sign_on_secret: Option<Token>,
    pub heartbeat: Duration,
    pub snapshot_every: u64,
    pub fence_hook: Option<FenceHook>,
    /// Of one user's calls, each second.
    pub rate_max: NonZeroU32,
    /// To the API.
    pub connections_max: usize,
}

/// Threads of their own, so that no flood of calls holds up a node's report, and nothing holds up Raft.
pub struct Runtimes {
    pub raft: Handle,
    pub api: Handle,
}

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] io::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Consensus(#[from] Failure),
}

/// Serves until `shutdown`, or until the replica's disk fails it. The box has all of it compiled in this crate.
pub fn run(
    settings: Settings,
    runtimes: Runtimes,
    shutdown: BoxFuture<'static, ()>,
) -> BoxFuture<'static, Result<(), ServerError>> {
    Box::pin(serve(settings, runtimes, shutdown))
}

async fn serve(settings: Settings, runtimes: Runtimes, shutdown: impl Future) -> Result<(), ServerError> {
    let Settings {
        authority,
        certificate_life,
        api_certificate,
        host,
        folder,
        name,
        api,
        rpc,
        peers,
        only_peers,
        sign_on_secret,
        heartbeat,
        snapshot_every,
        fence_hook,
        rate_max,
        connections_max,
    } = settings;
    let host_of =
        |address: SocketAddr| if address.ip().is_unspecified() { host.clone() } else { address.ip().to_string() };
    let (authority, hosts) = (Arc::new(authority), vec![host_of(api), host.clone(), "localhost".into()]);
    let own = RenewingCertificate::from_authority(authority.clone(), hosts, certificate_life)?;
    let (trust, has_own_certificate) = (fingerprint(&authority.trusted()), api_certificate.is_some());
    let api_tls = match api_certificate {
        Some((chain, key)) => Some(RenewingCertificate::from_files(chain, key)?),
        None => Some(own.clone()).filter(|_| !api.ip().is_loopback()),
    };
    let [api_address, rpc_address] = [api, rpc].map(|address| host_and_port(&host_of(address), address.port()));
    let member = Member {
        name,
        api: format!("http{}://{api_address}", if api_tls.is_some() { "s" } else { "" }),
        rpc: rpc_address,
    };
    let (acceptor, dialer) = (Acceptor::new(&authority, own.clone())?, Dialer::replica(&authority.trusted(), own)?);

    let (api_listener, rpc_listener, metrics) =
        (listen(api, &runtimes.api)?, listen(rpc, &Handle::current())?, http::metrics::install());
    let settings =
        slotwise_consensus::Settings { folder, member, dialer, peers, only_peers, heartbeat, snapshot_every };
    let (tree, capacity) = (Tree::root(), Capacity::of_this_process(connections_max));
    let (consensus, mut actors) = Consensus::start(settings, runtimes.raft, tree.clone()).await?;
    let (for_api, for_links, links) = (WhileLeading::default(), WhileLeading::default(), Links::default());
    let context = Arc::new(Replica {
        consensus: consensus.clone(),
        leader: for_api.clone(),
        throttle: Throttle::new(rate_max, capacity.callers.div_ceil(2)),
        metrics: metrics.clone(),
        tree: tree.clone(),
        links: links.clone(),
        authority: authority.clone(),
        trust,
        has_own_certificate,
        provider: Provider::new(sign_on_secret),
        audit_gate: Default::default(),
        has_fence_hook: fence_hook.is_some(),
    });
    let [for_handshakes, for_nodes, for_output] = [capacity.handshakes, capacity.nodes, capacity.output_connections]
        .map(|places| Arc::new(Semaphore::new(places)));
    let rpc_listener = RpcListener {
        socket: rpc_listener.into(),
        acceptor,
        consensus: consensus.clone(),
        leader: for_links.clone(),
        issuer: Issuer { authority: authority.clone(), life: certificate_life, trust },
        links: links.clone(),
        for_handshakes,
        for_links: for_nodes,
        for_output,
    };
    let api_listener =
        ApiListener::new(api_listener, api_tls.map(RenewingCertificate::api_acceptor).transpose()?, context, capacity);
    let leader =
        Leader { consensus: consensus.clone(), authority, links, fence_hook, for_api, for_links, tree: tree.clone() };
    actors.push(tree.spawn("leader", &Mailbox::default(), move |tree| Leader { tree: tree.clone(), ..leader.clone() }));
    actors.push(tree.spawn_loop("rpc-listener", Arc::new(rpc_listener), agents::listener::serve));
    actors.push(tree.spawn_loop("metrics-upkeep", metrics, http::metrics::keep_up));
    actors.push({
        let _on_its_threads = runtimes.api.enter();
        tree.spawn_loop("api-listener", Arc::new(api_listener), http::listener::serve)
    });
    tracing::info!(%api, %rpc, callers_max = capacity.callers, nodes_max = capacity.nodes, "listening");
    tokio::select! {
        failure = consensus.failure() => Err(failure.into()),
        _ = shutdown => {
            consensus.step_down().await;
            Ok(())
        }
    }
}

fn listen(address: SocketAddr, runtime: &Handle) -> Result<TcpListener, ServerError> {
    /// A fleet dials in bursts. The kernel cuts this to `net.core.somaxconn`.
    const BACKLOG: u32 = 4096;
    let _watched_by = runtime.enter();
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().map_err(|cause| ServerError::Listen(address, cause))
}
