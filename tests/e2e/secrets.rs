//! A job's environment is for the job alone.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use crate::{
    plane::{Plane, REPLICAS},
    user::{SLOTWISE, succeeded, until},
};

#[test]
fn no_replicas_folder_backup_or_log_has_a_secret_and_a_restore_still_runs_a_waiting_job_with_it() {
    let mut plane = Plane::found();
    (plane.log_filter, plane.replica_flags) = (Some("debug"), plane.replica_flags.clone() + "--snapshot-every 10 ");
    plane.start_replicas();
    plane.add_nodes(1, "--simulated-gpus 1");
    let secret = "hf_8c1b0e5577d24a9f";
    let flags = format!("--env KEY={secret}");
    plane.reaches(plane.submit(&flags, "true"), "succeeded");
    plane.apply(&format!(
        "services = [{{ name = 'chat', command = ['true'], min_replicas = 0, max_replicas = 1, env.KEY = '{secret}' }}]"
    ));
    let waiting = plane.submit(&format!("{flags} --held --gpus 0"), "echo $KEY > seen");
    (0..20).for_each(|_| _ = plane.submit("--held", "true"));
    plane.run("backup backup");
    REPLICAS.iter().for_each(|name| plane.kill(name));
    let search = |text: &str| {
        let script = "grep --recursive --files-with-matches --text \"$0\" replica-* backup node-1.log";
        String::from_utf8(
            Command::new("sh").args(["-c", script, text]).current_dir(&plane.folder).output().unwrap().stdout,
        )
        .unwrap()
    };
    assert!(search("echo $KEY").contains("backup"), "the search finds what is stored in the clear");
    assert_eq!(search(secret), "");

    REPLICAS.iter().for_each(|name| fs::remove_dir_all(plane.path(name)).unwrap());
    plane.run("restore backup --name replica-1 --dir replica-1 --keep-access");
    plane.spawn("replica-1");
    until("the node is back", || plane.json("status")["nodes_ready"] == 1);
    plane.run(&format!("release {waiting}"));
    plane.reaches(waiting, "succeeded");
    assert_eq!(plane.read("seen").trim(), secret);
}

#[test]
fn a_job_has_three_descriptors_its_submitters_umask_and_like_its_hooks_no_join_token() {
    let mut plane = Plane::lone(0, 0);
    plane.install("prolog", "env > prolog-env");
    plane.apply("budgets = [{ name = 'team', share = 1 }]");
    // The agent inherits it.
    let _open = rustix::io::dup(fs::File::create(plane.path("roots")).unwrap()).unwrap();
    plane.add_nodes(1, "--simulated-gpus 1 --prolog prolog");
    let job = "ls -l /proc/$$/fd; env; touch checkpoint";
    let mut submitter = Command::new("sh");
    submitter.args(["-c", "umask 077; $0 run --clean-env --output out -- sh -c \"$1\"", SLOTWISE, job]);
    let said = succeeded(submitter.current_dir(&plane.folder).env("SLOTWISE_CONFIG", &plane.config).output().unwrap());
    assert_eq!(said.matches(" -> ").count(), 3, "{said}");
    let modes = ["checkpoint", "out"].map(|name| fs::metadata(plane.path(name)).unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600; 2]);
    let of_hook = plane.read("prolog-env");
    assert!(of_hook.contains("SLOTWISE_JOB_BUDGET=team\n") && of_hook.contains("SLOTWISE_JOB_WORKDIR=/"), "{of_hook}");
    assert!(!(said + &of_hook).contains("SLOTWISE_JOIN"));
}

#[test]
fn an_admins_reading_of_anothers_job_is_audited() {
    let plane = Plane::lone(1, 1);
    let id = plane.user("ann").submit("", "echo private");
    plane.reaches(id, "succeeded");
    plane.run(&format!("logs {id}"));
    let last = plane.list("audit").pop().unwrap();
    assert_eq!([&last["by"], &last["field"], &last["after"]], ["root", "read", "output"]);
}
