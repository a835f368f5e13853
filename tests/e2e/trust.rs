//! Joining, renewing, revoking and logging in, as operators and users do them.

use std::{fs, process::Command};

use crate::{
    plane::{Plane, REPLICAS},
    user::{User, http, is_alive, until},
};

#[test]
fn certificates_renew_themselves_and_a_node_whose_own_has_expired_keeps_its_job_and_joins_again() {
    let mut plane = Plane::found();
    plane.replica_flags += "--certificate-life 6s";
    plane.start_replicas();
    plane.add_nodes(2, "--simulated-gpus 1");
    plane.run("token revoke fleet");
    let (held, asleep) = (plane.hold(""), plane.hold(""));
    let [awake_node, asleep_node] = [held.0, asleep.0].map(|id| plane.node_of(id));
    plane.kill(&asleep_node);
    until("every first certificate has expired", || {
        plane.read(&format!("{awake_node}.log")).matches("renewed").count() >= 4
    });
    // Every link is made anew.
    REPLICAS.iter().for_each(|name| plane.restart(name));
    plane.assert_undisturbed(held);

    plane.spawn(&asleep_node);
    until("it says why it cannot connect", || plane.read(&format!("{asleep_node}.log")).contains("has expired"));
    plane.join_token = Some(plane.run(&format!("node token {asleep_node}")));
    plane.restart(&asleep_node);
    plane.assert_undisturbed(asleep);
}

#[test]
fn a_revoked_node_stops_its_jobs_and_needs_a_new_token_while_the_other_goes_on() {
    let mut plane = Plane::lone(3, 1);
    let (held, (moved, pid)) = (plane.hold(""), plane.hold("--resumable"));
    let node = plane.node_of(moved);
    plane.run(&format!("node revoke {node}"));
    assert!(plane.last_words(&node).contains("is revoked") && !is_alive(pid));
    plane.started(moved, 2);
    assert!(plane.node_of(moved) != node && plane.node(&node)["state"] == "revoked");

    plane.join_token = Some(plane.run("node token"));
    plane.spawn(&node);
    until("it is back, and empty", || plane.node(&node)["state"] == "ready" && plane.node(&node)["gpus_free"] == 1);
    plane.assert_undisturbed(held);
}

#[test]
fn an_agent_says_what_is_wrong_with_its_token_without_repeating_it() {
    let (mut plane, other) = (Plane::lone(1, 0), Plane::lone(0, 0));
    plane.kill("node-1");
    let agent = |folder, token: &str| format!("{} --name node-1 --dir {folder} {token}", plane.arguments("node-1"));
    plane.assert_refuses(&agent("new", ""), "slotwise node token");
    plane.assert_refuses(&agent("new", "--join sw1_cut"), "--join: it is not a whole join token");
    plane.assert_refuses(&agent("new", &format!("--join {}", plane.run("node token --expires 1ms"))), "expired");
    let elsewhere = agent("node-1", &format!("--join {}", other.run("node token")));
    plane.assert_refuses(
        &elsewhere.replace(&format!("{}:74", plane.ip), &format!("{}:74", other.ip)),
        "another control plane",
    );
}

#[test]
fn a_login_needs_a_marked_node_renews_itself_and_brings_unix_groups() {
    let mut plane = Plane::lone(0, 0);
    plane.add_nodes(1, "--simulated-gpus 1 --login-socket login.sock");
    let id = |flag| String::from_utf8(Command::new("id").arg(flag).output().unwrap().stdout).unwrap().trim().to_owned();
    let (me, name, group) = (User::in_folder(&plane.folder, "me.toml"), id("-un"), id("-gn"));
    plane.apply(&format!(
        r#"policy.login_life = "1s"
        budgets = [{{ name = "ours", share = 1, members = ["@{group}"] }}, {{ name = "theirs", share = 1, members = ["@others"] }}]"#
    ));
    me.assert_refuses("login --socket elsewhere.sock", "this is not a login node");
    me.assert_refuses("login --socket login.sock", "slotwise node vouch node-1");
    plane.run("node vouch node-1");
    plane.assert_refuses("login --socket login.sock", "may hold a token that is still needed");
    me.run("login --socket login.sock");
    assert!(me.json("whoami")["user"] == *name && me.json("whoami")["role"] == "user");
    me.run("run --budget ours -- true");
    me.assert_refuses("submit --budget theirs -- true", "not a member");

    me.assert_refuses("token create cron --expires 31d", "more than 30 days");
    me.assert_refuses("token create cron --role operator", "higher role");
    me.run("token create cron --config cron.toml");
    me.assert_refuses("token create cron", "has a token named cron");
    let script = User::in_folder(&plane.folder, "cron.toml");
    script.run("run --budget ours -- true");
    script.assert_refuses("token create heir", "without `slotwise login`");

    plane.apply(&format!(r#"policy.operators = ["@{group}"]"#));
    until("a renewed login has the new role", || me.json("whoami")["role"] == "operator");
    plane.run("node vouch node-1 --off");
    until("the login has run out", || !me.command("jobs").output().unwrap().status.success());
    me.assert_refuses("jobs", "cannot be renewed");
}

#[test]
fn the_authoritys_key_lets_an_admin_back_in() {
    let plane = Plane::lone(0, 0);
    let (old, [_, rpc]) = (plane.token(), plane.leaders_addresses());
    plane.run("token revoke founder");
    plane.assert_refuses("status", "revoked");
    let new = plane.run(&format!("token recover --replica {rpc} --user root"));
    plane.write("client.toml", &plane.read("client.toml").replace(&old, new.trim()));
    assert_eq!(plane.list("audit token recovered")[0]["by"], "slotwise");
    assert_eq!(plane.json("whoami")["role"], "admin");
}

#[test]
fn the_api_serves_the_operators_certificate_and_a_client_trusts_no_other() {
    let mut plane = Plane::found();
    let internal = plane.use_https();
    plane.spawn("replica-1");
    assert_eq!(plane.json("status")["replicas"][0]["api"], format!("https://{}:7410", plane.ip));

    let mut config: toml::Table = plane.read("client.toml").parse().unwrap();
    config.extend([("authority".into(), internal), ("timeout".into(), "1s".into())]);
    plane.write("client.toml", &config.to_string());
    plane.assert_refuses("status", "invalid peer certificate");
    assert!(
        plane.command("status").env("SSL_CERT_FILE", "api.pem").output().unwrap().status.success(),
        "the machine's own authorities count"
    );
}

#[test]
fn no_secret_reaches_a_log_a_metric_or_the_audit_trail_and_no_token_is_stored() {
    const SECRET: &str = "hunter2-in-the-environment";
    let mut plane = Plane::found();
    plane.log_filter = Some("trace");
    plane.spawn("replica-1");
    plane.add_nodes(1, "--simulated-gpus 2 --login-socket login.sock");
    plane.run("node vouch node-1");
    let (me, ann) = (User::in_folder(&plane.folder, "me.toml"), plane.user("ann"));
    me.run("login --socket login.sock");
    let output = ann.command("run -- printenv KEY").env("KEY", SECRET).output().unwrap();
    assert!(output.stdout.starts_with(SECRET.as_bytes()) && ann.json("show 1 --env")["KEY"] == SECRET);
    for value in ["first", SECRET] {
        plane.apply(&format!(
            r#"services = [{{ name = "chat", command = ["sleep", "600"], max_replicas = 1, env.KEY = "{value}" }}]"#
        ));
    }

    let joining = plane.join_token.as_ref().unwrap().split('.').next().unwrap().to_owned();
    let authority_key = plane.read("authority.pem").lines().rev().nth(2).unwrap().to_owned();
    let tokens = [plane.token(), me.token(), ann.token(), joining, authority_key];
    let public = [
        plane.read("replica-1.log"),
        plane.read("node-1.log"),
        http(&plane.leaders_addresses()[0], "GET", "/metrics", "", "").1,
        ["audit", "token list", "jobs --all", "services", "show 1"]
            .map(|command| plane.json(command).to_string())
            .concat(),
    ];
    assert!(public[0].contains("TRACE") && public[2].contains("slotwise_jobs"));
    let stored = String::from_utf8_lossy(&fs::read(plane.path("replica-1/log.redb")).unwrap()).into_owned();
    for (place, text) in public.iter().enumerate() {
        assert!(
            !text.contains(SECRET) && !tokens.iter().any(|token| text.contains(token)),
            "a secret is in place {place}"
        );
    }
    assert!(stored.contains("founder") && !tokens.iter().any(|token| stored.contains(token)));
}
