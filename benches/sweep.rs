//! How long the command line takes over a sweep of 10,000 tasks, and to predict a start behind it. Three replicas and
//! two nodes of 8 simulated GPUs run on this machine.
//!
//!     cargo bench -p slotwise --bench sweep

#[path = "../tests/e2e/plane.rs"]
mod plane;
#[path = "../tests/e2e/user.rs"]
mod user;

use std::time::{Duration, Instant};

use plane::Plane;

const TASKS: usize = 10_000;
const TRIALS: usize = 7;

fn main() {
    let plane = Plane::start(2, 8);
    let mut times: [Vec<Duration>; 3] = Default::default();
    for _ in 0..TRIALS {
        let began = Instant::now();
        let sweep = plane.submit(&format!("--array 1-{TASKS} --time-limit 1h"), "exec sleep 3600");
        times[0].push(began.elapsed());

        let began = Instant::now();
        let last = plane.submit("--time-limit 1h", "true");
        let explanation = plane.json(&format!("explain {last}"));
        times[1].push(began.elapsed());
        assert!(explanation["expected_start"].is_string() && explanation["ahead"] == TASKS - 16, "{explanation:#}");
        plane.run(&format!("cancel {last}"));

        let began = Instant::now();
        plane.run(&format!("cancel {sweep}"));
        plane.assert_refuses(&format!("wait {sweep}"), &format!("{TASKS} of {TASKS} did not succeed"));
        times[2].push(began.elapsed());
    }
    println!("{} build, {TRIALS} trials", if cfg!(debug_assertions) { "debug" } else { "release" });
    let steps =
        ["submit the sweep", "submit a job behind it, and predict its start", "cancel it, until every task has ended"];
    for (step, mut times) in steps.into_iter().zip(times) {
        times.sort();
        println!("{step}: median {} ms, at most {} ms", times[TRIALS / 2].as_millis(), times[TRIALS - 1].as_millis());
    }
}
