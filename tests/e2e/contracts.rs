//! Preemption, on real processes.

use crate::{
    plane::Plane,
    user::{HOLD, is_alive, until},
};

#[test]
fn a_preempted_job_is_signalled_and_requeued_with_every_attempt_charged_and_every_log_kept() {
    let plane = Plane::lone(1, 2);
    let protected = plane.hold("--priority 1");
    let script = format!(r#"trap 'echo "saved $SLOTWISE_ATTEMPT"; exit 0' TERM; {HOLD}"#);
    let yielding = plane.submit("--priority 1 --min-runtime 200ms --resumable", &script);
    for attempt in 1..=3 {
        plane.started(yielding, attempt);
        plane.run("run --priority 10 -- true");
    }
    plane.started(yielding, 4);
    plane.release(yielding, 0);
    let attempts = plane.reaches(yielding, "succeeded")["attempts"].as_array().unwrap().clone();
    assert_eq!(attempts.len(), 4);
    let saved: Vec<_> = plane
        .run(&format!("logs {yielding}"))
        .lines()
        .filter(|line| line.starts_with("saved"))
        .map(String::from)
        .collect();
    assert_eq!(saved, ["saved 1", "saved 2", "saved 3"]);
    plane.assert_undisturbed(protected);

    let millis =
        |time: &serde_json::Value| time.as_str().unwrap().parse::<slotwise_model::Timestamp>().unwrap().as_millis();
    let every_attempt =
        plane.list("jobs --all").into_iter().flat_map(|job| job["attempts"].as_array().unwrap().clone());
    let held: i64 = every_attempt.map(|attempt| millis(&attempt["ended_at"]) - millis(&attempt["started_at"])).sum();
    assert_eq!((plane.json("usage")["rows"][0]["charged_gpu_hours"].as_f64().unwrap() * 3.6e6).round() as i64, held);
}

#[test]
fn the_gpus_of_a_quick_victim_stay_held_for_the_preemptor_across_a_failover() {
    let mut plane = Plane::start(1, 2);
    plane.apply("policy.max_free_grace = '10m'");
    let (quick, _) = plane.hold("--min-runtime 0");
    let slow = plane.submit("--min-runtime 0 --grace 10m", &format!("trap '' TERM; {HOLD}"));
    let slow_pid = plane.started(slow, 1)[0];
    let preemptor = plane.submit("--gpus 2", HOLD);
    assert_eq!(plane.reaches(quick, "preempted")["reason"], format!("preempted for job {preemptor}"));

    let intruder = plane.submit("--priority 10 --time-limit 1m", "true");
    plane.kill_leader();
    until("the new leader has planned", || plane.job(intruder)["reason"].is_string());
    assert!(is_alive(slow_pid) && plane.job(intruder)["state"] == "pending" && plane.starts(preemptor).is_empty());
    plane.release(slow, 0);
    let pid = plane.started(preemptor, 1)[0];
    assert_eq!(plane.job(intruder)["state"], "pending");
    plane.assert_undisturbed((preemptor, pid));
}

#[test]
fn a_draining_node_empties_as_contracts_run_out_or_at_once_when_told() {
    let plane = Plane::lone(1, 2);
    let (brief, protected) = (plane.hold("--min-runtime 1s --resumable"), plane.hold(""));
    plane.assert_refuses("drain node-1", "--reason");
    plane.run("drain node-1 --reason firmware");
    plane.reaches(brief.0, "pending");
    assert!(is_alive(protected.1) && !is_alive(brief.1));
    plane.run("drain node-1 --reason fire --now");
    assert!(plane.reaches(protected.0, "failed")["reason"].as_str().unwrap().contains("reached its deadline"));
    assert_eq!(plane.node("node-1")["state"], "drained");
}

#[test]
fn a_job_says_that_it_has_saved_and_usage_counts_what_it_lost_after_that() {
    let plane = Plane::lone(1, 1);
    plane.assert_refuses("checkpoint", "not inside a job");
    let job =
        plane.submit("--min-runtime 0 --resumable", &format!("{} checkpoint; {HOLD}", env!("CARGO_BIN_EXE_slotwise")));
    plane.started(job, 1);
    assert!(plane.job(job)["attempts"][0]["saved_at"].is_string());
    plane.run("run -- true");
    let row = &plane.json("usage")["rows"][0];
    let [held, goodput] = ["gpu_hours", "goodput_gpu_hours"].map(|figure| row[figure].as_f64().unwrap());
    assert!(0.0 < goodput && goodput < held, "{row}");
}
