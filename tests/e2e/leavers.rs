//! Whoever is shut out stays out.

use std::fs;

use crate::{
    plane::Plane,
    user::{HOLD, User, is_alive, until},
};

/// The user that this test runs as, logged in at the plane's only node.
fn log_in(plane: &mut Plane) -> (User, String) {
    plane.add_nodes(1, "--simulated-gpus 2 --login-socket login.sock");
    plane.run("node vouch node-1");
    let user = User::in_folder(&plane.folder, "own.toml");
    user.run("login --socket login.sock");
    let name = user.json("whoami")["user"].as_str().unwrap().into();
    (user, name)
}

#[test]
fn a_disabled_user_gets_in_by_no_token_login_service_or_waiting_job() {
    let mut plane = Plane::lone(0, 0);
    let (leaver, name) = log_in(&mut plane);
    plane.run("token create boss --user boss --role admin --config boss.toml");
    let boss = User::in_folder(&plane.folder, "boss.toml");
    boss.apply(&format!("budgets = [{{ name = 'team', share = 1, members = ['{name}'], max_service_gpus = 1 }}]"));
    leaver.run("token create script --config script.toml");
    leaver.install("serve", "echo $$ > served; exec sleep 600");
    leaver.apply(
        "services = [{ name = 'chat', command = ['./serve'], min_replicas = 1, max_replicas = 1, budget = 'team' }]",
    );
    let running = leaver.submit("--grace 1h", &format!("trap '' TERM; {HOLD}"));
    let (pid, waiting) = (leaver.started(running, 1)[0], leaver.submit("--gpus 2", "touch ran"));
    until("the service runs", || plane.read("served").ends_with('\n'));

    let said = boss.run(&format!("user disable {name} --reason left"));
    assert!(
        ["running_jobs_killed = 1", "waiting_jobs_cancelled = 1", "- service chat"].iter().all(|it| said.contains(it)),
        "{said}"
    );
    until("all of theirs has gone", || !is_alive(pid) && !is_alive(plane.read("served").trim().parse().unwrap()));
    leaver.assert_refuses("jobs", "disabled");
    leaver.assert_refuses("login --socket login.sock", "disabled");
    User::in_folder(&plane.folder, "script.toml").assert_refuses("jobs", "token");
    boss.assert_refuses(&format!("token create again --user {name}"), "disabled");
    boss.reaches(waiting, "cancelled");
    assert!(!plane.path("ran").exists());

    boss.run(&format!("user enable {name}"));
    leaver.run("jobs");
}

#[test]
fn a_token_loses_the_role_that_its_maker_has_lost() {
    let mut plane = Plane::lone(0, 0);
    let (operator, name) = log_in(&mut plane);
    plane.apply(&format!("policy.operators = ['{name}']"));
    operator.run("login --socket login.sock");
    operator.run("token create script --role operator --config script.toml");
    let script = User::in_folder(&plane.folder, "script.toml");
    script.run("drain node-1 --reason fan");
    plane.apply("policy.operators = []");
    script.assert_refuses("undrain node-1", "operator");
}

#[test]
fn a_backup_token_takes_backups_and_does_nothing_else() {
    let plane = Plane::lone(0, 0);
    plane.run("token create timer --role backup --config timer.toml");
    let timer = User::in_folder(&plane.folder, "timer.toml");
    timer.run("backup backup");
    timer.run("authority show");
    ["jobs", "submit true", "token create more"]
        .iter()
        .for_each(|command| timer.assert_refuses(command, "it takes the role"));
}

#[test]
fn a_deleted_node_and_a_token_that_was_revoked_after_a_backup_do_not_come_back() {
    let mut plane = Plane::lone(1, 1);
    plane.kill("node-1");
    plane.run("node revoke node-1");
    plane.run("delete node node-1");
    fs::remove_dir_all(plane.path("node-1")).unwrap();
    plane.spawn("node-1");
    assert!(plane.last_words("node-1").contains("new"));

    let (ann, [_, rpc]) = (plane.user("ann"), plane.leaders_addresses());
    plane.run("backup backup");
    plane.run("token revoke test --user ann");
    plane.kill("replica-1");
    fs::remove_dir_all(plane.path("replica-1")).unwrap();
    plane.run("restore backup --name replica-1 --dir replica-1");
    plane.spawn("replica-1");
    ann.assert_refuses("jobs", "restore");
    let recovered = plane.run(&format!("token recover --replica {rpc}"));
    plane.write("client.toml", &plane.read("client.toml").replace(&plane.token(), recovered.trim()));
    let bob = plane.user("bob");
    plane.run("token revoke test --user ann");
    plane.run("token resume");
    ann.assert_refuses("jobs", "token");
    bob.run("jobs");
}
