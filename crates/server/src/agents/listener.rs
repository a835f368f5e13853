//! The port for agents and other replicas: who gets in, and what they may then call.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use metrics::counter;
use slotwise_actors::Failure;
use slotwise_certificates::{Holder, Identity};
use slotwise_consensus::{Consensus, Unavailable};
use slotwise_protocol::{Acceptor, Connection, Control, Enrolment, Greeting, LONG_POLL, Purpose, Recovery};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::{
    agents::{enrolment::EnrolmentService, issuer::Issuer, node_link::NodeLink},
    capacity::REFUSED_FOR_LOAD,
    leader::handles::{LinkHandles, WhileLeading},
    links::Links,
};

const ENROLMENT_TIME_MAX: Duration = LONG_POLL.saturating_mul(2);

pub(crate) struct RpcListener {
    /// The lock is held by the one loop that accepts.
    pub socket: tokio::sync::Mutex<TcpListener>,
    pub acceptor: Acceptor,
    pub consensus: Consensus,
    pub leader: WhileLeading<LinkHandles>,
    pub issuer: Issuer,
    pub links: Links,
    /// Whoever finds no room for a handshake is dropped, and dials again.
    pub for_handshakes: Arc<Semaphore>,
    pub for_links: Arc<Semaphore>,
    pub for_output: Arc<Semaphore>,
}

pub(crate) async fn serve(port: Arc<RpcListener>) -> Result<Infallible, Failure> {
    let mut socket = port.socket.lock().await;
    loop {
        let (stream, from) = axum::serve::Listener::accept(&mut *socket).await;
        if let Ok(place) = port.for_handshakes.clone().try_acquire_owned() {
            let answering = port.clone().answer(stream, place);
            tokio::spawn(async move {
                answering.await.inspect_err(|error| tracing::debug!(%from, %error, "dropped a connection"))
            });
        }
    }
}

impl RpcListener {
    /// The handshake and the rarer purposes are boxed, or each node's task would have room for them as long as it lives.
    async fn answer(self: Arc<Self>, stream: TcpStream, handshaking: OwnedSemaphorePermit) -> io::Result<()> {
        let Some((connection, who, _place)) = Box::pin(self.receive(stream, handshaking)).await? else { return Ok(()) };
        let _counted = self.links.count(&who.node)?;
        connection
            .serve(
                NodeLink {
                    consensus: self.consensus.clone(),
                    leader: self.leader.clone(),
                    issuer: self.issuer.clone(),
                    who,
                    offer: Default::default(),
                }
                .serve(),
            )
            .await;
        Ok(())
    }

    /// Deals with any connection but a node's link, which it returns.
    async fn receive(
        &self,
        mut stream: TcpStream,
        _handshaking: OwnedSemaphorePermit,
    ) -> io::Result<Option<(Box<Connection>, Identity, OwnedSemaphorePermit)>> {
        let greeting @ Greeting { purpose, .. } = self.acceptor.greet(&mut stream).await?;
        let enrolment = EnrolmentService { leader: self.leader.clone(), issuer: self.issuer.clone() };
        let mut place = None;
        match purpose {
            Purpose::Authority => return self.acceptor.show_authority(stream).await.map(|()| None),
            Purpose::Peer => stream = self.consensus.adopt(stream)?,
            Purpose::Control => place = Some(self.for_links.clone().try_acquire_owned()),
            Purpose::Output => place = Some(self.for_output.clone().try_acquire_owned()),
            Purpose::Enrolment | Purpose::Recovery => {}
        }
        let has_room = place.as_ref().is_none_or(Result::is_ok);
        counter!(REFUSED_FOR_LOAD, "limit" => "nodes").increment((!has_room).into());
        let (connection, holder) = self.acceptor.admit(stream, greeting, has_room).await?;
        match (purpose, holder, place) {
            (Purpose::Enrolment, ..) => {
                timeout(ENROLMENT_TIME_MAX, connection.serve(Enrolment::serve(enrolment))).await?
            }
            (Purpose::Recovery, ..) => connection.serve(Recovery::serve(enrolment)).await,
            (Purpose::Peer, ..) => self.consensus.serve_peer(connection),
            (Purpose::Output, Some(Holder::Node(who)), Some(Ok(place))) => {
                let leader = self.leader.now().ok_or_else(|| io::Error::other(Unavailable))?;
                leader.leadership.state().node_of(&who.node, who.agent).map_err(io::Error::other)?;
                leader.outputs.keep(who.node, connection.client(), place);
            }
            (Purpose::Control, Some(Holder::Node(who)), Some(Ok(place))) => {
                return Ok(Some((Box::new(connection), who, place)));
            }
            (purpose, holder, _) => unreachable!("the handshake let {holder:?} in for {purpose:?}"),
        }
        Ok(None)
    }
}
