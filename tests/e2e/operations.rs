//! Looking after a control plane while its jobs run.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
};

use rustix::process::Signal;
use serde_json::Value;

use crate::{
    plane::{Plane, REPLICAS},
    user::{http, is_alive, until},
};

fn replicas(plane: &Plane) -> Vec<String> {
    let all = plane.json("status")["replicas"].as_array().unwrap().clone();
    all.iter().filter(|one| one["role"] != "learner").map(|one| one["name"].as_str().unwrap().into()).collect()
}

/// What `doctor` finds wrong, as `check: problem`, and whether it succeeds.
fn ailments(plane: &Plane) -> (String, bool) {
    let output = plane.command("doctor --json").output().unwrap();
    let findings: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let wrong = findings.iter().filter(|finding| finding["level"] != "ok");
    (
        wrong.map(|it| format!("{}: {}\n", it["check"], it["problem"]).replace('"', "")).collect(),
        output.status.success(),
    )
}

#[test]
fn replicas_are_chosen_to_lead_removed_and_added_under_a_running_job() {
    let mut plane = Plane::start(1, 2);
    let held = plane.hold("");
    plane.run("replica lead replica-3");
    assert_eq!(plane.leader(), "replica-3");
    plane.assert_refuses("replica lead replica-9", "choose from replica-1, replica-2, replica-3");

    plane.kill("replica-1");
    until("it is missed", || plane.json("status")["replicas"][0]["reachable"] == false);
    plane.assert_refuses("replica lead replica-1", "cannot lead");
    plane.assert_refuses("replica remove replica-2", "no majority");
    plane.spawn("replica-1");
    plane.until_replicated();

    // The leader itself, while it runs. It does not let itself in again.
    plane.run("replica remove replica-3");
    assert!(plane.last_words("replica-3").contains("was removed"));
    plane.spawn("replica-3");
    assert!(plane.last_words("replica-3").contains("was removed"));
    assert_eq!(replicas(&plane), ["replica-1", "replica-2"]);
    plane.run("run -- true");

    fs::remove_dir_all(plane.path("replica-3")).unwrap();
    plane.spawn("replica-3");
    plane.until_replicated();
    plane.kill("replica-1");
    plane.run("replica remove replica-1");
    assert_eq!(replicas(&plane), ["replica-2", "replica-3"]);
    plane.assert_undisturbed(held);
}

#[test]
fn a_rolling_restart_that_waits_for_readiness_disturbs_no_job() {
    let mut plane = Plane::start(1, 2);
    let held = plane.hold("");
    for (index, name) in REPLICAS.into_iter().enumerate() {
        plane.signal(name, Signal::TERM);
        until("it has stopped", || plane.has_exited(name));
        plane.restart(name);
        let api = format!("{}:74{}0", plane.ip, index + 1);
        until("it is ready", || {
            std::net::TcpStream::connect(&api).is_ok() && http(&api, "GET", "/readyz", "", "").0 == 200
        });
        plane.run("run -- true");
    }
    plane.restart("node-1");
    plane.run("run -- true");
    assert_eq!(plane.node("node-1")["version"], env!("CARGO_PKG_VERSION"));
    plane.assert_undisturbed(held);
}

#[test]
fn a_replica_and_an_agent_say_so_when_a_peer_speaks_a_later_protocol() {
    let mut plane = Plane::found();
    let later = TcpListener::bind(format!("{}:7431", plane.ip)).unwrap();
    std::thread::spawn(move || {
        for mut stream in later.incoming().flatten() {
            let _ = stream.write_all(b"slotwise\x7f\x00").and_then(|()| stream.read_exact(&mut [0; 10]));
        }
    });
    plane.spawn("replica-2");
    until("the replica says so", || plane.read("replica-2.log").contains("speaks protocol 127"));
    plane.spawn("replica-1");
    plane.add_nodes(1, "--simulated-gpus 1");
    until("the agent says so", || plane.read("node-1.log").contains("upgrade this one"));
}

#[test]
fn the_doctor_finds_nothing_in_a_sound_control_plane_and_names_each_ailment() {
    let mut plane = Plane::start(1, 1);
    assert!(ailments(&plane).0.contains("backups are taken: none"));
    plane.run("backup backup");
    // The test's own disk may be short of room.
    until("all is well", || ailments(&plane).0.lines().all(|line| line.starts_with("disks")) && ailments(&plane).1);

    plane.run("pause default --reason storage");
    plane.run("inject node-1 --gpu 0 --xid 48");
    let (found, passed) = ailments(&plane);
    assert!(
        passed && found.contains("root paused default: storage") && found.contains("quarantine: node-1"),
        "{found}"
    );

    plane.run("replica lead replica-1");
    plane.kill("replica-3");
    until("it is missed", || ailments(&plane).0.contains("replica-1 cannot reach replica-3"));
    let (found, passed) = ailments(&plane);
    assert!(!passed && found.contains(":7430 does not answer") && found.contains("2 of 3 vote"), "{found}");

    plane.kill("replica-2");
    let api = format!("{}:7410", plane.ip);
    until("it is not ready", || http(&api, "GET", "/readyz", "", "").0 == 503);
    assert_eq!(http(&api, "GET", "/healthz", "", "").0, 200);
    assert!(ailments(&plane).0.contains("a replica leads: none"));
}

#[test]
fn a_paused_cluster_starts_nothing_and_stops_nothing() {
    let plane = Plane::lone(1, 2);
    let held = plane.hold("");
    plane.assert_refuses("pause other --reason storage", "choose from default");
    plane.run("pause default --reason storage");
    let waiting = plane.submit("", "true");
    until("it says why", || plane.job(waiting)["waiting"]["reason"] == "paused");
    assert!(plane.run("status").contains("default by root: storage"));
    plane.run("resume default");
    plane.reaches(waiting, "succeeded");
    plane.assert_undisturbed(held);
}

#[test]
fn a_window_empties_its_node_cuts_a_contract_only_by_force_and_gives_the_node_back() {
    let plane = Plane::lone(1, 2);
    let (id, pid) = plane.hold("--resumable --grace 1s");
    let add = "maintenance add firmware --node node-1 --for 1h --reason firmware";
    plane.assert_refuses(&format!("{add} --in 1h"), &format!("while they are protected: {id}."));
    plane.run(&format!("{add} --in 1h --force"));
    assert_eq!(plane.list("maintenance list")[0]["cuts_short"][0], id);

    let long = plane.submit("--time-limit 2h", "true");
    plane.run("run --time-limit 10m -- true");
    until("it says why", || plane.job(long)["waiting"]["reason"] == "maintenance");
    assert!(is_alive(pid));

    plane.run(&format!("{add} --in 1s --force"));
    until("the node is empty", || !is_alive(pid) && plane.node("node-1")["state"] == "maintenance");
    assert!(plane.reaches(id, "pending")["attempts"][0]["reason"].as_str().unwrap().contains("window firmware"));
    plane.run("maintenance remove firmware");
    plane.reaches(long, "succeeded");
    plane.started(id, 2);
}

#[test]
fn a_silent_nodes_job_is_requeued_only_once_its_fence_has_succeeded() {
    let mut plane = Plane::found();
    plane.install(
        "fence",
        "echo $SLOTWISE_NODE >> tried; [ -s pid ] || { echo no route to the BMC; exit 1; }; kill -9 $(cat pid)",
    );
    plane.replica_flags += "--fence-hook fence";
    plane.spawn("replica-1");
    plane.add_nodes(2, "--simulated-gpus 1");
    plane.apply("[policy]\nlost_after = \"1ms\"");
    let (id, pid) = plane.hold("--resumable");
    let node = plane.node_of(id);
    plane.kill(&node);

    until("the failure shows", || plane.node(&node)["fence_failure"].as_str().is_some_and(|why| why.contains("BMC")));
    assert!(plane.job(id)["attempt"] == 1 && plane.node(&node)["state"] == "silent" && is_alive(pid));
    assert!(ailments(&plane).0.contains("each replica has a fence hook, and none has failed"));

    plane.write("pid", &pid.to_string());
    plane.started(id, 2);
    assert!(!is_alive(pid) && plane.read("tried").lines().all(|line| line == node));
}

#[test]
fn one_trace_id_follows_a_job_from_its_submitter_through_json_logs_into_its_environment() {
    let mut plane = Plane::found();
    plane.replica_flags += "--log-format json";
    plane.spawn("replica-1");
    plane.add_nodes(1, "--simulated-gpus 1 --log-format json");
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let mut run = plane.command("run -- printenv SLOTWISE_TRACE_ID");
    let output = run.env("TRACEPARENT", format!("00-{trace}-00f067aa0ba902b7-01")).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap().trim(), trace);
    let own = plane.command("run -- printenv SLOTWISE_TRACE_ID").env_remove("TRACEPARENT").output().unwrap().stdout;
    assert_eq!(plane.job(2)["trace_id"], String::from_utf8(own).unwrap().trim());

    let story = |log: &str| -> Vec<String> {
        let text = plane.read(log);
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let ours = lines.filter(|line| line["trace_id"] == trace && line["job"] == 1);
        let mut messages: Vec<_> = ours.map(|line| line["message"].as_str().unwrap().into()).collect();
        messages.sort();
        messages
    };
    assert_eq!(story("replica-1.log"), ["a job has ended", "started an attempt", "took a job"]);
    assert_eq!(story("node-1.log"), ["ended", "launching"]);
}
