//! Builders of workloads.

use std::f64::consts::PI;

use fastrand::Rng;
use slotwise_model::{BudgetSpec, ServiceSpec, Shape, Span, Timestamp};
use slotwise_sim::{Job, Outcome, Strategy, Workload, simulate, simulated_node};
use slotwise_state::testing::parse;

pub fn at(time: &str) -> Timestamp {
    Timestamp::EPOCH + parse(time)
}

/// Nodes of 8 GPUs, with no work yet.
pub fn cluster(nodes: usize, end: &str) -> Workload {
    let nodes = vec![simulated_node(8); nodes];
    Workload { end: at(end), grace: parse("20s"), restart_cost: parse("2m"), nodes, ..Workload::default() }
}

pub fn with_budgets(mut workload: Workload, shares: &[(&str, f64)]) -> Workload {
    workload.manifest.budgets = shares.iter().map(|&(name, share)| BudgetSpec::new(parse(name), share)).collect();
    workload
}

/// Adds resumable jobs of mixed sizes and priorities that ask for about `load` GPUs all the time.
pub fn add_jobs(workload: &mut Workload, seed: u64, load: f64, budget: Option<&str>) {
    let (mut rng, mut submit) = (Rng::with_seed(seed), Timestamp::EPOCH);
    while submit < workload.end {
        let (nodes, gpus) = rng.choice([(1, 1), (1, 1), (1, 1), (1, 2), (1, 4), (1, 4), (1, 8), (2, 8)]).unwrap();
        let duration = Span::from_mins(rng.i64(10..900));
        workload.jobs.push(Job {
            shape: Shape { nodes, gpus, ..Shape::default() },
            time_limit: duration + duration,
            min_runtime: Some(Span::from_hours(rng.i64(1..=4))),
            priority: rng.i64(1..=10).try_into().unwrap(),
            budget: budget.map(parse),
            ..Job::new(workload.jobs.len(), submit, gpus, duration)
        });
        submit = submit + Span::from_secs_f64(duration.as_secs_f64() * f64::from(nodes * gpus) / load);
    }
}

/// Adds a service whose demand swings daily up to `peak` GPUs at noon, with two weeks of history.
pub fn add_service(workload: &mut Workload, spec: ServiceSpec, peak: f64) {
    let mut rng = Rng::with_seed(peak as u64);
    let steps = -14 * 144..workload.end.as_millis() / 600_000;
    let level = |step: i64| peak * (0.55 - 0.45 * (step as f64 * PI / 72.0).cos());
    let demand = steps.map(|step| (Timestamp::from_secs(600 * step), (level(step) * (0.95 + 0.05 * rng.f64())).ceil()));
    workload.demand.push(demand.collect());
    workload.manifest.services.push(spec);
}

pub fn service(name: &str, gpus_per_replica: u32, max_replicas: u32, warmup: &str) -> ServiceSpec {
    let spec = ServiceSpec::new(parse(name), max_replicas);
    ServiceSpec { gpus_per_replica, warmup: parse(warmup), max_swaps: Some(16), ..spec }
}

pub fn run(workload: &Workload) -> Outcome {
    simulate(workload, Strategy::Horizon, |_| ()).unwrap()
}
