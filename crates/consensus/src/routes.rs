//! The ways to the other replicas.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use slotwise_protocol::Link;
use tarpc::client::RpcError;

use crate::{Member, Settings, peer::PeerClient};

type ByAddresses = BTreeMap<Vec<String>, Arc<Route>>;

#[derive(Clone)]
pub(crate) struct Routes(Arc<(Settings, Mutex<ByAddresses>)>);

pub(crate) struct Route {
    /// Two connections to each address, so that a heartbeat never queues behind entries or a snapshot.
    links: Vec<[Link<PeerClient>; 2]>,
    /// Counts up as one address after another fails.
    turn: AtomicUsize,
}

impl Routes {
    pub fn new(settings: &Settings) -> Self {
        Self(Arc::new((settings.clone(), Mutex::default())))
    }

    /// First where the replica says that it is, since it may have moved. Then where `--peer` says, as behind NAT.
    pub fn to(&self, member: &Member) -> Arc<Route> {
        let (settings, routes) = &*self.0;
        let listed = settings.peers.get(&member.name);
        let own = Some(&member.rpc).filter(|_| !(settings.only_peers && listed.is_some()));
        let mut addresses = Vec::from_iter(own.into_iter().chain(listed).cloned());
        addresses.dedup();
        let new = |addresses: &Vec<String>| {
            let links =
                addresses.iter().map(|address| [(); 2].map(|()| Link::new(address.clone(), settings.dialer.clone())));
            Arc::new(Route { links: links.collect(), turn: 0.into() })
        };
        routes.lock().unwrap().entry(addresses).or_insert_with_key(new).clone()
    }
}

impl Route {
    pub async fn call<T, Reply>(&self, is_urgent: bool, call: impl FnOnce(PeerClient) -> Reply) -> io::Result<T>
    where
        Reply: Future<Output = Result<Result<T, String>, RpcError>>,
    {
        let turn = self.turn.load(Ordering::Relaxed);
        let answer = self.links[turn % self.links.len()][usize::from(is_urgent)].call(call).await;
        answer
            .and_then(|answer| answer.map_err(io::Error::other))
            .inspect_err(|_| _ = self.turn.fetch_max(turn + 1, Ordering::Relaxed))
    }
}
