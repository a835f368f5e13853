//! The loop that watches Raft: it notices a fatal error, brings snapshots forward, and sets the metrics.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use crate::{Consensus, Failure, machine};

const INTERVAL: Duration = Duration::from_millis(250);
/// This much brings a snapshot forward, since the log is kept in memory and a restart applies all of it. A large state
/// waits for half of its own size, so that snapshots never write more than twice what the log does.
const LOG_BYTES_MAX: usize = 32 << 20;
/// So does a command that ran into a bug, which a mended version would apply differently; but no more often than this.
const SNAPSHOT_PAUSE_AFTER_BUG: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Monitor {
    pub consensus: Consensus,
    pub last_failed: Arc<AtomicU64>,
}

impl Monitor {
    pub async fn run(self) -> Result<Infallible, slotwise_actors::Failure> {
        let (consensus, mut not_before) = (&self.consensus, Instant::now());
        let snapshot = consensus.settings().folder.join(machine::FILE);
        metrics::counter!("slotwise_commands_failed_total").increment(0);
        loop {
            let metrics = consensus.metrics();
            if let Err(fatal) = &metrics.running_state {
                consensus.0.first_failure.raise(Failure::Raft(fatal.to_string()));
            }
            let saved = metrics.snapshot.map_or(0, |id| id.index);
            let has_failed = self.last_failed.load(Ordering::Relaxed) > saved && not_before <= Instant::now();
            let unsaved = consensus.0.log.bytes_after(saved);
            let snapshot_bytes = || std::fs::metadata(&snapshot).map_or(0, |file| file.len() as usize);
            if has_failed || (unsaved > LOG_BYTES_MAX && unsaved > snapshot_bytes() / 2) {
                not_before = Instant::now() + SNAPSHOT_PAUSE_AFTER_BUG;
                let _ = consensus.0.raft.trigger().snapshot().await;
            }
            metrics::gauge!("slotwise_raft_term").set(metrics.current_term as f64);
            metrics::gauge!("slotwise_raft_applied_index").set(metrics.last_applied.map_or(0, |id| id.index) as f64);
            metrics::gauge!("slotwise_leader").set(u8::from(consensus.leader_term().is_some()));
            metrics::gauge!("slotwise_clock_skew_seconds").set(consensus.skew_millis() as f64 / 1000.0);
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
