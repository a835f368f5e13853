//! Operators' scripts, and nodes that cannot start jobs.

use crate::{
    plane::Plane,
    small_disk::SmallDisk,
    user::{HOLD, until},
};

/// Each notes that it ran, and does what the file `NAME.does` says.
fn install_scripts(plane: &Plane) -> &'static str {
    for name in ["prolog", "epilog", "check"] {
        plane.install(name, &format!("echo \"$SLOTWISE_JOB_ID $SLOTWISE_EXIT_CODE\" >> {name}.ran; . ./{name}.does"));
        plane.write(&format!("{name}.does"), "");
    }
    "--simulated-gpus 1 --prolog prolog --epilog epilog --check check --check-every 200ms --script-timeout 3s"
}

fn drain_reason(plane: &Plane, node: &str) -> String {
    until("the node is drained", || plane.node(node)["state"] == "drained");
    plane.node(node)["drain"]["reason"].as_str().unwrap().into()
}

#[test]
fn a_script_that_fails_or_hangs_drains_its_node_and_costs_the_job_nothing() {
    let mut plane = Plane::lone(0, 0);
    plane.add_nodes(1, install_scripts(&plane));
    plane.write("prolog.does", "sleep 600");
    let id = plane.submit("", HOLD);
    assert!(drain_reason(&plane, "node-1").contains("prolog failed: it was still running after 3s"));
    assert!(plane.job(id)["state"] == "pending" && plane.starts(id).is_empty());
    assert_eq!(plane.json("usage")["rows"], serde_json::json!([]));

    plane.write("prolog.does", "");
    plane.write("epilog.does", "echo scratch is stuck; exit 1");
    plane.run("undrain node-1");
    plane.started(id, 1);
    let next = plane.submit("", "true");
    plane.release(id, 3);
    assert!(drain_reason(&plane, "node-1").ends_with("epilog failed: scratch is stuck"));
    assert!(plane.job(id)["exit_code"] == 3 && plane.job(next)["attempts"] == serde_json::json!([]));
    assert!(plane.read("epilog.ran").ends_with(&format!("{id} 3\n")));

    plane.write("epilog.does", "");
    plane.run("undrain node-1");
    plane.reaches(next, "succeeded");
    plane.write("check.does", "echo no home folders; exit 1");
    assert!(drain_reason(&plane, "node-1").ends_with("check failed: no home folders"));
}

#[test]
fn one_bad_node_cannot_eat_a_sweep_and_one_bad_sweep_drains_no_node() {
    let plane = Plane::lone(2, 2);
    let typos: Vec<_> = (0..8).map(|_| plane.run("submit -- no-such-program").trim().parse().unwrap()).collect();
    typos.into_iter().for_each(|id| assert_eq!(plane.reaches(id, "failed")["exit_code"], 127));
    assert_eq!(plane.json("status")["nodes_ready"], 2);

    // Only the first node can make a folder for this output.
    plane.write("out-node-2", "");
    plane.run("drain node-2 --reason later");
    let sweep = "--output out-%N/%j";
    let mut ids: Vec<_> = (0..8).map(|_| plane.submit(sweep, HOLD)).collect();
    plane.release(ids[0], 0);
    plane.reaches(ids.remove(0), "succeeded");
    plane.run("undrain node-2");
    assert!(drain_reason(&plane, "node-2").contains("it fails to start jobs that start elsewhere"));
    ids.iter().for_each(|&id| plane.release(id, 0));
    ids.into_iter().for_each(|id| drop(plane.reaches(id, "succeeded")));
}

#[test]
fn a_sweep_waits_for_a_busy_node_rather_than_die_on_a_broken_one() {
    let mut plane = Plane::lone(1, 2);
    let (busy, _) = plane.hold("--gpus 2");
    plane.add_nodes(1, "--simulated-gpus 2");
    plane.write("out-node-2", "");
    let sweep = plane.submit("--array 1-30 --output out-%N/%j", "true");
    until("it is kept off the broken node", || plane.run("jobs").contains("it is kept off node-2"));
    plane.release(busy, 0);
    plane.run(&format!("wait {sweep}"));
    assert!(drain_reason(&plane, "node-2").contains("cannot open the output file"));
}

#[test]
fn a_node_takes_work_only_once_its_check_and_its_burn_in_have_passed() {
    let mut plane = Plane::lone(0, 0);
    let flags = format!("{} --boot-timeout 1d --burn-in burn-in --repair-hook repair", install_scripts(&plane));
    plane.install("burn-in", "echo ran >> burn-ins; until [ -e burn-in.does ]; do sleep 0.1; done; . ./burn-in.does");
    plane.install("repair", "echo 'echo still mounting; exit 1' > check.does; mv burn-in.does burn-in.did");
    plane.write("burn-in.does", "");
    plane.add_nodes(1, &flags);
    plane.restart("node-1");
    plane.run("run -- true");

    let awaits =
        |what: &str| until(what, || plane.node("node-1")["starting"].as_str().is_some_and(|it| it.contains(what)));
    plane.run("inject node-1 --gpu 0 --xid 79");
    awaits("still mounting");
    plane.write("check.does", "");
    awaits("its burn-in");
    plane.write("next", "echo memory errors; exit 1");
    std::fs::rename(plane.path("next"), plane.path("burn-in.does")).unwrap();
    until("its failure shows", || plane.run("nodes").contains("burn-in failed: memory errors"));
    assert!(plane.node("node-1")["state"] == "drained" && plane.read("burn-ins").lines().count() == 2);
}

#[test]
#[ignore = "mounts a file system, so it needs root"]
fn a_repair_that_leaves_the_disk_full_does_not_bring_its_node_back() {
    let mut plane = Plane::lone(0, 0);
    let outputs = SmallDisk::mount(plane.path("node-1/output"), "1m");
    plane.install("repair", "echo ran >> repairs");
    plane.add_nodes(1, "--simulated-gpus 1 --check-every 1s --boot-timeout 1d --repair-hook repair");

    std::fs::write(outputs.0.join("filler"), vec![1; 2 << 20]).unwrap_err();
    until("it waits for room", || plane.node("node-1")["starting"].as_str().is_some_and(|it| it.contains("is full")));
    std::fs::remove_file(outputs.0.join("filler")).unwrap();
    plane.run("run -- true");
    assert_eq!(plane.read("repairs"), "ran\n");
}
