//! `slotwise chaos`. That a sound control plane passes its scenarios is checked in `.ci`.

use std::process::Stdio;

use serde_json::Value;
use tempfile::TempDir;

use crate::{plane::Plane, user::User};

fn outcome<'a>(report: &'a Value, name: &str) -> &'a Value {
    &report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()["outcome"]
}

/// Returns the report, and whether the run succeeded.
fn run(user: &User, scenario: &str, planted_bug: &str) -> (Value, bool) {
    user.write("my faults.toml", scenario);
    let mut command = user.command("chaos run --seed 1 --json --junit junit.xml --dir kept");
    let output = command
        .arg("my faults.toml")
        .env("SLOTWISE_PLANTED_BUG", planted_bug)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    (serde_json::from_slice(&output.stdout).unwrap(), output.status.success())
}

#[cfg(debug_assertions)]
mod planted {
    use super::*;

    /// A bug that keeps jobs from ending makes a run last as long as its `patience`.
    fn assert_caught(promise: u8, patience: &str) {
        let folder = TempDir::new().unwrap();
        let user = User::in_folder(folder.path(), "none");
        let scenario =
            format!("duration = '3s'\npatience = '{patience}'\nfaults = [{{ kind = 'kill', on = ['nodes'] }}]");
        let (report, succeeded) = run(&user, &scenario, &promise.to_string());
        assert!(!succeeded && outcome(&report, &format!("promise-{promise}")) == "broken", "{report:#}");
        assert!(user.read("junit.xml").contains("<failure") && user.read("kept/notes").contains("started"));
    }

    #[test]
    fn an_agent_that_takes_silence_for_an_order_breaks_promise_1() {
        assert_caught(1, "60s");
    }

    #[test]
    fn ignoring_idempotency_keys_breaks_promise_2() {
        assert_caught(2, "5s");
    }

    #[test]
    fn freeing_gpus_at_the_signal_breaks_promise_3() {
        assert_caught(3, "60s");
    }

    #[test]
    fn leaving_a_failed_gang_running_breaks_promise_4() {
        assert_caught(4, "5s");
    }

    #[test]
    fn ignoring_protection_breaks_promise_5() {
        assert_caught(5, "60s");
    }
}

#[test]
fn faults_take_effect_and_the_report_says_how_to_repeat_them() {
    let folder = TempDir::new().unwrap();
    let user = User::in_folder(folder.path(), "none");
    let scenario = "duration = '0'\nfaults = [
        { kind = 'partition', on = ['follower', 'follower'], direction = 'out', lasts = '1500ms' },
    ]";
    let (report, succeeded) = run(&user, scenario, "");
    assert!(succeeded && report["repeat"] == "slotwise chaos run 'my faults.toml' --seed 1", "{report:#}");
    // No write can be acknowledged while the leader hears neither follower.
    let deaf = report["timeline"].as_array().unwrap().iter().find(|event| event["detail"] == "outbound").unwrap();
    assert!(deaf["write_wait_s"].as_f64() >= Some(1.0), "{deaf}");

    user.assert_refuses("chaos run leader-kill --dir kept", "give a new or empty folder");
    user.assert_refuses("chaos run earthquake", "choose from leader-kill, quorum-loss");
    assert!(user.list("chaos list").iter().any(|scenario| scenario["name"] == "everything"));
}

#[test]
fn a_drill_asks_first_needs_a_healthy_control_plane_and_disturbs_no_job() {
    let mut plane = Plane::start(1, 1);
    let (held, term) = (plane.hold(""), plane.json("status")["term"].as_u64().unwrap());
    plane.assert_refuses("chaos drill", "give --yes");
    plane.user("ann").assert_refuses("chaos drill --yes", "operator");
    assert_eq!(plane.list("jobs --all").len(), 1);

    let report = plane.json("chaos drill --yes");
    assert!(outcome(&report, "promise-1") == "held" && report["traffic"]["faults_outlived"] == 2, "{report:#}");
    assert!(plane.json("status")["term"].as_u64().unwrap() >= term + 2);
    plane.reaches(held.0 + 1, "cancelled");

    plane.kill(&plane.a_follower());
    plane.run("undrain node-1");
    plane.assert_refuses("chaos drill --yes", "not safe now");
    plane.assert_undisturbed(held);
}
