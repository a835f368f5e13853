//! No failure of the replicas stops a job, or loses or repeats what was acknowledged.

use std::{
    collections::BTreeSet,
    fs,
    process::Stdio,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use rustix::{io::Errno, process::Signal};

use crate::{
    plane::{Plane, REPLICAS},
    small_disk::SmallDisk,
    user::{http, is_alive, succeeded, until},
};

/// Past the silence after which a node would be taken for lost, if anyone were counting.
fn outlast_every_timer() {
    let since = Instant::now();
    until("the timers have run out", || since.elapsed() > Duration::from_secs(8));
}

fn names(plane: &Plane) -> Vec<String> {
    plane.list("jobs --all").iter().map(|job| job["name"].as_str().unwrap().into()).collect()
}

/// Hands leadership on until `name` has it, so that the test reads that replica's own state.
fn make_lead(plane: &mut Plane, name: &str) {
    until(&format!("{name} leads"), || {
        plane.until_replicated();
        let leader = plane.leader();
        if leader != name {
            // The third misses a write, so only `name` can win the election.
            let third = REPLICAS.into_iter().find(|&other| other != name && other != leader).unwrap();
            plane.kill(third);
            plane.run("undrain node-1");
            plane.kill(&leader);
            plane.spawn(third);
            plane.leader();
            plane.spawn(&leader);
        }
        plane.leader() == name
    });
}

#[test]
fn fifty_jobs_acknowledged_by_a_leader_that_is_then_killed_exist_once_each() {
    let mut plane = Plane::start(1, 1);
    let held = plane.hold("");
    let submit = |n| {
        plane
            .command(&format!("submit --name job-{n} -- true"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let leader = plane.leader();
    (0..50).for_each(|n| assert!(submit(n).wait().unwrap().success()));
    // These are on their way, and have to be sent again.
    let in_flight: Vec<_> = (50..60).map(submit).collect();
    plane.kill(&leader);
    in_flight.into_iter().for_each(|mut client| assert!(client.wait().unwrap().success()));

    let names = names(&plane);
    assert_eq!((names.len(), BTreeSet::from_iter(&names).len()), (61, 61));
    plane.assert_undisturbed(held);
}

#[test]
fn a_paused_leader_is_replaced_and_expires_no_node_when_it_wakes() {
    let plane = Plane::start(1, 2);
    plane.apply("[policy]\nlost_after = \"1s\"");
    let (held, paused) = (plane.hold("--resumable"), plane.leader());
    plane.signal(&paused, Signal::STOP);
    assert_eq!(plane.run("run -- echo meanwhile"), "meanwhile\n");
    outlast_every_timer();
    plane.signal(&paused, Signal::CONT);
    plane.until_replicated();
    assert_eq!(plane.node("node-1")["state"], "ready");
    plane.assert_undisturbed(held);
}

#[test]
fn jobs_outlive_all_three_replicas_and_one_that_ends_meanwhile_is_recorded_once_with_its_true_end() {
    let mut plane = Plane::start(1, 2);
    plane.apply("[policy]\nlost_after = \"1s\"");
    let (held, (ending, pid)) = (plane.hold("--resumable"), plane.hold("--resumable"));
    let queued = plane.submit("", "true");
    REPLICAS.iter().for_each(|name| plane.kill(name));
    plane.release(ending, 9);
    until("the job has ended", || !is_alive(pid));
    // One replica is no quorum.
    plane.spawn("replica-2");
    outlast_every_timer();
    plane.spawn("replica-1");
    plane.spawn("replica-3");

    let ended = plane.reaches(ending, "failed");
    assert!(ended["exit_code"] == 9 && ended["attempt"] == 1);
    let time = |value: &serde_json::Value| value.as_str().unwrap().parse::<slotwise_model::Timestamp>().unwrap();
    let next_start = time(&plane.reaches(queued, "succeeded")["attempts"][0]["started_at"]);
    assert!(next_start.since(time(&ended["ended_at"])).as_secs_f64() > 7.0, "the outage was charged to it");
    plane.assert_undisturbed(held);
}

#[test]
fn a_follower_that_missed_compacted_entries_is_rebuilt_from_a_snapshot() {
    let mut plane = Plane::found();
    plane.replica_flags += "--snapshot-every 10";
    plane.start_replicas();
    plane.add_nodes(1, "--simulated-gpus 1");
    let (held, behind) = (plane.hold(""), plane.a_follower());
    plane.kill(&behind);
    // Large enough for several chunks.
    for n in 0..30 {
        let mut submit = plane.command(&format!("submit --name job-{n} -- true"));
        assert!(submit.env("BALLAST", n.to_string().repeat(60_000)).output().unwrap().status.success());
    }
    let before = names(&plane);
    plane.spawn(&behind);
    plane.until_replicated();
    assert!(plane.read(&format!("{behind}.log")).contains("installed the leader's snapshot"));

    plane.restart(&behind);
    make_lead(&mut plane, &behind);
    assert_eq!(names(&plane), before);
    plane.assert_undisturbed(held);
}

#[test]
fn a_replica_whose_disk_was_wiped_founds_nothing_and_has_no_vote_until_it_has_caught_up() {
    let mut plane = Plane::start(1, 1);
    let held = plane.hold("");
    // Only the founder and replica-2 know of this job.
    plane.kill("replica-3");
    plane.submit("--name precious", "true");
    plane.kill("replica-1");
    plane.kill("replica-2");
    fs::remove_dir_all(plane.path("replica-1")).unwrap();
    plane.spawn("replica-1");
    plane.spawn("replica-3");
    let config = plane.read("client.toml");
    plane.write("client.toml", &config.replace("60s", "3s"));
    plane.assert_refuses("jobs", "no working leader");
    plane.write("client.toml", &config);

    plane.spawn("replica-2");
    make_lead(&mut plane, "replica-1");
    assert_eq!(names(&plane), ["sh", "precious"]);
    plane.assert_undisturbed(held);
}

#[test]
fn a_full_disk_stops_its_replica_with_a_clear_message_and_the_others_carry_on() {
    let mut plane = Plane::start(1, 2);
    let (held, leader) = (plane.hold(""), plane.leader());
    plane.inject(&leader, "errno", Errno::NOSPC.raw_os_error().into());
    assert_eq!(plane.run("run -- echo carried on"), "carried on\n");
    let words = plane.last_words(&leader);
    assert!(
        words.contains("log.redb") && words.contains("No space left") && words.contains("Free some space"),
        "{words}"
    );

    plane.spawn(&leader);
    plane.until_replicated();
    assert_eq!(names(&plane), ["sh", "echo"]);
    plane.assert_undisturbed(held);
}

fn stall_every_disk(plane: &Plane, span: Duration) {
    let until = (SystemTime::now() + span).duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    REPLICAS.iter().for_each(|name| plane.inject(name, "stall", until));
}

#[test]
fn a_write_waits_out_a_short_stall_of_the_disks_and_a_long_one_blames_no_node() {
    let plane = Plane::start(1, 2);
    let ((first, _), held, [api, _]) = (plane.hold(""), plane.hold(""), plane.leaders_addresses());
    // Longer than the leader waits for a quorum, at the tests' heartbeat.
    stall_every_disk(&plane, Duration::from_millis(3200));
    let (status, answer) = http(&api, "POST", "/v1/jobs", &plane.token(), r#"{"command": ["true"]}"#);
    assert_eq!(status, 200, "{answer}");

    stall_every_disk(&plane, Duration::from_secs(9));
    plane.release(first, 0);
    until("it stops claiming to lead", || http(&api, "GET", "/v1/leader", "", "").0 != 200);
    plane.reaches(first, "succeeded");
    plane.assert_undisturbed(held);
    assert!(REPLICAS.iter().all(|name| !plane.read(&format!("{name}.log")).contains("fallen silent")));
}

#[test]
#[ignore = "mounts a file system, so it needs root"]
fn a_disk_that_really_fills_stops_its_replica_and_loses_nothing() {
    let mut plane = Plane::found();
    let disk = SmallDisk::mount(plane.path("replica-3"), "4m");
    plane.start_replicas();
    plane.add_nodes(1, "--simulated-gpus 1");
    let held = plane.hold("");
    for n in 0..60 {
        succeeded(plane.command("submit -- true").env("BALLAST", n.to_string().repeat(60_000)).output().unwrap());
    }
    let words = plane.last_words("replica-3");
    assert!(words.contains("No space left"), "{words}");
    disk.resize("64m");
    plane.spawn("replica-3");
    make_lead(&mut plane, "replica-3");
    assert_eq!(names(&plane).len(), 61);
    plane.assert_undisturbed(held);
}

#[test]
fn a_damaged_file_stops_its_replica_with_a_cure_that_works() {
    let mut plane = Plane::start(1, 2);
    let (held, victim) = (plane.hold(""), plane.a_follower());
    plane.kill(&victim);
    let file = plane.path(&victim).join("log.redb");
    fs::write(&file, fs::read(&file).unwrap().iter().rev().copied().collect::<Vec<_>>()).unwrap();
    plane.spawn(&victim);
    let words = plane.last_words(&victim);
    assert!(words.contains("log.redb is damaged") && words.contains("move this replica's folder aside"), "{words}");
    plane.run("run -- true");

    fs::rename(plane.path(&victim), plane.path("aside")).unwrap();
    plane.spawn(&victim);
    plane.until_replicated();
    plane.assert_undisturbed(held);
}

#[test]
fn a_replica_refuses_a_missing_authority_a_folder_in_use_and_a_second_founding() {
    let plane = Plane::start(0, 0);
    let elsewhere = format!("--api {0}:7440 --rpc {0}:7441", plane.ip);
    plane.assert_refuses("server --name x --dir x --authority client.toml", "the file that `slotwise init` wrote");
    plane.assert_refuses(&format!("server --name replica-1 --dir replica-1 {elsewhere}"), "another replica is running");
    plane.assert_refuses(
        "init --dir replica-2 --api 127.0.0.1:7400 --config other.toml --authority other.pem",
        "founded only once",
    );
    plane.assert_refuses("submit -- true", "no node has joined");
}

#[test]
fn wrong_and_stepping_clocks_are_reported_and_change_no_contract_and_no_charge() {
    let mut plane = Plane::start(1, 1);
    plane.inject("node-1", "clock", -600);
    let (began, held) = (Instant::now(), plane.hold("--time-limit 5m --min-runtime 5m --priority 1"));
    let urgent = plane.submit("--priority 10", "true");
    for (name, seconds) in REPLICAS.into_iter().zip([3600, 7200, 10_800]) {
        plane.inject(name, "clock", seconds);
    }
    assert!(plane.run("status").contains("the leader's clock is"));
    plane.kill_leader();
    until("the skew is reported", || {
        plane.node("node-1")["clock_skew_s"].as_f64().is_some_and(|skew| (skew + 600.0).abs() < 30.0)
    });

    assert_eq!(plane.job(urgent)["state"], "pending");
    plane.assert_undisturbed(held);
    plane.reaches(urgent, "succeeded");
    let charged_s = plane.json("usage")["rows"][0]["gpu_hours"].as_f64().unwrap() * 3600.0;
    assert!(0.0 < charged_s && charged_s <= began.elapsed().as_secs_f64(), "{charged_s} s were charged");
}
