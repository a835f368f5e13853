//! A researcher's day: sweeps, pipelines, holds, batch scripts, and asking why.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use serde_json::Value;

use crate::{
    plane::Plane,
    user::{HOLD, until},
};

fn ids(plane: &Plane, filter: &str) -> Vec<u64> {
    plane.run(&format!("jobs --quiet {filter}")).lines().map(|id| id.parse().unwrap()).collect()
}

#[test]
fn an_array_keeps_to_its_cap_through_a_failover_and_its_id_stands_for_its_tasks() {
    let mut plane = Plane::start(1, 4);
    let task = format!("echo $SLOTWISE_ARRAY_ID/$SLOTWISE_ARRAY_INDEX; {HOLD}");
    assert_eq!(plane.submit("--array 10-40:10%2", &task), 1);
    let report = plane.submit("--after any:1", "cat notes-* > seen");
    [2, 3].into_iter().for_each(|id| drop(plane.started(id, 1)));
    plane.kill_leader();
    assert_eq!(plane.job(4)["waiting"]["reason"], "array-cap");
    assert!(
        plane.run("explain 1").starts_with("Job 1 is an array of 4 tasks, to run 2 at a time: 2 pending, 2 running.")
    );
    plane.release(3, 9);
    plane.started(4, 1);
    assert_eq!((ids(&plane, "--state running"), plane.starts(5)), (vec![2, 4], vec![]));
    [2, 4, 5].into_iter().for_each(|id| plane.release(id, 0));
    plane.assert_refuses("wait 1", "job 3 (task 20 of array 1) ended as failed: it exited with code 9");
    assert_eq!(plane.run("logs 1"), "1/10\n1/20\n1/30\n1/40\n");
    assert_eq!(plane.list("show 1").iter().map(|task| task["exit_code"].clone()).collect::<Vec<_>>(), [0, 9, 0, 0]);
    plane.run(&format!("wait {report}"));
    assert_eq!(plane.read("seen").lines().count(), 4);
}

#[test]
fn a_sweep_of_ten_thousand_is_listed_in_pages_and_cancelled_whole() {
    let plane = Plane::lone(1, 1);
    let sweep = plane.submit("--array 0-10000", HOLD);
    let pid = plane.started(sweep + 1, 1)[0];
    assert_eq!(ids(&plane, "").len(), 10_001);
    assert_eq!(ids(&plane, "--after 500 --limit 2"), [501, 502]);
    assert_eq!(plane.json("explain 10002")["ahead"], 9999);
    plane.run(&format!("cancel {sweep}"));
    plane.assert_refuses(&format!("wait {sweep}"), "10001 of 10001 did not succeed");
    assert!(!crate::user::is_alive(pid) && plane.json("status")["jobs_pending"] == 0);
}

#[test]
fn an_unknown_dependency_is_refused_and_the_dependents_of_a_failed_job_end_with_that_reason() {
    let plane = Plane::lone(1, 4);
    plane.assert_refuses("submit --after 99 -- true", "after: there is no job 99");
    let (first, _) = plane.hold("");
    let second = plane.submit(&format!("--after {first}"), "touch ran");
    let third = plane.submit(&format!("--after {second}"), "touch ran");
    let rescue = plane.submit(&format!("--after failed:{first}"), "true");
    assert_eq!(plane.job(second)["reason"], "it waits until job 1 succeeds");
    plane.release(first, 1);
    plane.assert_refuses(&format!("wait {second}"), "its dependency, job 1, ended as failed");
    assert_eq!(plane.reaches(third, "cancelled")["reason"], "its dependency, job 2, ended as cancelled");
    plane.run(&format!("wait {rescue}"));
    assert!(!plane.path("ran").exists());
}

#[test]
fn a_hold_and_a_new_priority_change_who_goes_next() {
    let plane = Plane::lone(1, 1);
    let blocker = plane.hold("");
    let [held, usual, raised] = ["held", "usual", "raised"]
        .map(|name| plane.submit(&format!("--name {name}"), &format!("echo {name} >> order")));
    plane.assert_refuses("hold 1", "only a job that waits can be held");
    plane.run(&format!("hold {held} --note later"));
    plane.run(&format!("prioritize {raised} --priority 9"));
    assert_eq!((ids(&plane, "--held"), ids(&plane, "--name ais")), (vec![held], vec![raised]));
    plane.assert_undisturbed(blocker);
    plane.run(&format!("wait {usual} {raised}"));
    assert_eq!(plane.job(held)["reason"], "it is held by root (later)");
    plane.run(&format!("release {held}"));
    plane.run(&format!("wait {held}"));
    assert_eq!(plane.read("order"), "raised\nusual\nheld\n");
}

#[test]
fn a_retry_appends_to_the_files_and_a_warning_comes_before_the_limit() {
    let plane = Plane::lone(1, 2);
    let flaky = "echo out $SLOTWISE_ATTEMPT; echo err >&2; [ $SLOTWISE_ATTEMPT = 2 ]";
    let id = plane.submit("--retries 3 --array 7 --name fit --output %x-%A_%2a.out --error %j.err", flaky);
    plane.run(&format!("wait {id}"));
    assert_eq!([plane.read("fit-1_07.out"), plane.read("2.err")], ["out 1\nout 2\n", "err\nerr\n"]);

    let saving = "trap 'echo saved; exit' USR1; while :; do sleep 0.1; done";
    let warned = plane.script("run --time-limit 1h --signal USR1@59m57s", saving);
    assert_eq!((warned.status.code(), &warned.stdout[..]), (Some(0), &b"saved\n"[..]));
    plane.assert_refuses("submit --signal USR1@5m -- true", "it needs a --time-limit of more than 5m");
    plane.assert_refuses("submit --output %q -- true", "use %j (job)");
}

#[test]
fn a_dry_run_predicts_what_explain_then_says_and_submits_nothing() {
    let plane = Plane::lone(1, 4);
    plane.hold("--gpus 2 --time-limit 2h");
    let preview = serde_json::from_str::<Value>(&plane.run("submit --dry-run --gpus 4 --json -- true")).unwrap();
    plane.assert_refuses("submit --dry-run --gpus 5 -- true", "can never fit");
    assert_eq!((ids(&plane, "--all"), &preview["sooner"][0]["flag"]), (vec![1], &"--gpus 2".into()));
    let explanation = plane.json(&format!("explain {}", plane.submit("--gpus 4", "true")));
    assert!(preview["expected_start"].is_string() && explanation["expected_start"] == preview["expected_start"]);
    assert_eq!(explanation["expected_nodes"][0], "node-1");
}

#[test]
fn events_are_followed_through_a_failover_with_none_lost_or_repeated() {
    let mut plane = Plane::start(1, 1);
    let (id, _) = plane.hold("");
    let mut follower = plane.command(&format!("events {id} --json")).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap()["kind"].clone();
    assert_eq!([next(), next()], ["submitted", "started"]);
    plane.kill_leader();
    plane.run(&format!("cancel {id}"));
    assert_eq!([next(), next()], ["stopping", "ended"]);
    follower.kill().unwrap();
    follower.wait().unwrap();
    plane.run("drain node-1 --reason fan");
    assert!(plane.run("events --no-follow").ends_with("node node-1 is up and draining\n"));
}

#[test]
fn a_batch_script_runs_as_it_was_when_submitted_and_loses_to_the_flags() {
    let plane = Plane::lone(1, 4);
    let blocker = plane.hold("--gpus 4");
    let directives = "#!/bin/sh\r\n#SBATCH -J fit --gres=gpu:4 -t 1:30:00 -a 5\r\n#SBATCH -p gpu --mail-type=END\r\n";
    plane.write(
        "train.sbatch",
        &format!("{directives}echo $SLURM_JOB_NAME $SLURM_ARRAY_TASK_ID $CUDA_VISIBLE_DEVICES \"$1\"\r\n"),
    );
    let submitted = plane.command("submit --gpus 2 train.sbatch").arg("$(a) b").output().unwrap();
    let warnings = String::from_utf8(submitted.stderr).unwrap();
    assert!(
        warnings.contains("line 3: --mail-type: no mail is sent")
            && warnings.contains("--partition: \"gpu\" means nothing"),
        "{warnings}"
    );
    plane.write("train.sbatch", "exit 1");
    plane.assert_undisturbed(blocker);
    until("it has written", || plane.read("slurm-2_5.out") == "fit 5 0,1 $(a) b\n");
    assert_eq!(plane.job(3)["time_limit"], "1h30m");
}
