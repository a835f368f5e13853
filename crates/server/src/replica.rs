//! Starting a replica, and stopping it.

use std::{collections::BTreeMap, io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::serve::ListenerExt;
use slotwise_consensus::{Consensus, Failure, Member};
use slotwise_model::ReplicaName;
use slotwise_rpc::{Purpose, accept, supervision::Supervised};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::watch,
    time::timeout,
};

use crate::{agents, api, leader::Leader, office::Office, telemetry};

pub struct Settings {
    pub folder: PathBuf,
    pub name: ReplicaName,
    pub api: SocketAddr,
    pub rpc: SocketAddr,
    pub peers: BTreeMap<ReplicaName, String>,
    pub heartbeat: Duration,
    pub snapshot_every: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(
        "{0} is not a loopback address. Connections are not encrypted, so a replica listens only on 127.x.x.x or ::1"
    )]
    NotLoopback(SocketAddr),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Consensus(#[from] Failure),
}

#[derive(Clone)]
pub(crate) struct Replica {
    pub consensus: Consensus,
    /// Open while this replica is the working leader.
    pub office: watch::Sender<Option<Arc<Office>>>,
}

impl Replica {
    /// The office, if it is open or opens within `patience`.
    pub async fn office_within(&self, patience: Duration) -> Option<Arc<Office>> {
        let mut office = self.office.subscribe();
        let is_current = |office: &Option<Arc<Office>>| {
            office.as_ref().is_some_and(|office| Some(office.reign) == self.consensus.reign())
        };
        timeout(patience, office.wait_for(is_current)).await.ok()?.ok()?.clone()
    }
}

/// Serves until `shutdown`, or until the replica's disk fails it. Raft gets `raft_runtime` to itself.
pub async fn run(settings: Settings, raft_runtime: Handle, shutdown: impl Future) -> Result<(), ServerError> {
    let Settings { folder, name, api, rpc, peers, heartbeat, snapshot_every } = settings;
    let (api_listener, rpc_listener, metrics) = (listen(api).await?, listen(rpc).await?, telemetry::install());
    let member = Member { name, api: api.to_string(), rpc: rpc.to_string() };
    let settings = slotwise_consensus::Settings { folder, member, peers, heartbeat, snapshot_every };
    let consensus = Consensus::start(settings, raft_runtime).await?;
    let replica = Replica { consensus: consensus.clone(), office: watch::Sender::new(None) };
    let _leader = Supervised::spawn("leader", Leader(replica.clone())).await;

    let api_listener = api_listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(api_listener, api::router(replica.clone(), metrics)).into_future());
    tokio::spawn(serve_rpc(rpc_listener, replica));
    tracing::info!(%api, %rpc, "listening");
    tokio::select! {
        failure = consensus.failure() => Err(failure.into()),
        _ = shutdown => {
            consensus.step_down().await;
            Ok(())
        }
    }
}

async fn listen(address: SocketAddr) -> Result<TcpListener, ServerError> {
    if !address.ip().is_loopback() {
        return Err(ServerError::NotLoopback(address));
    }
    TcpListener::bind(address).await.map_err(|cause| ServerError::Listen(address, cause))
}

async fn serve_rpc(mut listener: TcpListener, replica: Replica) {
    loop {
        // axum's way of accepting waits out a lack of file descriptors.
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        let answering = answer(stream, replica.clone());
        tokio::spawn(async { answering.await.inspect_err(|error| tracing::debug!(%error, "dropped a connection")) });
    }
}

async fn answer(mut stream: TcpStream, replica: Replica) -> io::Result<()> {
    match accept(&mut stream).await? {
        Purpose::Peer => replica.consensus.serve_peer(stream.into_std()?),
        Purpose::Control => agents::serve_control(stream, replica).await,
        Purpose::Output => agents::take_output_line(stream, &replica).await?,
    }
    Ok(())
}
