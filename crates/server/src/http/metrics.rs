//! Prometheus metrics.

use std::{convert::Infallible, time::Duration};

use axum::extract::State;
use metrics::{counter, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use slotwise_actors::Failure;
use slotwise_consensus::Role;
use slotwise_model::JobState;
use slotwise_state::Presence;

use crate::{
    capacity::REFUSED_FOR_LOAD,
    http::context::Context,
    leader::{delivery::is_short, demand::serving},
};

const BUCKETS_SECONDS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0];
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) fn install() -> PrometheusHandle {
    let builder = PrometheusBuilder::new().set_buckets(&BUCKETS_SECONDS).expect("there are buckets");
    let handle = builder.install_recorder().expect("a process runs one replica");
    gauge!("slotwise_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    // Prometheus sees no increase in a counter that first appears at 1.
    for name in ["slotwise_reigns_total", "slotwise_attempts_started_total", "slotwise_plans_refused_total"] {
        counter!(name).absolute(0);
    }
    for state in [JobState::Succeeded, JobState::Failed, JobState::Cancelled, JobState::Preempted, JobState::TimedOut] {
        counter!("slotwise_jobs_ended_total", "state" => state.to_string()).absolute(0);
    }
    for limit in ["rate", "calls", "connections", "bodies", "nodes"] {
        counter!(REFUSED_FOR_LOAD, "limit" => limit).absolute(0);
    }
    handle
}

pub(crate) async fn keep_up(handle: PrometheusHandle) -> Result<Infallible, Failure> {
    loop {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        handle.run_upkeep();
    }
}

/// Gauges of the state are read off it when they are asked for.
pub(crate) async fn render(State(replica): State<Context>) -> String {
    let state = replica.consensus.state();
    let totals = state.totals();
    let absent = state.unhealthy_nodes().filter(|node| {
        node.presence != Presence::Up && !node.is_in_maintenance() && !state.is_revoked(&node.name, node.agent)
    });
    gauge!("slotwise_jobs", "state" => "pending").set(state.waiting_count() as f64);
    gauge!("slotwise_jobs", "state" => "running").set(state.running().len() as f64);
    gauge!("slotwise_nodes").set(state.nodes().len() as f64);
    gauge!("slotwise_nodes_silent").set(absent.count() as f64);
    gauge!("slotwise_gpus").set(totals.gpus);
    gauge!("slotwise_gpus_held").set(totals.gpus_held);
    gauge!("slotwise_gpus_quarantined").set(totals.gpus_quarantined);
    gauge!("slotwise_nodes_held_back").set(state.held_back().count() as f64);
    gauge!("slotwise_nodes_up").set(totals.nodes_up);
    gauge!("slotwise_clusters_paused").set(state.pauses().len() as f64);
    let outlooks = replica.leader.now().map(|leader| leader.forecasts.borrow().clone()).unwrap_or_default();
    let short = state.services().iter().filter(|&(name, service)| {
        serving(&state, service).len() < service.spec.min_replicas as usize
            || is_short(&state, service, outlooks.get(name).and_then(|outlook| outlook.gpus_now))
    });
    gauge!("slotwise_services_short").set(short.count() as f64);
    gauge!("slotwise_jobs_held_by_restore").set(state.held_by_restore().count() as f64);
    gauge!("slotwise_last_backup_timestamp_seconds").set(state.backed_up_at().map_or(0.0, |at| at.as_secs_f64()));
    measure_replica(&replica);
    replica.metrics.render()
}

/// What only a leader knows is 0 on the others.
fn measure_replica(replica: &Context) {
    let (health, leader) = (replica.health(), replica.leader.now());
    gauge!("slotwise_ready").set(u8::from(health.ready));
    gauge!("slotwise_nodes_linked").set(health.nodes_linked as f64);
    gauge!("slotwise_disk_free_bytes").set(health.disk_free_bytes.map_or(f64::NAN, |bytes| bytes as f64));
    let replica_statuses = leader.iter().flat_map(|leader| leader.leadership.consensus.replica_statuses());
    let missing = replica_statuses.filter(|status| status.role != Role::Learner && !status.reachable);
    gauge!("slotwise_replicas_unreachable").set(missing.count() as f64);
    gauge!("slotwise_nodes_unfenced")
        .set(leader.as_ref().map_or(0, |leader| leader.fence_failures.borrow().len()) as f64);
    let of_agents = leader.map_or(0, |leader| {
        leader.contacts.by_node.borrow().values().map(|contact| contact.actor_restarts).fold(0, u64::saturating_add)
    });
    gauge!("slotwise_agent_actor_restarts").set(of_agents as f64);
    gauge!("slotwise_standing_by").set(u8::from(health.standing_by));
}
