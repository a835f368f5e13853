//! Operators' scripts, and nodes that cannot start jobs.

use std::fs;

use crate::{
    plane::Plane,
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
    typos.into_iter().for_each(|id| assert_eq!(plane.reaches(id, "failed")["attempt"], 1));
    assert_eq!(plane.json("status")["nodes_ready"], 2);

    // Only the first node has a folder for this output.
    fs::create_dir(plane.path("out-node-1")).unwrap();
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
