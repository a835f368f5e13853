//! No failure of an agent stops a job, runs one twice, or gives a GPU a second owner.

use std::fs;

use rustix::process::Signal;

use crate::{
    plane::{Plane, REPLICAS},
    user::{is_alive, signal, until},
};

#[test]
fn a_restarted_agent_adopts_its_jobs_and_reports_the_ones_that_ended_without_it() {
    let mut plane = Plane::lone(1, 4);
    let (held, cancelled, ended) = (plane.hold(""), plane.hold(""), plane.hold(""));
    let limited = plane.hold("--time-limit 3s");
    plane.kill("node-1");
    plane.release(ended.0, 5);
    until("two jobs have ended with no agent", || !is_alive(ended.1) && !is_alive(limited.1));
    plane.spawn("node-1");

    assert_eq!(plane.reaches(ended.0, "failed")["exit_code"], 5);
    plane.reaches(limited.0, "timed-out");
    assert!(is_alive(cancelled.1));
    plane.run(&format!("cancel {}", cancelled.0));
    assert_eq!(plane.reaches(cancelled.0, "cancelled")["exit_code"], 143);
    plane.assert_undisturbed(held);
}

#[test]
fn an_agent_killed_at_each_step_of_a_launch_runs_the_command_once_on_a_gpu_of_its_own() {
    let mut plane = Plane::lone(1, 1);
    // `mkdir` fails if the GPU's last owner is still there.
    let exclusive = r#"mkdir gpu && echo $$ >> "notes-$SLOTWISE_JOB_ID" && sleep 0.2 && rmdir gpu"#;
    let mut ids = Vec::new();
    for step in 0.. {
        plane.inject("node-1", "die", step);
        let id = plane.submit("", exclusive);
        ids.push(id);
        until("the agent has died or the job has ended", || {
            plane.has_exited("node-1") || plane.job(id)["ended_at"].is_string()
        });
        let survived = !plane.has_exited("node-1");
        plane.restart("node-1");
        ids.push(plane.submit("", exclusive));
        plane.reaches(id + 1, "succeeded");
        if survived {
            assert!(step >= 4, "only {step} steps were tried");
            break;
        }
    }
    for id in ids {
        assert_eq!((plane.reaches(id, "succeeded")["attempt"].as_u64(), plane.starts(id).len()), (Some(1), 1));
    }
}

#[test]
fn a_node_that_was_cut_off_kills_a_job_that_was_cancelled_and_forgotten_and_only_then_frees_its_gpu() {
    let plane = Plane::lone(1, 2);
    plane.apply("[policy]\nkeep_jobs = \"2s\"");
    let (forgotten, given_up) = (plane.hold(""), plane.hold(""));
    plane.signal("node-1", Signal::STOP);
    plane.run(&format!("cancel {}", forgotten.0));
    until("it is forgotten", || plane.list("jobs --all").len() == 1);
    plane.apply("[policy]\nkeep_jobs = \"1d\"");
    plane.run("node declare-lost node-1");
    assert_eq!(plane.reaches(given_up.0, "failed")["reason"], "node-1 was lost");
    assert!(is_alive(forgotten.1) && plane.node("node-1")["gpus_free"] == 0);

    let next = plane.submit("--gpus 2", &format!("! kill -0 {} && ! kill -0 {}", forgotten.1, given_up.1));
    plane.signal("node-1", Signal::CONT);
    plane.reaches(next, "succeeded");
}

#[test]
fn a_drain_outlasts_a_restart_of_everything_and_no_count_goes_wrong() {
    let mut plane = Plane::start(1, 2);
    let (first, _) = plane.hold("--gpus 2");
    plane.run("drain node-1 --reason fans");
    let next = plane.submit("--gpus 2", "true");
    REPLICAS.into_iter().chain(["node-1"]).for_each(|name| plane.restart(name));
    assert!(plane.node("node-1")["state"] == "draining" && plane.node("node-1")["drain"]["reason"] == "fans");
    plane.run("undrain node-1");
    plane.run(&format!("cancel {first}"));
    plane.reaches(next, "succeeded");
    let node = plane.node("node-1");
    assert!(node["state"] == "ready" && node["gpus_free"] == 2 && node["cpus_free"] == 64.0, "{node}");
}

#[test]
fn a_gang_with_a_rank_that_does_not_confirm_its_start_is_stopped_whole() {
    let plane = Plane::lone(2, 1);
    plane.apply("[policy]\nstart_timeout = \"3s\"");
    plane.signal("node-2", Signal::STOP);
    let (id, pid) = plane.hold("--nodes 2");
    assert!(plane.reaches(id, "failed")["reason"].as_str().unwrap().contains("node-2 did not confirm"));
    assert!(!is_alive(pid));
    plane.signal("node-2", Signal::CONT);
    plane.run("run --nodes 2 -- true");
    assert!(!plane.starts(id).into_iter().any(is_alive));
}

#[test]
fn a_job_whose_shim_is_killed_is_swept_away_before_its_gpu_is_used_again() {
    let plane = Plane::lone(1, 1);
    let id = plane.submit("--resumable", "echo $PPID > shim; exec env -i sh -c 'echo $$ >> notes-1; exec sleep 600'");
    let first = plane.started(id, 1)[0];
    signal(plane.read("shim").trim().parse().unwrap(), Signal::KILL);
    plane.started(id, 2);
    assert!(!is_alive(first));
    assert!(plane.job(id)["attempts"][0]["reason"].as_str().unwrap().contains("vanished"));
}

#[test]
fn an_agent_cannot_take_a_working_nodes_name_or_serve_a_second_control_plane() {
    let (mut plane, other) = (Plane::lone(1, 1), Plane::lone(0, 0));
    let (held, arguments) = (plane.hold(""), plane.arguments("node-1"));
    let token = plane.join_token.as_ref().unwrap();
    plane.assert_refuses(
        &format!("{} --name node-1 --dir twin --join {token}", arguments.replace("7501", "7599")),
        "another agent is node node-1",
    );
    plane.kill("node-1");
    let misdirected = arguments.replace(&plane.ip, &other.ip);
    let mut astray = plane.command(&format!("{misdirected} --with-parent --name node-1 --dir node-1"));
    let mut astray = astray.stderr(fs::File::create(plane.path("astray.log")).unwrap()).spawn().unwrap();
    until("it has been turned away", || plane.read("astray.log").contains("belongs to another control plane"));
    astray.kill().and_then(|()| astray.wait()).unwrap();
    assert!(other.list("nodes").is_empty());
    plane.spawn("node-1");
    plane.assert_undisturbed(held);
}
