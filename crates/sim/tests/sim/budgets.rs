//! Run with `--nocapture` for the figures.

use slotwise_model::{Clusters, NodeSpec, Shape, Span};
use slotwise_sim::{Job, Outcome, Workload};
use slotwise_state::testing::parse;

use crate::workloads::{add_jobs, at, cluster, run, with_budgets};

fn held(outcome: &Outcome, budget: &str) -> f64 {
    outcome.figures.budgets.iter().find(|delivery| delivery.name.as_str() == budget).unwrap().held_gpu_hours
}

/// Three equal teams that each ask for two thirds of the cluster.
fn three_teams() -> Workload {
    let mut workload = with_budgets(cluster(12, "14d"), &[("a", 1.0), ("b", 1.0), ("c", 1.0)]);
    (1..).zip(["a", "b", "c"]).for_each(|(seed, team)| add_jobs(&mut workload, seed, 64.0, Some(team)));
    workload
}

#[test]
fn marking_everything_priority_10_gains_a_team_under_one_percent() {
    let (honest, mut gamed) = (three_teams(), three_teams());
    gamed.jobs.iter_mut().filter(|job| job.budget == Some(parse("a"))).for_each(|job| job.priority = parse("10"));
    let gain = held(&run(&gamed), "a") / held(&run(&honest), "a") - 1.0;
    println!("priority 10 gains {:.2}%", 100.0 * gain);
    assert!(gain < 0.01);
}

#[test]
fn a_parked_job_costs_its_own_team_alone() {
    let (before, mut workload) = (run(&three_teams()), three_teams());
    let parked = Job { budget: Some(parse("a")), ..Job::new("parked", at("0"), 8, parse("14d")) };
    workload.manifest.policy.max_min_runtime = Some(Span::FOREVER);
    workload.jobs.insert(0, parked);
    let after = run(&workload);
    let parked_gpu_hours = 8.0 * 14.0 * 24.0;
    let lost = |team| (held(&before, team) - held(&after, team)) / parked_gpu_hours;
    println!("its team's other work pays {:.1}% of a parked job", 100.0 * (1.0 + lost("a")));
    assert!(["a", "b", "c"].into_iter().all(|team| lost(team).abs() < 0.1));
}

#[test]
fn a_14_day_job_on_16_nodes_within_its_share_is_97_percent_productive() {
    let mut workload = with_budgets(cluster(32, "18d"), &[("a", 2.0), ("b", 1.0), ("c", 1.0)]);
    workload.jobs.push(Job {
        shape: Shape { nodes: 16, gpus: 8, ..Shape::default() },
        min_runtime: Some(parse("8h")),
        budget: Some(parse("a")),
        ..Job::new("large", at("3d"), 8, parse("14d"))
    });
    (1..).zip(["b", "c"]).for_each(|(seed, team)| add_jobs(&mut workload, seed, 32.0, Some(team)));
    // The two ask for more than the whole cluster, in a few long jobs because those are quick to simulate.
    for job in &mut workload.jobs[1..] {
        (job.duration, job.time_limit) = (Span::from_millis(5 * job.duration.as_millis()), Span::FOREVER);
    }
    let runs = run(&workload).schedule.jobs.swap_remove(0);
    let productive = 14.0 * 86_400.0 / runs.last().unwrap().end.since(at("3d")).as_secs_f64();
    println!("{:.1}% productive from its submission, in {} attempt(s)", 100.0 * productive, runs.len());
    assert!(productive >= 0.97 && runs.len() == 1);
}

#[test]
fn a_three_level_tree_over_three_clusters_converges_to_its_shares() {
    let leaves =
        [("r/vision/robots", 3.0), ("r/vision/cars", 1.0), ("r/speech", 1.0), ("p/ads", 1.0), ("p/search", 2.0)];
    let shares = [[("r", 3.0), ("r/vision", 2.0), ("p", 2.0)].as_slice(), &leaves].concat();
    let mut workload = Workload { measure_from: at("3d"), ..with_budgets(cluster(12, "14d"), &shares) };
    for (index, node) in workload.nodes.iter_mut().enumerate() {
        let (cluster, gpu_type) = [("east", "h100"), ("west", "a100"), ("north", "h100")][index / 4];
        *node = NodeSpec { cluster: parse(cluster), gpu_type: Some(parse(gpu_type)), ..node.clone() };
    }
    (1..).zip(leaves).for_each(|(seed, (leaf, _))| add_jobs(&mut workload, seed, 45.0, Some(leaf)));
    // One team can use only one cluster, and has to get its share there.
    let confined = workload.jobs.iter_mut().filter(|job| job.budget == Some(parse("p/ads")));
    confined.for_each(|job| job.clusters = Clusters::Named(vec![parse("west")]));

    let outcome = run(&workload);
    let total = held(&outcome, "r") + held(&outcome, "p");
    for budget in &outcome.figures.budgets {
        let part = budget.held_gpu_hours / total;
        println!("{}: {:.1}% for a share of {:.1}%", budget.name, 100.0 * part, 100.0 * budget.share);
        assert!((part - budget.share).abs() < 0.015);
    }
    let once_at_a_time = |runs: &Vec<slotwise_sim::Run>| runs.windows(2).all(|pair| pair[0].end <= pair[1].start);
    assert!(outcome.schedule.jobs.iter().all(once_at_a_time));
}
