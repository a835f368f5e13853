//! The port for agents and other replicas: who gets in, and what they may then call.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use slotwise_model::NodeName;
use slotwise_rpc::{Control, Enrolment, Gate, Holder, LONG_POLL, Purpose, Recovery};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::{
    agents::{self, NodeLink},
    enrolment::Porter,
    replica::Replica,
};

/// Connections that have not yet shown a certificate. Beyond this they are dropped, and agents dial again.
const STRANGERS_MAX: usize = 2048;
const STRANGER_STAY_MAX: Duration = LONG_POLL.saturating_mul(2);
/// An agent needs one. The rest is for connections that it has given up and that have yet to time out here.
const LINKS_PER_NODE_MAX: usize = 8;

struct Port {
    replica: Replica,
    gate: Gate,
}

/// Each of a node's links holds its counter.
#[derive(Default)]
pub(crate) struct Links(Mutex<BTreeMap<NodeName, Weak<()>>>);

pub(crate) async fn serve(mut listener: TcpListener, gate: Gate, replica: Replica) {
    let (port, lobby) = (Arc::new(Port { replica, gate }), Arc::new(Semaphore::new(STRANGERS_MAX)));
    loop {
        let (stream, from) = axum::serve::Listener::accept(&mut listener).await;
        if let Ok(place) = lobby.clone().try_acquire_owned() {
            let answering = port.clone().answer(stream, place);
            tokio::spawn(async move {
                answering.await.inspect_err(|error| tracing::debug!(%from, %error, "dropped a connection"))
            });
        }
    }
}

impl Port {
    async fn answer(self: Arc<Self>, mut stream: TcpStream, place: OwnedSemaphorePermit) -> io::Result<()> {
        let (replica, purpose) = (self.replica.clone(), self.gate.greet(&mut stream).await?);
        match purpose {
            Purpose::Authority => return self.gate.show_authority(stream).await,
            Purpose::Peer => stream = replica.consensus.adopt(stream)?,
            _ => {}
        }
        let (connection, holder) = self.gate.admit(stream, purpose).await?;
        match (purpose, holder) {
            (Purpose::Enrolment, _) => {
                timeout(STRANGER_STAY_MAX, connection.serve(Enrolment::serve(Porter(replica)))).await?
            }
            (Purpose::Recovery, _) => connection.serve(Recovery::serve(Porter(replica))).await,
            (Purpose::Peer, _) => replica.consensus.serve_peer(connection),
            (Purpose::Output, Some(Holder::Node(who))) => agents::take_output_line(connection, who, &replica).await?,
            (Purpose::Control, Some(Holder::Node(who))) => {
                drop(place);
                let _counted = replica.links.count(&who.node)?;
                connection.serve(NodeLink { replica, who }.serve()).await;
            }
            (purpose, holder) => unreachable!("the gate let {holder:?} in for {purpose:?}"),
        }
        Ok(())
    }
}

impl Links {
    pub fn nodes(&self) -> usize {
        self.0.lock().unwrap().values().filter(|counter| counter.strong_count() > 0).count()
    }

    fn count(&self, node: &NodeName) -> io::Result<Arc<()>> {
        let mut links = self.0.lock().unwrap();
        let counter = links.get(node).and_then(Weak::upgrade).unwrap_or_default();
        links.insert(node.clone(), Arc::downgrade(&counter));
        let too_many = || io::Error::other(format!("{node} has {LINKS_PER_NODE_MAX} connections already"));
        (Arc::strong_count(&counter) <= LINKS_PER_NODE_MAX).then_some(counter).ok_or_else(too_many)
    }
}
