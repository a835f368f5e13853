//! A replica's settings, and the timers that follow from them.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use openraft::SnapshotPolicy;
use slotwise_model::ReplicaName;
use slotwise_protocol::Dialer;

use crate::{Failure, Member};

#[derive(Clone)]
pub struct Settings {
    pub folder: PathBuf,
    pub member: Member,
    pub dialer: Dialer,
    /// The RPC addresses of the other replicas.
    pub peers: BTreeMap<ReplicaName, String>,
    /// Whether to dial those alone, and not where each replica says that it is.
    pub only_peers: bool,
    /// Every other timer follows from this. It must be longer than a round trip between replicas.
    pub heartbeat: Duration,
    /// Entries from one snapshot to the next.
    pub snapshot_every: u64,
}

impl Settings {
    /// How long a leader goes without its quorum before it stops acting, and a replica without answering before it
    /// counts as unreachable.
    pub(crate) fn patience(&self) -> Duration {
        self.heartbeat * 14
    }

    /// A follower stands for election after the leader's lease, `election_timeout_max`, and then its own timeout.
    pub(crate) fn lease(&self) -> Duration {
        self.heartbeat * 10 / 3
    }

    pub(crate) fn raft_config(&self) -> Result<openraft::Config, Failure> {
        let millis = |duration: Duration| duration.as_millis() as u64;
        let config = openraft::Config {
            heartbeat_interval: millis(self.heartbeat),
            election_timeout_min: millis(self.heartbeat * 2),
            election_timeout_max: millis(self.lease()),
            // A replica that comes back, or is cut off one way, must not depose a leader that works.
            enable_pre_vote: Some(true),
            // A leader that can send but not hear must fall quiet, or no other is ever elected.
            quorum_loss_probe_interval: Some(millis(self.patience())),
            // A leader that restarts has to be elected like any other.
            enable_leader_restore: Some(false),
            // A follower whose disk lied about a write is mended, where by default the leader would panic.
            allow_log_reversion: Some(true),
            backoff: "50ms 50ms".into(),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(self.snapshot_every),
            // Enough for a follower that is a moment behind. An entry may be large.
            max_in_snapshot_log_to_keep: (self.snapshot_every / 10).min(256),
            install_snapshot_timeout: millis(Duration::from_secs(600)),
            ..openraft::Config::default()
        };
        config.validate().map_err(|cause| Failure::Raft(cause.to_string()))
    }
}
