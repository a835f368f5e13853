//! Budgets and clusters, through the command line.

use rustix::process::Signal;

use crate::{
    plane::Plane,
    user::{HOLD, until},
};

const TREE: &str = r#"
    [[budgets]]
    name = "research"
    share = 3
    members = ["ann", "bob"]
    managers = ["ann"]

    [[budgets]]
    name = "research/vision"
    share = 1

    [[budgets]]
    name = "product"
    share = 1
    members = ["cat"]
"#;

#[test]
fn a_manager_divides_only_their_own_subtree_and_every_change_has_its_author() {
    let plane = Plane::lone(1, 4);
    let (ann, bob) = (plane.user("ann"), plane.user("bob"));
    plane.write("tree.toml", TREE);
    assert_eq!(
        plane.run("apply --dry-run tree.toml"),
        "+ budget product\n+ budget research\n+ budget research/vision\n"
    );
    assert!(plane.list("budgets").is_empty());
    plane.apply(TREE);

    ann.run("budget set research/speech --share 2 --max-priority 6 --max-queued-per-user 1 --max-gpus-per-user 1");
    assert_eq!(ann.run("budget set research/vision --share 4"), "~ budget research/vision: share 1.0 -> 4.0\n");
    ann.assert_refuses("budget set research --share 30", "may not change the share");
    ann.assert_refuses("budget set product --add-members ann", "may not change the settings");
    bob.assert_refuses("budget set research/vision --share 9", "may not change");
    ann.write(
        "mine.toml",
        "[[services]]\nname = \"mine\"\ncommand = [\"true\"]\nmax_replicas = 4\nbudget = \"research\"",
    );
    ann.assert_refuses("apply mine.toml", "it takes the role operator");
    let changes = plane.list("audit budget");
    let authors: Vec<_> = changes.iter().map(|change| change["by"].clone()).collect();
    assert_eq!(authors, ["root", "root", "root", "ann", "ann"]);
    let vision = plane.list("budgets").into_iter().find(|budget| budget["name"] == "research/vision").unwrap();
    assert_eq!(vision["fraction"], 0.5);

    bob.assert_refuses("submit --budget product -- true", "not a member");
    bob.assert_refuses("submit --budget research/speech --priority 7 -- true", "at most 6");
    bob.hold("--budget research/speech");
    let capped = bob.submit("--budget research/speech", "true");
    until("the cap is its reason", || bob.job(capped)["waiting"]["reason"] == "user-cap");
    bob.assert_refuses("submit --budget research/speech -- true", "limit of 1");
    let unfunded = String::from_utf8(plane.user("cy").script("submit", "true").stderr).unwrap();
    assert!(unfunded.contains("unprotected"), "{unfunded}");
    assert!(plane.run("usage --by budget,user --csv").contains("\nresearch/speech,bob,0.0"));
}

#[test]
fn a_bad_tree_or_window_is_refused_whole() {
    let plane = Plane::lone(1, 1);
    for (mistake, cause) in [
        ("[[budgets]]\nname = \"a\"\nshare = -1", "a share of -1 is not allowed"),
        ("[[budgets]]\nname = \"a/b\"\nshare = 1", "its parent a does not exist"),
        ("[[budgets]]\nname = \"a\"\nshare = 1\nparent = \"a\"", "cannot form a cycle"),
        ("[[budgets]]\nname = \"product\"\nshare = 2", "listed twice"),
        ("[policy]\nlookback = \"0\"", "fairness needs a window"),
    ] {
        plane.write("bad.toml", &format!("{TREE}\n{mistake}"));
        plane.assert_refuses("apply bad.toml", cause);
    }
    assert!(plane.list("budgets").is_empty());

    plane.apply(TREE);
    let held = plane.hold("--budget research/vision");
    plane.assert_refuses("submit --budget reserch -- true", "choose from product, research, research/vision");
    plane.assert_refuses("delete budget research", "in use by budget research/vision");
    plane.assert_refuses("delete budget research/vision", "in use by job 1");
    plane.assert_undisturbed(held);
    plane.run("delete budget research/vision");
    assert_eq!(plane.json("usage")["rows"][0]["budget"], "research/vision");
    let parent = plane.list("budgets").into_iter().find(|budget| budget["name"] == "research").unwrap();
    assert!(parent["delivered_gpu_hours"].as_f64().unwrap() > 0.0, "deleting a budget erased its use");
}

#[test]
fn a_job_for_several_clusters_runs_once_where_it_can_and_one_cut_off_holds_up_no_other() {
    let mut plane = Plane::lone(0, 0);
    plane.add_nodes(1, "--simulated-gpus 2 --cluster east --gpu-type a100");
    plane.add_nodes(1, "--simulated-gpus 2 --cluster west --gpu-type h100");
    let ids: Vec<_> =
        (0..12).map(|_| plane.submit("--cluster any", r#"echo $$ >> "notes-$SLOTWISE_JOB_ID""#)).collect();
    ids.iter().for_each(|&id| {
        assert_eq!((&plane.reaches(id, "succeeded")["attempt"], plane.starts(id).len()), (&1.into(), 1))
    });
    assert_eq!(plane.run("run --cluster east,west --gpu-type h100 -- printenv SLOTWISE_NODE"), "node-2\n");

    let east = plane.hold("");
    plane.signal("node-1", Signal::STOP);
    until("the cluster is silent", || plane.node("node-1")["state"] == "silent");
    let (waiting, roaming) = (plane.submit("", "true"), plane.submit("--cluster east,west", HOLD));
    plane.started(roaming, 1);
    assert!(plane.node_of(roaming) == "node-2" && plane.job(waiting)["state"] == "pending");
    plane.signal("node-1", Signal::CONT);
    plane.reaches(waiting, "succeeded");
    plane.assert_undisturbed(east);
}

#[test]
fn the_live_cluster_starts_jobs_in_the_simulators_order() {
    // Shares this far apart leave the order nothing to do with how long a process takes to start.
    let shares =
        [("lab", 1000), ("lab/nlp", 1000), ("lab/nlp/pre", 1000), ("lab/nlp/post", 1), ("lab/robots", 1), ("ops", 1)];
    let tree: String =
        shares.map(|(name, share)| format!("[[budgets]]\nname = \"{name}\"\nshare = {share}\n")).concat();
    let queue = [
        ("ops", 5),
        ("ops", 9),
        ("lab/robots", 5),
        ("lab/robots", 5),
        ("lab/nlp/post", 5),
        ("lab/nlp/post", 5),
        ("lab/nlp/pre", 2),
        ("lab/nlp/pre", 9),
        ("lab/nlp/pre", 5),
    ];
    let plane = Plane::lone(1, 1);
    plane.apply(&tree);
    let first = plane.hold("--budget ops");
    let ids = queue.map(|(budget, priority)| {
        plane.submit(&format!("--budget {budget} --priority {priority} --time-limit 5m"), "sleep 0.2")
    });
    plane.assert_undisturbed(first);
    let mut live = ids.map(|id| (plane.reaches(id, "succeeded")["attempts"][0]["started_at"].to_string(), id));
    live.sort();

    let rows = ids
        .iter()
        .zip(queue)
        .map(|(id, (budget, priority))| format!("{id},{},1,0.2,{priority},{budget},300\n", *id as f64 / 100.0));
    plane.write(
        "jobs.csv",
        &format!("id,submit,gpus,duration,priority,budget,time_limit\n1,0,1,1,5,ops,\n{}", rows.collect::<String>()),
    );
    plane.write("same.toml", &format!("jobs = \"jobs.csv\"\nend = \"1m\"\n[[nodes]]\ncount = 1\ngpus = 1\n{tree}"));
    plane.run("simulate same.toml --schedule schedule.csv");
    let schedule = plane.read("schedule.csv");
    let rows = schedule.lines().skip(1).map(|row| row.split(',').collect::<Vec<_>>());
    let mut simulated: Vec<(f64, u64)> = rows.map(|row| (row[4].parse().unwrap(), row[0].parse().unwrap())).collect();
    simulated.sort_by(|a, b| a.0.total_cmp(&b.0));

    let order = live.map(|(_, id)| id);
    assert_eq!(Vec::from_iter(simulated.iter().skip(1).map(|&(_, id)| id)), order);
    assert_ne!(order, ids);
}
