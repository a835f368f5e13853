//! A relay on every link to a replica's RPC port, which holds bytes back. It needs no root, and never sees inside TLS.
//!
//! A cut link neither answers nor hangs up, and what was sent over it arrives once it heals, as it does with TCP.

use std::{collections::BTreeSet, io, time::Duration};

use slotwise_local::sandbox::{REPLICAS, Sandbox, replica_name};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};

/// Past this many, the sender has to wait, as it would for a full window.
const CHUNKS_IN_FLIGHT: usize = 256;

/// From whom, and to whom, bytes travel.
pub type Way = (String, String);

#[derive(Debug, Clone, PartialEq)]
pub struct Impairment {
    pub ways: BTreeSet<Way>,
    /// Unset, nothing gets through.
    pub delay: Option<Duration>,
}

#[derive(Default)]
pub struct Network {
    impairments: watch::Sender<Vec<Impairment>>,
    _relays: JoinSet<()>,
}

impl Network {
    /// Leads all of the sandbox's links through relays.
    pub async fn lay(sandbox: &mut Sandbox) -> io::Result<Self> {
        let (impairments, mut relays) = (watch::Sender::new(Vec::new()), JoinSet::new());
        for name in sandbox.names().cloned().collect::<Vec<_>>() {
            for replica in (0..REPLICAS).filter(|&replica| replica_name(replica) != name) {
                let (listener, way) = (TcpListener::bind("127.0.0.1:0").await?, (name.clone(), replica_name(replica)));
                sandbox.detours.insert(way.clone(), listener.local_addr()?.to_string());
                let link = Link { way, impairments: impairments.subscribe() };
                relays.spawn(link.relay(listener, sandbox.rpc_address(replica)));
            }
        }
        Ok(Self { impairments, _relays: relays })
    }

    pub fn impair(&self, impairment: &Impairment) {
        self.impairments.send_modify(|all| all.push(impairment.clone()));
    }

    pub fn mend(&self, impairment: &Impairment) {
        self.impairments.send_modify(|all| {
            all.iter().position(|one| one == impairment).map(|index| all.remove(index));
        });
    }
}

/// One direction of a link.
#[derive(Clone)]
struct Link {
    way: Way,
    impairments: watch::Receiver<Vec<Impairment>>,
}

impl Link {
    async fn relay(self, listener: TcpListener, to: String) {
        loop {
            if let Ok((near, _)) = listener.accept().await {
                tokio::spawn(self.clone().connect(near, to.clone()));
            }
        }
    }

    async fn connect(mut self, near: TcpStream, to: String) -> io::Result<()> {
        self.until_open().await;
        let far = TcpStream::connect(to).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let back = Self { way: (self.way.1.clone(), self.way.0.clone()), ..self.clone() };
        let ((near_reader, near_writer), (far_reader, far_writer)) = (near.into_split(), far.into_split());
        let (there, back) = tokio::join!(self.carry(near_reader, far_writer), back.carry(far_reader, near_writer));
        there.and(back)
    }

    async fn carry(mut self, mut reader: OwnedReadHalf, mut writer: OwnedWriteHalf) -> io::Result<()> {
        let ((sender, mut in_flight), link) = (mpsc::channel(CHUNKS_IN_FLIGHT), self.clone());
        let take = async move {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = reader.read(&mut buffer).await
                && sender.send((Instant::now() + link.delay(), buffer[..length].to_vec())).await.is_ok()
            {}
            Ok(())
        };
        let deliver = async {
            while let Some((due, bytes)) = in_flight.recv().await {
                // Even a timer that is due costs a tick.
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                self.until_open().await;
                writer.write_all(&bytes).await?;
            }
            self.until_open().await;
            writer.shutdown().await
        };
        tokio::try_join!(take, deliver).map(drop)
    }

    fn delay(&self) -> Duration {
        self.impairments.borrow().iter().filter(|one| one.ways.contains(&self.way)).filter_map(|one| one.delay).sum()
    }

    async fn until_open(&mut self) {
        let cuts = |one: &Impairment| one.delay.is_none() && one.ways.contains(&self.way);
        let _ = self.impairments.wait_for(|all| !all.iter().any(cuts)).await;
    }
}
