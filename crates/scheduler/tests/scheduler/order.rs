use slotwise_model::{JobId, Manifest, Policy};
use slotwise_scheduler::{Planner, Strategy};
use slotwise_state::testing::parse;

use crate::cluster::{Cluster, Spec, at, gpus};

fn in_order_of_start(cluster: &Cluster, jobs: &[JobId]) -> Vec<usize> {
    let mut positions: Vec<usize> = (0..jobs.len()).collect();
    positions.sort_by_key(|&position| cluster.first_start(jobs[position]).unwrap());
    positions
}

#[test]
fn higher_priority_goes_first_and_then_the_older() {
    let mut cluster = Cluster::new(1, 1);
    let jobs = [5, 2, 9, 5, 9].map(|level| cluster.submit(gpus(1).limit("1m").priority(level)));
    cluster.wait("5m");
    assert_eq!(in_order_of_start(&cluster, &jobs), [0, 2, 4, 3, 1]);
}

#[test]
fn at_equal_priority_users_take_turns() {
    let mut cluster = Cluster::new(1, 1);
    let jobs = ["ann", "ann", "ann", "bob", "bob", "cy"].map(|user| cluster.submit_as(user, gpus(1).limit("10h")));
    cluster.wait("3d");
    assert_eq!(in_order_of_start(&cluster, &jobs), [0, 3, 5, 1, 4, 2]);
}

#[test]
fn waiting_lifts_the_lowest_priority_past_an_endless_stream_of_the_highest() {
    let mut cluster = Cluster::new(1, 1);
    cluster.submit(gpus(1).limit("90m").priority(10));
    let lowly = cluster.submit(gpus(1).limit("1h").priority(1));
    for _ in 0..80 {
        cluster.submit(gpus(1).limit("1h").priority(10));
        cluster.wait("1h");
    }
    assert_eq!(cluster.first_start(lowly), Some(at("72h30m")));
}

#[test]
fn free_jobs_come_after_all_funded_ones() {
    let mut cluster = Cluster::new(1, 1);
    cluster.submit(gpus(1).limit("1m"));
    let jobs = [gpus(1).protected("0").priority(10), gpus(1).priority(1)].map(|spec| cluster.submit(spec.limit("1m")));
    cluster.wait("5m");
    assert_eq!(in_order_of_start(&cluster, &jobs), [1, 0]);
}

#[test]
fn debug_jobs_skip_the_line_only_within_their_lane() {
    let mut cluster = Cluster::new(1, 8);
    cluster.submit(gpus(8).limit("1m"));
    let urgent = cluster.submit_many(8, gpus(1).priority(10));
    let debug = cluster.submit_many(8, gpus(1).protected("10m").priority(1));
    cluster.wait("1m");
    assert_eq!((cluster.running(&debug), cluster.running(&urgent)), (2, 6));
}

#[test]
fn fifo_lets_nothing_overtake() {
    let mut cluster = Cluster { planner: Planner::new(Strategy::Fifo), ..Cluster::new(1, 8) };
    let jobs =
        [gpus(4).limit("1h"), gpus(8).limit("1h"), gpus(1).limit("1m").priority(10)].map(|spec| cluster.submit(spec));
    cluster.wait("3h");
    assert_eq!(jobs.map(|job| cluster.first_start(job).unwrap()), [at("0"), at("1h"), at("2h")]);
}

#[test]
fn waiting_jobs_are_told_when_to_expect_their_start() {
    let mut cluster = Cluster::new(1, 1);
    let jobs = cluster.submit_many(3, gpus(1).limit("1h"));
    assert_eq!([1, 2].map(|index| cluster.reason(jobs[index]).expected_start), [Some(at("1h")), Some(at("2h"))]);
}

#[test]
fn the_job_that_should_end_sooner_goes_first_and_a_new_estimate_moves_it() {
    let mut cluster = Cluster::new(1, 1);
    cluster.submit(gpus(1).limit("1m"));
    let jobs = ["8h", "2h", "8h"].map(|limit| cluster.submit(gpus(1).limit(limit)));
    cluster.predicted.run_times.insert(jobs[2], parse("20m"));
    cluster.wait("1d");
    assert_eq!(in_order_of_start(&cluster, &jobs), [2, 1, 0]);
}

#[test]
fn with_preemption_off_a_job_that_asks_for_no_protection_still_goes_last() {
    let mut cluster = Cluster::new(1, 1);
    let policy = Policy { preemption: Some(false), ..Policy::default() };
    cluster.world.configure(Manifest { policy, ..Manifest::default() });
    cluster.submit(gpus(1).limit("1m"));
    let jobs = [gpus(1).protected("0").priority(10), gpus(1).priority(1)].map(|spec| cluster.submit(spec.limit("1m")));
    cluster.wait("5m");
    assert_eq!(in_order_of_start(&cluster, &jobs), [1, 0]);
}

#[test]
fn a_stream_of_short_jobs_does_not_keep_a_long_wide_one_waiting() {
    let mut cluster = Cluster::new(1, 8);
    cluster.submit(gpus(1).limit("10m"));
    let wide = cluster.submit(gpus(8));
    for _ in 0..20 {
        cluster.submit(gpus(1).limit("10m"));
        cluster.wait("3m");
    }
    assert!(cluster.first_start(wide).is_some_and(|start| start <= at("20m")));
}
