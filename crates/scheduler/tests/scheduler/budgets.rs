use slotwise_model::{BudgetSpec, Manifest, Policy, Span, Timestamp};
use slotwise_scheduler::Obstacle;
use slotwise_state::{Author, Command, Standing, testing::parse};

use crate::cluster::{Cluster, Spec, at, gpus};

fn standing(cluster: &Cluster, budget: &str) -> Standing {
    let standings = cluster.world.state.standings(&parse("main"), cluster.world.now);
    standings.rows()[standings.row_of(Some(&parse(budget)))].clone()
}

fn looking_back(lookback: Span) -> Manifest {
    Manifest { policy: Policy { lookback: Some(lookback), ..Policy::default() }, ..Manifest::default() }
}

#[test]
fn a_team_that_idled_for_six_days_goes_first_on_the_seventh() {
    let mut cluster = Cluster::new(1, 8).with_budgets(&[("a", 1.0), ("b", 1.0)]);
    cluster.submit(gpus(8).budget("b").limit("6d1m"));
    cluster.wait("6d");
    let b = cluster.submit_many(8, gpus(1).budget("b").priority(10));
    let a = cluster.submit_many(8, gpus(1).budget("a").priority(1));
    cluster.wait("1m");
    assert_eq!((cluster.running(&a), cluster.running(&b)), (8, 0));
}

#[test]
fn every_attempt_of_a_job_that_is_preempted_three_times_is_charged() {
    let mut cluster = Cluster::new(1, 8).with_budgets(&[("a", 1.0)]);
    let job = cluster.submit(gpus(8).protected("1h").budget("a"));
    cluster.durations.insert(job, parse("90m"));
    for _ in 0..3 {
        cluster.submit_as("bob", gpus(8).limit("30m").priority(9).budget("a"));
        cluster.wait("90m");
    }
    cluster.wait("2h");
    assert_eq!(cluster.world.job(job).attempts.len(), 4);
    let accounts = cluster.world.state.ledger().accounts();
    let (_, ann) = accounts.iter().find(|(account, _)| account.user.as_str() == "ann").unwrap();
    assert_eq!(ann.hours(Timestamp::EPOCH, cluster.world.now), 8.0 * (3.0 + 1.5));
    assert_eq!(standing(&cluster, "a").used_gpu_hours, 8.0 * (3.0 + 1.5 + 1.5));
}

#[test]
fn the_look_back_window_is_never_zero_and_a_week_when_missing() {
    let mut cluster = Cluster::new(1, 8).with_budgets(&[("a", 1.0)]);
    let refusal = cluster.world.apply(Author::Scheduler, Command::Configure(Box::new(looking_back(Span::ZERO))));
    assert!(refusal.unwrap_err().to_string().contains("fairness needs a window"));
    cluster.submit(gpus(1).budget("a"));
    cluster.wait("9d");
    assert_eq!(standing(&cluster, "a").used_gpu_hours, 7.0 * 24.0);
}

#[test]
fn a_window_of_seconds_slides_too() {
    let mut cluster = Cluster::new(1, 8).with_budgets(&[("a", 1.0)]);
    cluster.world.configure(looking_back(parse("16.8s")));
    cluster.submit(gpus(1).budget("a").limit("10s"));
    cluster.wait("23.2s");
    assert_eq!(standing(&cluster, "a").used_gpu_hours, 3.6 / 3600.0);
}

#[test]
fn shares_hold_level_by_level_down_the_tree() {
    let shares = [("a", 1.0), ("a/x", 3.0), ("a/y", 1.0), ("b", 1.0), ("b/busy", 1.0), ("b/idle", 9.0)];
    let mut cluster = Cluster::new(2, 8).with_budgets(&shares);
    cluster.submit(gpus(8).budget("a").limit("1s"));
    cluster.submit(gpus(8).budget("b").limit("1s"));
    let jobs = ["a/x", "a/y", "b/busy"].map(|budget| cluster.submit_many(16, gpus(1).budget(budget)));
    cluster.wait("1s");
    assert_eq!(jobs.map(|jobs| cluster.running(&jobs)), [6, 2, 8]);
}

#[test]
fn two_budgets_that_each_need_everything_slice_it_ever_more_slowly() {
    let mut cluster = Cluster::new(1, 8).with_budgets(&[("a", 1.0), ("b", 3.0)]);
    ["a", "b"].into_iter().for_each(|budget| _ = cluster.submit(gpus(8).protected("1h").budget(budget)));
    cluster.wait("14d");
    let [a, b] = ["a", "b"].map(|budget| standing(&cluster, budget).used_gpu_hours);
    assert!((2.7..3.3).contains(&(b / a)), "{a} and {b}");
    assert!(cluster.evicted().len() < 336 / 3, "{} in 336 hours", cluster.evicted().len());
}

#[test]
fn a_budget_within_its_share_is_never_sliced() {
    let mut cluster = Cluster::new(2, 8).with_budgets(&[("a", 1.0), ("b", 1.0), ("c", 0.0001)]);
    cluster.submit(gpus(4).protected("1h").budget("a"));
    cluster.submit(gpus(8).protected("8h").budget("c"));
    cluster.wait("2h");
    let late = cluster.submit(gpus(8).budget("b"));
    cluster.wait("6h");
    assert_eq!((cluster.first_start(late), cluster.evicted().len()), (Some(at("8h")), 1));
}

#[test]
fn a_user_at_the_cap_waits_and_holds_nobody_up() {
    let mut cluster = Cluster::new(1, 8);
    let budget = BudgetSpec { max_gpus_per_user: Some(4), ..BudgetSpec::new(parse("a"), 1.0) };
    cluster.world.configure(Manifest { budgets: vec![budget], ..Manifest::default() });
    cluster.submit_many(2, gpus(4).budget("a").limit("1s"));
    cluster.submit_as("cy", gpus(4).budget("a").limit("2s"));
    let ann = cluster.submit_many(3, gpus(2).budget("a"));
    let bob = cluster.submit_as("bob", gpus(4).budget("a").priority(1));
    cluster.wait("1m");
    assert_eq!((cluster.running(&ann), cluster.is_running(bob)), (2, true));
    assert_eq!(cluster.reason(ann[2]).obstacle, Obstacle::UserCap { budget: parse("a") });
}

#[test]
fn dearer_gpus_are_charged_by_their_weight() {
    let mut cluster = Cluster::new(1, 8).with_budgets(&[("a", 1.0), ("b", 3.0)]);
    let policy = Policy { gpu_weights: [(parse("h100"), 2.5)].into(), ..Policy::default() };
    cluster.world.configure(Manifest { policy, ..Manifest::default() });
    cluster.submit(gpus(4).budget("a"));
    cluster.wait("2h");
    let a = standing(&cluster, "a");
    assert_eq!([a.held_gpus, a.used_gpu_hours, a.entitled_gpus, a.entitled_gpu_hours], [10.0, 20.0, 5.0, 10.0]);
}
