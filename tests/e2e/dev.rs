//! `slotwise dev` and `slotwise replay`.

use std::process::Child;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{
    plane::{Plane, REPLICAS},
    user::{HOLD, User, is_alive, signal, until},
};

struct Dev(Child);

impl Drop for Dev {
    fn drop(&mut self) {
        signal(self.0.id(), Signal::TERM);
        assert!(self.0.wait().unwrap().success() || std::thread::panicking());
    }
}

#[test]
fn dev_restarts_what_dies_stops_everything_at_sigterm_and_resumes() {
    let folder = TempDir::new().unwrap();
    let user = User::in_folder(folder.path(), "d/client.toml");
    let start = || {
        let dev = Dev(user.command("dev --dir d --nodes 2 --gpus 1 --restart-delay 100ms").spawn().unwrap());
        until("it can take work", || user.config.exists());
        dev
    };
    let pid_of = |name: &str| user.read(&format!("d/{name}/pid")).trim().parse::<u32>().unwrap();

    let dev = start();
    assert!(user.read("d/client.toml").contains("\ntoken = ") && user.json("status")["nodes_ready"] == 2);
    user.assert_refuses("dev --dir d", "another `slotwise dev` is running");
    let held = user.hold("");
    for name in [user.leader(), user.node_of(held.0)] {
        let old = pid_of(&name);
        signal(old, Signal::KILL);
        until("it is restarted", || pid_of(&name) != old);
    }
    user.assert_undisturbed(held);

    let stubborn = user.submit("--resumable", &format!("trap '' TERM; {HOLD}"));
    let mut pids = user.started(stubborn, 1);
    pids.extend(REPLICAS.into_iter().chain(["node-1", "node-2"]).map(pid_of));
    drop(dev);
    assert!(!pids.into_iter().any(is_alive));

    let _dev = start();
    user.started(stubborn, 2);
    assert_eq!((user.job(held.0)["state"].as_str(), user.submit("", "true")), (Some("succeeded"), 3));
}

#[test]
fn a_replay_accounts_for_every_job_of_its_trace() {
    let plane = Plane::lone(2, 2);
    plane.write(
        "jobs.csv",
        "id,submit,gpus,duration\na,0,1,100\nb,50,4,100\nhuge,60,64,100\nc,100,2,100\nlate,9000,1,1\n",
    );
    let report = plane.json("replay jobs.csv --speed 1000 --until 10m --finish");
    assert!(report["submitted"] == 3 && report["refused"] == 1 && report["states"]["succeeded"] == 3, "{report}");
}
