//! Prometheus metrics.

use std::time::Duration;

use axum::extract::State;
use metrics::gauge;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use slotwise_state::Presence;

use crate::replica::Replica;

const BUCKETS_SECONDS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0];
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) fn install() -> PrometheusHandle {
    let builder = PrometheusBuilder::new().set_buckets(&BUCKETS_SECONDS).expect("there are buckets");
    let handle = builder.install_recorder().expect("a process runs one replica");
    let kept_up = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            kept_up.run_upkeep();
        }
    });
    handle
}

/// Gauges of the state are read off it when they are asked for.
pub(crate) async fn render(State(replica): State<Replica>) -> String {
    let state = replica.consensus.state();
    let nodes = || state.nodes().values();
    let absent = nodes().filter(|node| node.presence != Presence::Up).count();
    gauge!("slotwise_jobs", "state" => "pending").set(state.pending().len() as f64);
    gauge!("slotwise_jobs", "state" => "running").set(state.running().len() as f64);
    gauge!("slotwise_nodes").set(nodes().len() as f64);
    gauge!("slotwise_nodes_silent").set(absent as f64);
    gauge!("slotwise_gpus").set(nodes().map(|node| node.spec.gpus).sum::<u32>());
    gauge!("slotwise_gpus_held").set(nodes().map(|node| node.held_gpus().len()).sum::<u32>());
    gauge!("slotwise_gpus_quarantined").set(nodes().map(|node| node.quarantined().len()).sum::<u32>());
    gauge!("slotwise_nodes_held_back").set(state.held_back().count() as f64);
    replica.metrics.render()
}
