//! Services on real processes. `.ci/checks/traefik.sh` puts HTTP replicas behind a real load balancer.

use rustix::process::Signal;
use serde_json::Value;

use crate::{
    plane::Plane,
    user::{User, is_alive, signal, until},
};

fn chat(version: u32) -> String {
    format!(
        r#"[[services]]
        name = "chat"
        command = ["sh", "-c", "echo $$ >> notes-$SLOTWISE_JOB_ID; echo version {version} on {{port}} or $PORT; exec sleep 600"]
        max_replicas = 3
        headroom = 0
        warmup = "200ms"
        withdrawal = "200ms"
        swap_window = "1s"
        day = "1m""#
    )
}

fn endpoints(user: &User) -> Vec<Value> {
    user.list("services")[0]["endpoints"].as_array().unwrap().clone()
}

#[test]
fn a_service_takes_gpus_back_from_free_jobs_and_its_history_survives_a_failover() {
    let mut plane = Plane::start(1, 4);
    plane.apply(&chat(1));
    until("its minimum is ready", || endpoints(&plane).len() == 1);
    plane.run("demand chat 0.5");
    let fillers = [(); 3].map(|()| plane.hold("--min-runtime 0 --resumable"));

    plane.run("demand chat 3");
    until("it has scaled up", || endpoints(&plane).len() == 3);
    assert_eq!(fillers.iter().filter(|(_, pid)| is_alive(*pid)).count(), 1);

    let before = endpoints(&plane);
    plane.kill_leader();
    let curve = plane.json("forecast --service chat")["curve"].clone();
    assert!(curve[0]["p50"].as_f64().unwrap() >= 3.0, "{curve}");
    assert_eq!(endpoints(&plane), before);

    plane.run("delete service chat");
    fillers.iter().for_each(|&(id, _)| drop(plane.reaches(id, "running")));
    assert!(plane.list("services").is_empty());
}

#[test]
fn a_replica_that_dies_is_restarted_and_a_rollout_always_leaves_one_ready() {
    let plane = Plane::lone(1, 2);
    plane.apply(&chat(1));
    until("it is ready", || endpoints(&plane).len() == 1);
    let (first, address) = (endpoints(&plane)[0]["job"].as_u64().unwrap(), endpoints(&plane)[0]["address"].clone());
    let port = address.as_str().unwrap().rsplit(':').next().unwrap();
    let pid = plane.started(first, 1)[0];
    until("it has spoken", || plane.run(&format!("logs {first}")) == format!("version 1 on {port} or {port}\n"));

    signal(pid, Signal::KILL);
    let pid = plane.started(first, 2)[1];
    until("it is ready again", || endpoints(&plane).len() == 1);

    assert!(plane.apply(&chat(2)).starts_with("~ service chat: command"));
    until("the old replica has gone", || {
        assert!(!endpoints(&plane).is_empty());
        !is_alive(pid)
    });
    let second = endpoints(&plane)[0]["job"].clone();
    until("the new one has spoken", || plane.run(&format!("logs {second}")).starts_with("version 2"));
}

#[test]
fn a_service_that_cannot_work_is_refused_or_says_why() {
    let plane = Plane::lone(1, 4);
    for (change, cause) in [
        ("gpus_per_replica = 2\nmax_swaps = 1", "no replica could ever start"),
        ("gpus_per_replica = 8", "can never fit"),
        ("min_replicas = 4", "above max_replicas"),
        ("scrape = { preset = \"triton\", requests_per_replica = 8 }", "needs `request_time`"),
        ("scrape = { preset = \"vlm\", requests_per_replica = 8 }", "`vllm`, `sglang`, `tgi`, `triton`"),
        ("demand = \"absent.csv\"", "absent.csv"),
    ] {
        plane.write("bad.toml", &format!("{}\n{change}", chat(1)));
        plane.assert_refuses("apply bad.toml", cause);
    }
    plane.assert_refuses("demand chat 1", "no service named chat");
    plane.apply("[[services]]\nname = \"chat\"\ncommand = [\"no-such-server\"]\nmax_replicas = 1");
    plane.assert_refuses("demand chat -1", "is not a demand");
    until("the failure shows", || plane.run("services").contains("no-such-server: no such program"));
}
