//! The control plane grows, moves and changes its authority, and nobody is configured again.

use std::fs;

use crate::{
    plane::{Plane, REPLICAS},
    user::until,
};

/// Adds two replicas to the three.
fn grow(plane: &mut Plane) {
    plane.replica_flags += &String::from_iter((4..=5).map(|n| format!("--peer replica-{n}={}:74{n}1 ", plane.ip)));
    ["replica-4", "replica-5"].iter().for_each(|name| plane.spawn(name));
    until_five_vote(plane);
}

fn until_five_vote(plane: &Plane) {
    until("all vote", || {
        let replicas = plane.json("status")["replicas"].as_array().unwrap().clone();
        replicas.len() == 5 && replicas.iter().all(|one| one["role"] != "learner" && one["reachable"] == true)
    });
}

#[test]
fn an_agent_finds_a_leader_that_was_added_while_it_was_down() {
    let mut plane = Plane::start(1, 1);
    plane.kill("node-1");
    grow(&mut plane);
    plane.run("replica lead replica-4");
    plane.spawn("node-1");
    plane.reaches(plane.submit("", "true"), "succeeded");
}

#[test]
fn five_replicas_outlast_the_loss_of_two_and_an_agent_a_client_and_a_job_follow_them_to_new_addresses() {
    let mut plane = Plane::start(1, 2);
    let held = plane.hold("");
    let asking = plane
        .submit("", "until [ -e ask ]; do sleep 0.1; done; SLOTWISE_CONFIG=none $SLOTWISE_JOB_DIR/bin/slotwise jobs");
    plane.reaches(asking, "running");
    grow(&mut plane);
    let lost = [plane.kill_leader(), plane.kill_leader()];
    plane.run("submit --gpus 0 true");
    lost.iter().for_each(|name| plane.spawn(name));
    until_five_vote(&plane);

    plane.run("replica lead replica-4");
    until("the agent has heard of them", || {
        fs::read(plane.path("node-1/replicas")).is_ok_and(|it| String::from_utf8_lossy(&it).contains(":7451"))
    });
    for name in REPLICAS {
        plane.run(&format!("replica remove {name}"));
        plane.kill(name);
    }
    plane.restart("node-1");
    plane.write("ask", "");
    plane.reaches(asking, "succeeded");
    plane.assert_undisturbed(held);
}

#[test]
fn after_a_new_authority_the_old_one_is_refused_and_a_waiting_job_keeps_its_environment() {
    let mut plane = Plane::start(1, 1);
    let (held, waiting) = (plane.hold(""), plane.submit("--env KEY=kept", "test $KEY = kept"));
    plane.write("old.pem", &plane.read("authority.pem"));
    plane.assert_refuses("authority retire", "replace` first");
    for step in ["replace", "retire"] {
        until("it is taken", || plane.command(&format!("authority {step}")).output().unwrap().status.success());
        if step == "replace" {
            plane.assert_refuses("authority retire", "does not run with this file");
        }
        for name in REPLICAS {
            plane.restart(name);
            until("it is up", || plane.command("doctor").output().unwrap().status.success());
        }
    }
    let [_, rpc] = plane.leaders_addresses();
    plane.assert_refuses(&format!("token recover --authority old.pem --replica {rpc}"), "retired");
    let learnt: serde_json::Value = plane.read("client.toml.learnt").parse().unwrap();
    assert_eq!(learnt["authority"], plane.run("authority show"));
    plane.restart("node-1");
    plane.assert_undisturbed(held);
    plane.reaches(waiting, "succeeded");
}
