use slotwise_model::{Span, Timestamp};
use slotwise_sim::{Ending, Estimates, Failures, Job, Schedule, Strategy, Workload, simulate, simulated_node};
use slotwise_state::testing::parse;

use crate::workloads::{add_jobs, add_service, at, cluster, run, service, with_budgets};

fn mixed() -> Workload {
    let mut workload = with_budgets(cluster(6, "3d"), &[("a", 1.0), ("b", 2.0)]);
    add_jobs(&mut workload, 1, 25.0, Some("a"));
    add_jobs(&mut workload, 2, 25.0, Some("b"));
    add_service(&mut workload, service("chat", 1, 24, "2m"), 20.0);
    workload
}

/// The runs that began before `moment`, with the ends that had come by then.
fn seen_by(schedule: &Schedule, moment: Timestamp) -> Vec<String> {
    let owners = schedule.services.iter().chain(&schedule.jobs).enumerate();
    let runs = owners.flat_map(|(owner, runs)| runs.iter().map(move |run| (owner, run)));
    let seen = runs.filter(|(_, run)| run.start < moment);
    seen.map(|(owner, run)| format!("{owner} {:?} {} {}", run.blocks, run.start, run.end.min(moment))).collect()
}

#[test]
fn changing_what_happens_after_a_moment_changes_nothing_before_it() {
    let (workload, moment) = (mixed(), at("36h"));
    let schedule = run(&workload).schedule;

    let mut other = workload.clone();
    for (job, runs) in other.jobs.iter_mut().zip(&schedule.jobs) {
        if job.submit >= moment {
            (job.submit, job.shape.gpus) = (job.submit + parse("7m"), 1);
        }
        if !runs.iter().any(|run| run.ended_by == Ending::Finished && run.end <= moment) {
            job.duration = job.time_limit;
        }
    }
    other.demand[0].iter_mut().filter(|(time, _)| *time >= moment).for_each(|(_, gpus)| *gpus = 24.0 - *gpus);
    let changed = run(&other).schedule;

    assert!(seen_by(&schedule, moment).len() > 50);
    assert_eq!(seen_by(&schedule, moment), seen_by(&changed, moment));
    assert_ne!(seen_by(&schedule, moment + parse("1h")), seen_by(&changed, moment + parse("1h")));
}

#[test]
fn a_preempted_job_holds_its_gpus_for_the_grace_and_pays_for_its_restart() {
    let mut workload = cluster(1, "10h");
    workload.jobs = vec![
        Job { min_runtime: Some(Span::ZERO), ..Job::new("free", at("0"), 8, parse("2h")) },
        Job::new("funded", at("1h"), 8, parse("1h")),
    ];
    let (outcome, mut csv) = (run(&workload), Vec::new());
    outcome.schedule.write_csv(&workload, &mut csv).unwrap();
    let expected = "workload,attempt,node,gpus,start,end,ended_by
free,1,0,0 1 2 3 4 5 6 7,0,3620,preempted
free,2,0,0 1 2 3 4 5 6 7,7220,10940,finished
funded,1,0,0 1 2 3 4 5 6 7,3620,7220,finished
";
    assert_eq!(String::from_utf8(csv).unwrap(), expected);
    let figures = outcome.figures;
    assert_eq!((figures.utilization, figures.occupancy, figures.longest_wait_s), (0.3, 0.3039, Some(20)));
}

#[test]
fn lending_beats_both_rivals_which_preempt_nothing() {
    let workload = mixed();
    let [horizon, backfill, fifo] = [Strategy::Horizon, Strategy::Backfill, Strategy::Fifo]
        .map(|policy| simulate(&workload, policy, |_| ()).unwrap().figures);
    assert_eq!((backfill.preemptions, fifo.preemptions), (0, 0));
    assert!(fifo.utilization < backfill.utilization && backfill.utilization <= backfill.peak_reservation_ceiling);
    assert!(horizon.utilization > horizon.peak_reservation_ceiling + 0.05 && horizon.demand_served > Some(0.99));
}

#[test]
fn habits_predict_starts_that_limits_miss() {
    let mut workload = Workload { measure_from: at("3d"), nodes: vec![simulated_node(1)], ..cluster(1, "6d") };
    let pair = |round: i64| [0, 10].map(|minutes| at("0") + Span::from_mins(round * 300 + minutes));
    for submit in (0..28).flat_map(pair) {
        let job = Job::new(workload.jobs.len(), submit, 1, parse("2h"));
        workload.jobs.push(Job { time_limit: parse("12h"), ..job });
    }
    let [none, learned, perfect] = [Estimates::None, Estimates::Learned, Estimates::Perfect]
        .map(|estimates| run(&Workload { estimates, ..workload.clone() }).figures.start_error_p90_s.unwrap());
    assert!(none == 10 * 3600 && learned < 1800 && perfect < 1800, "{none} {learned} {perfect}");
}

#[test]
fn the_tuned_rival_lends_the_trough_and_lets_only_free_jobs_be_preempted_by_others() {
    let figures = simulate(&mixed(), Strategy::Tuned, |_| ()).unwrap().figures;
    assert!(figures.utilization > figures.peak_reservation_ceiling && figures.demand_served > Some(0.97));

    let mut workload = cluster(2, "10h");
    let protected =
        |id, submit, span| Job { min_runtime: Some(parse(span)), ..Job::new(id, at(submit), 8, parse("8h")) };
    workload.jobs = vec![
        protected("funded", "0", "1h"),
        protected("free", "0", "0"),
        protected("a", "2h", "5m"),
        protected("b", "2h", "5m"),
    ];
    let endings =
        |policy| [0, 1].map(|job| simulate(&workload, policy, |_| ()).unwrap().schedule.jobs[job][0].ended_by);
    assert_eq!(endings(Strategy::Tuned), [Ending::Finished, Ending::Preempted]);
}

#[test]
fn failing_nodes_cost_goodput_and_frequent_checkpoints_win_it_back() {
    let figures = |checkpoint_every| {
        let failures = Failures { every: parse("1d"), repair: parse("1h"), checkpoint_every: parse(checkpoint_every) };
        run(&Workload { failures: Some(failures), ..mixed() }).figures
    };
    let (sound, often, seldom) = (run(&mixed()).figures, figures("5m"), figures("1d"));
    assert!(sound.failed_attempts == 0 && often.failed_attempts > 10);
    assert!(seldom.goodput < often.goodput && often.goodput < sound.goodput, "{seldom:?} {often:?} {sound:?}");
}
