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
    assert_ne!(
        plane.run(&format!("exec {second} printenv MASTER_PORT")),
        plane.run(&format!("exec {second} printenv PORT"))
    );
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

fn rollout(user: &User) -> Value {
    user.json("rollout status chat")
}

#[test]
fn a_version_that_never_becomes_ready_fails_its_rollout_while_the_last_good_one_grows_and_stays() {
    let plane = Plane::lone(1, 4);
    plane.write("good.toml", &chat(1));
    plane.run("apply --wait good.toml");
    plane.write("bad.toml", &format!("{}\nreadiness_path = \"/\"\nrollout_timeout = \"1s\"", chat(2)));
    plane.run("apply bad.toml");
    until("it has failed", || rollout(&plane)["state"] == "failed");
    plane.assert_refuses("rollout wait chat", "never became ready");
    plane.run("demand chat 3");
    until("it has grown", || endpoints(&plane).len() == 3);
    let good = endpoints(&plane);
    for endpoint in &good {
        assert!(plane.run(&format!("logs {}", endpoint["job"])).starts_with("version 1"));
    }
    plane.run("apply --wait good.toml");
    assert_eq!((endpoints(&plane), &rollout(&plane)["updated"]), (good, &3.into()));
}

#[test]
fn a_rollout_says_that_it_waits_for_room_pauses_at_its_canary_and_can_be_undone() {
    let plane = Plane::lone(1, 2);
    let blocker = plane.hold("");
    plane.apply(&chat(1));
    plane.run("rollout wait chat");
    plane.assert_refuses("rollout undo chat", "no earlier version");
    let first = endpoints(&plane);
    plane.apply(&format!("{}\ncanary = true", chat(2)));
    assert!(plane.run("services").contains("trying, with 0 updated and 1 outdated; it waits for room"));
    plane.assert_refuses("rollout promote chat", "has not been ready");
    plane.release(blocker.0, 0);
    plane.run("rollout wait chat");
    let canary = rollout(&plane)["canary"].clone();
    assert!(canary.is_object() && endpoints(&plane) == first);

    plane.run("rollout promote chat");
    plane.run("rollout wait chat");
    assert_eq!(endpoints(&plane), [canary]);
    plane.run("rollout undo chat");
    plane.run("rollout wait chat");
    assert!(plane.run(&format!("logs {}", endpoints(&plane)[0]["job"])).starts_with("version 1"));
}

#[test]
fn a_replica_of_two_nodes_is_restarted_whole_when_a_rank_dies_and_replaced_whole_when_a_node_does() {
    let mut plane = Plane::lone(3, 1);
    plane.apply(&format!("[policy]\nlost_after = \"2s\"\n{}\nnodes_per_replica = 2\ngrace = \"1s\"", chat(1)));
    plane.run("rollout wait chat");
    let first = endpoints(&plane)[0]["job"].as_u64().unwrap();
    let pids = plane.started(first, 2);
    signal(pids[1], Signal::KILL);
    let pids_after = plane.started(first, 4)[2..].to_vec();
    assert!(!is_alive(pids[0]));
    until("it is ready again", || endpoints(&plane).len() == 1);

    let ranks = plane.job(first)["attempts"][1]["ranks"].clone();
    assert_eq!(endpoints(&plane)[0]["node"], ranks[0]["node"]);
    let lost = ranks[1]["node"].as_str().unwrap();
    plane.kill(lost);
    until("another has its place", || endpoints(&plane).first().is_some_and(|it| it["job"] != first));
    let ranks = plane.job(endpoints(&plane)[0]["job"].as_u64().unwrap())["attempts"][0]["ranks"].clone();
    assert!(ranks[0]["node"] != lost && ranks[1]["node"] != lost && ranks[1].is_object(), "{ranks}");
    plane.spawn(lost);
    until("the old one has gone from both nodes", || !pids_after.iter().any(|&pid| is_alive(pid)));
}

#[test]
fn a_team_runs_services_within_the_cap_that_an_operator_gives_its_budget() {
    let plane = Plane::lone(1, 8);
    let ann = plane.user("ann");
    plane.apply(r#"budgets = [{ name = "team", share = 1, managers = ["ann"] }, { name = "team/sub", share = 1 }]"#);
    let service = |name, budget, most| {
        format!(
            r#"services = [{{ name = "{name}", command = ["sleep", "600"], budget = "{budget}", max_replicas = {most} }}]"#
        )
    };
    ann.write("more.toml", &service("more", "team", 2));
    ann.assert_refuses("apply more.toml", "has no `max_service_gpus`");
    ann.assert_refuses("budget set team --max-service-gpus 4", "it takes the role operator");
    plane.run("budget set team --max-service-gpus 4");
    ann.apply(&service("chat", "team/sub", 3));
    ann.assert_refuses("apply more.toml", "budget team has 1 of its 4 for services left");
    ann.run("demand chat 3 --for 1h");
    until("what is expected is there", || endpoints(&ann).len() == 3);
    ann.run("delete service chat");
    ann.run("apply more.toml");
}
