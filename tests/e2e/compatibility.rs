//! What each release wrote, in `tests/formats`, can still be read. Those files hold no private key. `old-secret` opens
//! the second's environments, and was made for them alone.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    plane::Plane,
    user::{http, until},
};

const REPLICA_FILES: [&str; 2] = ["replica-1/log.redb", "replica-1/snapshot"];
const NODE_FILES: [&str; 3] =
    ["node-1/attempts/4.1/intent", "node-1/attempts/4.1/started", "node-1/attempts/4.1/ending"];

fn fixture(version: u8) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/formats/v{version}"))
}

fn copy(files: &[&str], from: &Path, to: &Path) {
    for file in files {
        fs::create_dir_all(to.join(file).parent().unwrap()).unwrap();
        fs::copy(from.join(file), to.join(file)).unwrap();
    }
}

/// Starts the replica under a new authority, and gets a token with that.
fn take_over(plane: &mut Plane) {
    plane.spawn("replica-1");
    let recover = format!("token recover --replica {}:7411", plane.ip);
    until("it answers", || plane.command(&recover).output().unwrap().status.success());
    plane.write("client.toml", &plane.read("client.toml").replace(&plane.token(), plane.run(&recover).trim()));
}

fn states(plane: &Plane) -> Vec<String> {
    let jobs = plane.list("jobs --all");
    jobs.iter().map(|job| format!("{} {} {}", job["id"], job["state"], job["exit_code"]).replace('"', "")).collect()
}

#[test]
fn the_first_releases_replica_folder_backup_and_attempt_are_read() {
    let mut plane = Plane::found();
    fs::remove_dir_all(plane.path("replica-1")).unwrap();
    copy(&REPLICA_FILES, &fixture(1), &plane.folder);
    take_over(&mut plane);
    assert_eq!(states(&plane), ["1 succeeded 0", "2 failed 3", "3 cancelled null", "4 running null"]);
    assert!(plane.job(4)["name"] == "late" && plane.job(4)["budget"] == "team");
    assert_eq!(plane.list("services")[0]["name"], "chat");

    // A new agent finds the old one's attempt, which began after the backup.
    plane.kill("replica-1");
    fs::remove_dir_all(plane.path("replica-1")).unwrap();
    copy(&[&NODE_FILES[..], &["backup"]].concat(), &fixture(1), &plane.folder);
    plane.run("restore backup --name replica-1 --dir replica-1");
    take_over(&mut plane);
    plane.add_nodes(1, "--simulated-gpus 4");
    assert_eq!(states(&plane), ["1 succeeded 0", "2 failed 3", "3 pending null", "4 failed 5"]);
}

#[test]
fn the_second_releases_replica_folder_accounting_backup_and_attempt_are_read() {
    let mut plane = Plane::found();
    fs::remove_dir_all(plane.path("replica-1")).unwrap();
    let files = [&REPLICA_FILES[..], &["replica-1/accounting/00000000000000000001.jsonl"]].concat();
    copy(&files, &fixture(2), &plane.folder);
    let old_secret = fs::read_to_string(fixture(2).join("old-secret")).unwrap();
    plane.write("authority.pem", &(plane.read("authority.pem") + &old_secret));
    take_over(&mut plane);
    assert_eq!(states(&plane), ["1 succeeded 0", "2 failed 3", "3 pending null", "4 running null"]);
    assert_eq!(plane.run("accounting").matches(r#""kind":"attempt""#).count(), 2);
    let assert_secret_opens = |plane: &Plane| {
        let (_, answer) = http(&plane.leaders_addresses()[0], "GET", "/v1/jobs/3/environment", &plane.token(), "");
        assert!(answer.contains(r#""KEY":"kept""#), "{answer}");
    };
    assert_secret_opens(&plane);

    plane.kill("replica-1");
    fs::remove_dir_all(plane.path("replica-1")).unwrap();
    copy(&[&NODE_FILES[..], &["backup"]].concat(), &fixture(2), &plane.folder);
    plane.run("restore backup --name replica-1 --dir replica-1");
    take_over(&mut plane);
    plane.add_nodes(1, "--simulated-gpus 4");
    assert_eq!(states(&plane), ["1 succeeded 0", "2 failed 3", "3 pending null", "4 failed 5"]);
    assert_secret_opens(&plane);
}
