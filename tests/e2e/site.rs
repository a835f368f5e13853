//! What a site sets for everyone: limits, and budgets that last for years.

use serde_json::Value;

use crate::{
    plane::Plane,
    user::{HOLD, is_alive, until},
};

#[test]
fn each_users_time_count_bytes_and_free_grace_are_bounded_and_another_user_is_not_affected() {
    let plane = Plane::lone(1, 1);
    plane.apply("[policy]\ndefault_time_limit = '1h'\nmax_time_limit = '1d'\nmax_queued_per_user = 10\nmax_bytes_per_user = '1M'");
    let (ann, bob) = (plane.user("ann"), plane.user("bob"));
    assert_eq!(ann.job(ann.submit("--held", "true"))["time_limit"], "1h");
    ann.assert_refuses("submit --time-limit 2d true", "the longest here is 1d");
    ann.assert_refuses("submit --min-runtime 0s --grace 1h true", "a free job gets at most 2m");
    ann.assert_refuses("submit --array 1-10 true", "the queue of ann");
    let large =
        |n: u32| Vec::from_iter((0..3).map(|part| format!("--env V{part}={n}{}", "x".repeat(70_000)))).join(" ");
    let ids = [1, 2, 3].map(|n| bob.submit(&format!("--held {}", large(n)), "true"));
    bob.assert_refuses(&format!("submit {} true", large(4)), "the jobs of bob");
    ann.submit(&format!("--held {}", large(4)), "true");
    bob.run(&format!("cancel {}", ids[0]));
    bob.submit(&format!("--held {}", large(4)), "true");

    plane.apply("policy.max_free_grace = '5s'");
    assert_eq!(ann.job(ann.submit("--held --min-runtime 0s", "true"))["grace"], "5s");
    let stubborn = ann.submit("--grace 1h", &format!("trap '' TERM; {HOLD}"));
    let pid = ann.started(stubborn, 1)[0];
    ann.run(&format!("cancel {stubborn}"));
    plane.run(&format!("cancel --now {stubborn}"));
    until("it is killed", || !is_alive(pid));
}

#[test]
fn a_budget_is_charged_unnamed_keeps_what_is_left_out_holds_its_ceiling_and_moves_with_its_history() {
    let plane = Plane::lone(1, 4);
    plane.apply("budgets = [{ name = 'lab', share = 1, members = ['cy'] }, { name = 'team', share = 1, members = ['ann'], max_gpus = 1 }]");
    plane.apply("budgets = [{ name = 'team', share = 2 }]");
    let (ann, bob) = (plane.user("ann"), plane.user("bob"));
    bob.assert_refuses("submit --budget team true", "member");
    plane.assert_refuses("budget set team --remove-members ann", "anyone could charge it");
    // Half of the node's CPUs strand one GPU more.
    let first = ann.hold("--cpus 32");
    let second = ann.submit("", HOLD);
    until("it waits for the ceiling", || ann.job(second)["waiting"]["reason"] == "user-cap");
    ann.assert_undisturbed(first);
    ann.started(second, 1);

    plane.run("budget move team lab/team");
    assert_eq!(ann.job(second)["budget"], "lab/team");
    ann.release(second, 0);
    ann.reaches(second, "succeeded");
    let usage = plane.json("usage --by budget");
    assert!(usage.to_string().contains("lab/team") && !usage.to_string().contains("\"team\""), "{usage}");
    let records = Vec::from_iter(plane.run("accounting").lines().map(|line| line.parse::<Value>().unwrap()));
    let of_first = records.iter().find(|record| record["job"] == first.0).unwrap();
    let [charged, held] = ["charged_gpu_hours", "gpu_hours"].map(|field| of_first[field].as_f64().unwrap());
    assert!((charged / held - 2.0).abs() < 1e-9, "{of_first}");
    plane.run("budget close lab");
    ann.assert_refuses("submit --budget lab/team true", "closed");
    plane.run("budget reopen lab");
    ann.submit("--budget lab/team", "true");

    let warning = plane.command("budget set lab --add-members @nosuchgroup").output().unwrap().stderr;
    assert!(String::from_utf8(warning).unwrap().contains("nobody who has logged in is in @nosuchgroup"));
}

#[test]
fn nodes_are_chosen_by_range_rack_or_gpu_type() {
    let mut plane = Plane::lone(2, 1);
    plane.add_nodes(1, "--simulated-gpus 1 --rack r2");
    plane.add_nodes(1, "--simulated-gpus 1 --gpu-type h100");
    let drained = || Vec::from_iter(plane.list("nodes").iter().map(|node| !node["drain"].is_null()));
    plane.assert_refuses("drain node-[3-5] --reason fan", "node-5");
    assert_eq!(drained(), [false; 4]);
    plane.run("drain node-[1,3-4] --reason fan");
    plane.run("undrain --rack r2");
    assert_eq!(drained(), [true, false, false, true]);
    plane.run("undrain --gpu-type h100");
    assert_eq!(drained(), [true, false, false, false]);
    plane.run("maintenance add fan --in 1d --for 1h --node node-[1-2] --reason fan");
    assert_eq!(plane.list("maintenance list")[0]["nodes"], serde_json::json!(["node-1", "node-2"]));
}
