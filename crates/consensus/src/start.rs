//! Starting a replica of the log, and its loops.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Instant,
};

use slotwise_actors::{Supervised, Tree};
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
};

use crate::{
    Bootstrap, Consensus, Failure, Settings,
    archive::{self, Archive},
    clock::Clock,
    consensus::Inner,
    failure::FirstFailure,
    folder::{claim_folder, open_storage},
    machine::Raft,
    monitor::Monitor,
    network::Network,
    proposer::Proposer,
    routes::Routes,
};

impl Consensus {
    /// Opens the folder and takes part in Raft on `runtime`, which should have nothing else to do, for as long as
    /// the returned loops are kept.
    ///
    /// An `async fn` would be compiled in its caller's crate, and all of openraft with it.
    pub fn start(
        settings: Settings,
        runtime: Handle,
        tree: Tree,
    ) -> impl Future<Output = Result<(Self, Vec<Supervised>), Failure>> {
        let opening = runtime.spawn(Self::open(settings, tree));
        async { opening.await.map_err(|cause| Failure::Raft(cause.to_string()))? }
    }

    async fn open(settings: Settings, tree: Tree) -> Result<(Self, Vec<Supervised>), Failure> {
        let (folder, first_failure) = (&settings.folder, FirstFailure::default());
        let folder_lock = claim_folder(folder)?;
        let (log, machine) = open_storage(folder, &settings.member.name, &first_failure)?;
        let (id, state, bootstrap) = (log.header().id, machine.subscribe(), Bootstrap::read(folder)?);
        let (clock, last_failed) = (Arc::new(Clock::new()), machine.last_failed.clone());
        let routes = Routes::new(&settings);
        let network = Network { clock: clock.clone(), routes: routes.clone() };
        let accounting = folder.join(archive::FOLDER);
        let archive = Archive::open(accounting.clone()).map_err(|cause| Failure::unwritable(&accounting, cause))?;
        let stopped = |cause: &dyn std::fmt::Display| Failure::Raft(cause.to_string());
        let raft = Raft::new(id, Arc::new(settings.raft_config()?), network, log.clone(), machine).await;
        let raft = raft.map_err(|cause| stopped(&cause))?;
        // Starting has applied what was committed since the snapshot.
        clock.not_before(state.borrow().now());
        if bootstrap.is_some() && !raft.is_initialized().await.map_err(|cause| stopped(&cause))? {
            raft.initialize(BTreeMap::from([(id, settings.member.clone())])).await.map_err(|cause| stopped(&cause))?;
        }
        let (proposals, queue) = mpsc::unbounded_channel();
        let consensus = Self(Arc::new(Inner {
            proposals,
            settings,
            raft,
            log,
            clock,
            first_failure,
            leader_term: watch::Sender::new(None),
            admissions: tokio::sync::Mutex::new(()),
            state,
            confirmed: tokio::sync::Mutex::new(Instant::now()),
            leader_heard: Mutex::new(None),
            acknowledged: Mutex::new(None),
            runtime: Handle::current(),
            older_peers: 0.into(),
            routes,
            archived_up_to: archive.complete_up_to.into(),
            archive: archive.into(),
            _folder_lock: folder_lock,
        }));
        let (raft, heartbeat) = (consensus.0.raft.clone(), consensus.0.settings.heartbeat);
        let loops = vec![
            tree.spawn_loop(
                "raft-proposer",
                Proposer { raft, heartbeat, queue: Arc::new(queue.into()) },
                Proposer::run,
            ),
            tree.spawn_loop("raft-leader-term", consensus.clone(), Self::track_leader_term),
            tree.spawn_loop("raft-membership", consensus.clone(), Self::keep_membership),
            tree.spawn_loop("archiver", consensus.clone(), Self::keep_archive),
            tree.spawn_loop("raft-monitor", Monitor { consensus: consensus.clone(), last_failed }, Monitor::run),
        ];
        Ok((consensus, loops))
    }
}
