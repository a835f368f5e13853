//! The loss of the replicas' disks stops no job, and no id is given out twice.

use std::fs;

use crate::{
    plane::{Plane, REPLICAS},
    user::{HOLD, is_alive, until},
};

/// Sets the old folders aside, and begins again from the file `backup`.
fn restore(plane: &mut Plane, aside: &str, flags: &str) {
    fs::create_dir(plane.path(aside)).unwrap();
    for name in REPLICAS {
        plane.kill(name);
        fs::rename(plane.path(name), plane.path(aside).join(name)).unwrap();
    }
    plane.run(&format!("restore backup --name replica-2 --dir replica-2 --keep-access {flags}"));
    plane.start_replicas();
}

fn until_ready(plane: &Plane, nodes: usize) {
    until("the nodes are back", || plane.json("status")["nodes_ready"] == nodes);
}

#[test]
fn a_restore_from_a_backup_taken_before_a_job_started_leaves_that_job_running() {
    let mut plane = Plane::start(2, 4);
    let (known, (finished, _)) = (plane.hold(""), plane.hold("--resumable"));
    plane.run("pause default --reason backup");
    let (queued, done) = (plane.submit("", HOLD), plane.submit("", "echo ran >> done"));
    plane.run("backup backup");

    plane.run("resume default");
    plane.release(finished, 0);
    plane.run(&format!("wait {finished} {done}"));
    let (queued, unknown, (ending, pid)) = ((queued, plane.started(queued, 1)[0]), plane.hold(""), plane.hold(""));
    let gang = plane.submit("--nodes 2 --gpus 0", HOLD);
    let ranks = plane.started(gang, 2);
    let (where_gang, last_id) =
        (plane.job(gang)["attempts"][0]["ranks"].clone(), plane.submit("--gpus 4 --nodes 2", "true"));

    // One agent is away meanwhile, and one job ends with no control plane to tell.
    plane.kill("node-2");
    REPLICAS.iter().for_each(|name| plane.signal(name, rustix::process::Signal::STOP));
    plane.release(ending, 7);
    until("it has ended", || !is_alive(pid));
    restore(&mut plane, "old", "");
    until_ready(&plane, 1);
    plane.spawn("node-2");
    until_ready(&plane, 2);
    plane.run("resume default");

    assert_eq!(plane.reaches(ending, "failed")["exit_code"], 7);
    assert_eq!(plane.job(gang)["attempts"][0]["ranks"], where_gang);
    assert_eq!(plane.json("status")["gpus_held"], 3);
    let new = plane.hold("");
    assert!(new.0 > last_id);
    // What has run since the backup does not run again by itself.
    let held: Vec<_> = plane.list("jobs --held").iter().map(|job| job["id"].as_u64().unwrap()).collect();
    assert_eq!((held, plane.read("done"), plane.starts(finished).len()), (vec![finished, done], "ran\n".into(), 1));
    plane.run(&format!("release {done}"));
    plane.reaches(done, "succeeded");

    // The same backup again gives yet other ids, and adopts the job from between.
    restore(&mut plane, "older", "");
    until_ready(&plane, 2);
    plane.run("resume default");
    assert!(plane.submit("", "true") > new.0);
    [known, queued, unknown, new].into_iter().for_each(|job| plane.assert_undisturbed(job));
    assert!(ranks.iter().all(|&pid| is_alive(pid)));
    plane.run(&format!("cancel {gang}"));
    until("the adopted gang has stopped", || ranks.iter().all(|&pid| !is_alive(pid)));
}

#[test]
fn the_one_disk_that_is_left_of_three_brings_the_control_plane_back_and_an_old_folder_is_kept_out() {
    let mut plane = Plane::start(1, 2);
    let before = plane.hold("--name before");
    plane.run("replica lead replica-1");
    plane.until_replicated();
    plane.assert_refuses("backup backup --dir replica-3", "another replica is running");
    // The survivor misses the last job.
    plane.kill("replica-3");
    let after = plane.hold("");
    plane.run("backup backup --dir replica-3");
    plane.assert_refuses("restore backup --name replica-3 --dir replica-3", "give an empty folder");
    plane.assert_refuses("restore client.toml --name replica-3 --dir new", "cannot be restored");
    plane.spawn("replica-3");
    restore(&mut plane, "old", "");
    until_ready(&plane, 1);
    assert_eq!(plane.job(before.0)["name"], "before");

    plane.kill("replica-1");
    fs::remove_dir_all(plane.path("replica-1")).unwrap();
    fs::rename(plane.path("old/replica-1"), plane.path("replica-1")).unwrap();
    plane.spawn("replica-1");
    until("it is refused", || plane.read("replica-1.log").contains("another side of a restore"));
    [before, after].into_iter().for_each(|job| plane.assert_undisturbed(job));
}

#[test]
fn with_the_old_accounting_every_replica_has_each_attempt_once_and_a_job_that_succeeded_is_not_held() {
    let mut plane = Plane::start(1, 4);
    let (succeeds, fails, goes_on) = (plane.hold("").0, plane.hold("").0, plane.hold("").0);
    plane.run("backup backup");
    plane.release(succeeds, 0);
    plane.release(fails, 3);
    let later = plane.submit("", "true");
    let jobs_on_record = |plane: &Plane, replica: &str| {
        let text = fs::read_to_string(plane.path(replica).join("accounting/00000000000000000001.jsonl"));
        let job = |line: &str| line.parse::<serde_json::Value>().ok()?["job"].as_u64();
        let mut jobs = Vec::from_iter(text.unwrap_or_default().lines().filter_map(job));
        jobs.sort();
        jobs
    };
    until("they are on record", || jobs_on_record(&plane, "replica-1") == [succeeds, fails, later]);

    plane.assert_refuses("restore backup --name replica-2 --dir new --accounting .", "it has no records");
    restore(&mut plane, "old", "--accounting old/replica-1/accounting");
    until_ready(&plane, 1);
    assert_eq!(plane.job(succeeds)["state"], "succeeded");
    assert_eq!(Vec::from_iter(plane.list("jobs --held").iter().map(|job| job["id"].clone())), [fails]);
    plane.release(goes_on, 0);
    for replica in REPLICAS {
        until("it has them all", || jobs_on_record(&plane, replica) == [succeeds, fails, goes_on, later]);
    }
}
