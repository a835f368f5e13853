use slotwise_model::{JobState, Manifest, Policy};
use slotwise_scheduler::Obstacle;
use slotwise_state::testing::block;

use crate::cluster::{Cluster, Spec, at, gang, gpus};

#[test]
fn a_job_yields_to_higher_priority_only_once_its_protection_is_over() {
    let mut cluster = Cluster::new(1, 8);
    let victim = cluster.submit(gpus(8).protected("2h"));
    let urgent = cluster.submit(gpus(8).priority(6));
    cluster.wait("3h");
    assert_eq!((cluster.first_start(urgent), cluster.evicted_jobs()), (Some(at("2h")), vec![victim]));
    assert_eq!(cluster.world.job(victim).state, JobState::Pending);
}

#[test]
fn a_free_job_yields_at_once_to_any_funded_one_and_never_to_a_free_one() {
    let mut cluster = Cluster::new(1, 1);
    let free = cluster.submit(gpus(1).protected("0").priority(2));
    cluster.submit(gpus(1).protected("0").priority(10));
    assert_eq!(cluster.evicted(), []);
    let funded = cluster.submit(gpus(1).priority(1));
    assert_eq!((cluster.is_running(funded), cluster.evicted_jobs()), (true, vec![free]));
}

#[test]
fn with_preemption_off_even_free_jobs_stay() {
    let mut cluster = Cluster::new(1, 1);
    cluster.submit(gpus(1).protected("0"));
    cluster
        .world
        .configure(Manifest { policy: Policy { preemption: Some(false), ..Policy::default() }, ..Manifest::default() });
    cluster.submit(gpus(1).priority(10));
    cluster.wait("5d");
    assert_eq!(cluster.evicted(), []);
}

#[test]
fn a_head_that_no_eviction_would_fit_evicts_nobody_and_blocks_nobody() {
    let mut cluster = Cluster::new(1, 8);
    cluster.submit(gpus(4).limit("10h"));
    cluster.submit(gpus(2).protected("0"));
    let head = cluster.submit(gpus(8).priority(10));
    let behind = cluster.submit(gpus(2).limit("1h"));
    cluster.wait("30m");
    assert_eq!((cluster.is_running(head), cluster.is_running(behind), cluster.evicted()), (false, true, vec![]));
}

#[test]
fn the_first_victims_gpus_stay_held_for_the_preemptor_across_a_failover() {
    let mut cluster = Cluster::new(1, 8);
    for grace in ["1s", "60s"] {
        cluster.submit(gpus(4).protected("0").grace(grace));
    }
    let preemptor = cluster.submit(gpus(8));
    cluster.wait("2s");
    cluster.fail_over();
    let opportunist = cluster.submit(gpus(1).limit("1s").priority(10));
    assert_eq!(cluster.reason(preemptor).obstacle, Obstacle::Starting);
    cluster.wait("1m");
    assert_eq!((cluster.first_start(preemptor), cluster.first_start(opportunist)), (Some(at("60s")), None));
}

#[test]
fn with_fixed_demand_evictions_reach_a_fixed_point() {
    let mut cluster = Cluster::new(2, 8).with_budgets(&[("a", 1.0), ("b", 1.0)]);
    let a = cluster.submit_many(16, gpus(1).protected("1h").budget("a"));
    let b = cluster.submit_many(16, gpus(1).protected("1h").budget("b"));
    cluster.wait("1d");
    assert_eq!((cluster.running(&a), cluster.running(&b), cluster.evicted().len()), (8, 8, 8));
    cluster.wait("1d");
    assert_eq!(cluster.evicted().len(), 8);
}

#[test]
fn a_ladder_of_priorities_evicts_only_its_lowest_rungs() {
    let mut cluster = Cluster::new(1, 4);
    let jobs = [1, 2, 3, 4].map(|level| cluster.submit(gpus(1).protected("1h").priority(level)));
    cluster.submit_many(2, gpus(1).protected("1h").priority(9));
    cluster.wait("2d");
    assert_eq!(cluster.evicted_jobs(), jobs[..2]);
}

#[test]
fn where_one_eviction_would_do_there_is_exactly_one() {
    let mut cluster = Cluster::new(2, 4);
    (0..4).for_each(|gpu| _ = cluster.place(gpus(1).protected("0"), &[block(0, gpu, 1)]));
    let one = cluster.place(gpus(4).protected("0").grace("1m"), &[block(1, 0, 4)]);
    cluster.submit(gpus(2));
    // The next job takes the rest of what is already being vacated.
    let second = cluster.submit(gpus(2));
    cluster.wait("1m");
    assert_eq!((cluster.evicted_jobs(), cluster.is_running(second)), (vec![one], true));
}

#[test]
fn a_gang_evicts_one_whole_gang_rather_than_halves_of_two() {
    let mut cluster = Cluster::new(4, 8);
    for nodes in [[0, 2], [1, 3]] {
        cluster.place(gang(2, 8).protected("0"), &nodes.map(|on| block(on, 0, 8)));
    }
    cluster.submit(gang(2, 8));
    assert_eq!(cluster.evicted().len(), 1);
}

#[test]
fn a_debug_job_takes_the_cheapest_gpu_that_is_past_its_protection_at_once() {
    let mut cluster = Cluster::new(4, 4);
    cluster.submit(gang(2, 4).protected("1h"));
    cluster.submit(gpus(4).protected("1h"));
    let cheapest = cluster.submit(gpus(1).protected("1h").priority(10));
    cluster.submit_many(3, gpus(1).protected("8h"));
    cluster.wait("2h");
    let debug = cluster.submit(gpus(1).protected("15m").priority(1));
    assert_eq!((cluster.is_running(debug), cluster.evicted_jobs()), (true, vec![cheapest]));
}

#[test]
fn an_overdue_job_gets_a_turn_among_jobs_that_never_end() {
    let mut cluster = Cluster::new(1, 1);
    cluster.submit(gpus(1).protected("1h").priority(10));
    let lowly = cluster.submit(gpus(1).protected("1h").priority(1));
    cluster.wait("4d");
    assert_eq!((cluster.first_start(lowly), cluster.evicted().len()), (Some(at("3d")), 2));
}

#[test]
fn a_much_shorter_job_preempts_one_that_can_resume_and_no_other() {
    for (resumable, limit, preempts) in [(true, "1h", true), (true, "30h", false), (false, "1h", false)] {
        let mut cluster = Cluster::new(1, 1);
        let mut long = gpus(1).protected("1h").limit("2d");
        long.contract.resumable = resumable;
        cluster.submit(long);
        let newcomer = cluster.submit(gpus(1).limit(limit));
        cluster.wait("2h");
        assert_eq!(cluster.first_start(newcomer), preempts.then(|| at("1h")), "{resumable} and {limit}");
    }
}

#[test]
fn a_wide_job_moves_a_narrow_one_that_has_somewhere_to_go() {
    for (protection, room) in [("0", true), ("20m", true), ("20m", false)] {
        let mut cluster = Cluster::new(2, 4);
        let narrow = cluster.place(gpus(1).protected(protection), &[block(0, 0, 1)]);
        let others = if room { 3 } else { 4 };
        cluster.place(gpus(others), &[block(1, 0, others)]);
        let wide = cluster.submit(gpus(4).protected(protection));
        cluster.wait("1h");
        assert_eq!((cluster.first_start(wide), cluster.is_running(narrow)), (room.then(|| at("30m")), true));
    }
}

#[test]
fn of_equal_victims_the_one_that_has_just_saved_goes() {
    for saver in 0..3 {
        let mut cluster = Cluster::new(1, 3);
        let jobs = cluster.submit_many(3, gpus(1).protected("1h"));
        cluster.wait("5h");
        let attempt = slotwise_model::AttemptId { job: jobs[saver], number: 1 };
        cluster.run(slotwise_state::Command::Checkpoint { attempt, loaded: false });
        cluster.submit(gpus(1).protected("5m"));
        assert_eq!(cluster.evicted_jobs(), [jobs[saver]]);
    }
}
