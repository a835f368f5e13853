//! Who may call what: every route and every RPC, against every kind of caller.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use slotwise_certificates::{Authority, JoinToken, NodeKey};
use slotwise_model::{AttemptId, Exit, JobId, Observed, Report, Span, Timestamp, Token};
use slotwise_protocol::{
    ControlClient, ControlRequest, Declined, Dialer, EnrolmentClient, EnrolmentRequest, Heartbeat, IssuedCertificate,
    NodeUpdate, Purpose, RecoveryRequest, RenewingCertificate, within,
};
use slotwise_state::testing::{node_spec, parse};

use crate::{
    plane::Plane,
    user::{PATIENCE, block_on, http, until},
};

/// Job 1, array 2, the budget and the tokens below are ann's, and the service is the admin's.
const SETTINGS: &str = r#"
budgets = [{ name = "team", share = 1, members = ["ann"], managers = ["ann"] }, { name = "team/sub", share = 1 }, { name = "team/old", share = 1 }]
services = [{ name = "chat", command = ["true"], min_replicas = 0, max_replicas = 1 }]"#;
const CALLERS: [&str; 5] = ["viewer", "ann", "bob", "operator", "admin"];
const ANYONE: &str = "anyone";
const READERS: &str = "viewer ann bob operator admin";

/// A route, a call of it, and who may make that call. Those that remove something come last.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, &str, &str)] = &[
    ("GET /", "/", "", ANYONE),
    ("GET /dashboard/{file}", "/dashboard/main.js", "", ANYONE),
    ("GET /v1/openapi.json", "/v1/openapi.json", "", ANYONE),
    ("GET /v1/timeline", "/v1/timeline", "", READERS),
    ("GET /v1/services/{name}/forecast", "/v1/services/chat/forecast", "", READERS),
    ("GET /metrics", "/metrics", "", ANYONE),
    ("GET /healthz", "/healthz", "", ANYONE),
    ("GET /readyz", "/readyz", "", ANYONE),
    ("GET /v1/maintenance", "/v1/maintenance", "", READERS),
    ("GET /v1/leader", "/v1/leader", "", ANYONE),
    ("GET /v1/status", "/v1/status", "", READERS),
    ("GET /v1/actors", "/v1/actors", "", READERS),
    ("GET /v1/me", "/v1/me", "", READERS),
    ("GET /v1/tokens", "/v1/tokens", "", READERS),
    ("GET /v1/audit", "/v1/audit", "", READERS),
    ("GET /v1/authority", "/v1/authority", "", READERS),
    ("GET /v1/sign-on", "/v1/sign-on", "", ANYONE),
    ("POST /v1/sign-on/begin", "/v1/sign-on/begin", r#"{"redirect_uri": "http://127.0.0.1:7499/"}"#, ANYONE),
    ("POST /v1/sign-on/finish", "/v1/sign-on/finish", r#"{"redirect_uri": "http://127.0.0.1:7499/", "code": "a", "nonce": "b", "verifier": "c"}"#, ANYONE),
    ("POST /v1/sign-on/renew", "/v1/sign-on/renew", r#"{"refresh_token": "a"}"#, ANYONE),
    ("GET /v1/users", "/v1/users", "", READERS),
    ("GET /v1/groups", "/v1/groups", "", READERS),
    ("GET /v1/accounting", "/v1/accounting", "", READERS),
    ("POST /v1/access/resume", "/v1/access/resume", "", "admin"),
    ("POST /v1/users/{name}/disable", "/v1/users/cy/disable", r#"{"reason": "left"}"#, "admin"),
    ("POST /v1/users/{name}/enable", "/v1/users/cy/enable", "", "admin"),
    ("POST /v1/budget-moves", "/v1/budget-moves", r#"{"from": "team/old", "to": "team/new"}"#, "ann admin"),
    ("GET /v1/catalog", "/v1/catalog", "", READERS),
    ("GET /v1/nodes", "/v1/nodes", "", READERS),
    ("GET /v1/jobs", "/v1/jobs", "", READERS),
    ("GET /v1/jobs/summaries", "/v1/jobs/summaries", "", READERS),
    ("GET /v1/jobs/{id}", "/v1/jobs/1", "", READERS),
    ("GET /v1/jobs/{id}/explanation", "/v1/jobs/1/explanation", "", READERS),
    ("GET /v1/arrays/{id}", "/v1/arrays/2", "", READERS),
    ("GET /v1/events", "/v1/events", "", READERS),
    ("GET /v1/runs", "/v1/runs", "", READERS),
    ("GET /v1/services", "/v1/services", "", READERS),
    ("GET /v1/services/{name}/demand", "/v1/services/chat/demand", "", READERS),
    ("GET /v1/endpoints", "/v1/endpoints", "", READERS),
    ("GET /v1/endpoints/by-service", "/v1/endpoints/by-service", "", READERS),
    ("GET /v1/endpoints/prometheus", "/v1/endpoints/prometheus", "", READERS),
    ("GET /v1/endpoints/traefik", "/v1/endpoints/traefik", "", READERS),
    ("GET /v1/budgets", "/v1/budgets", "", READERS),
    ("GET /v1/usage", "/v1/usage", "", READERS),
    ("GET /v1/jobs/{id}/environment", "/v1/jobs/1/environment", "", "ann admin"),
    ("GET /v1/jobs/{id}/output", "/v1/jobs/1/output", "", "ann admin"),
    ("GET /v1/jobs/{id}/access", "/v1/jobs/1/access", "", "ann"),
    ("POST /v1/jobs/{id}/checkpoint", "/v1/jobs/1/checkpoint", r#"{"attempt": 1}"#, "ann admin"),
    ("POST /v1/jobs/{id}/requeue", "/v1/jobs/1/requeue", r#"{"attempt": 9}"#, "ann operator admin"),
    ("POST /v1/jobs", "/v1/jobs", r#"{"command": ["true"]}"#, "bob ann operator admin"),
    ("POST /v1/jobs", "/v1/jobs", r#"{"command": ["true"], "budget": "team"}"#, "ann admin"),
    ("POST /v1/jobs/{id}/protect", "/v1/jobs/1/protect", r#"{"up_to": "1d"}"#, "operator admin"),
    ("POST /v1/jobs/preview", "/v1/jobs/preview", r#"{"command": ["true"], "budget": "team"}"#, "ann admin"),
    ("POST /v1/jobs/{id}/input", "/v1/jobs/1/input", r#"{"attempt": 1, "typist": 1, "number": 1, "rows": 0, "columns": 0, "bytes": []}"#, "ann"),
    ("POST /v1/services/{name}/expected", "/v1/services/chat/expected", r#"{"from": "2999-01-01T00:00:00Z", "until": "2999-01-02T00:00:00Z", "gpus": 0}"#, "operator admin"),
    ("POST /v1/services/{name}/wake", "/v1/services/chat/wake", "", "bob ann operator admin"),
    ("POST /v1/services/{name}/promote", "/v1/services/chat/promote", r#"{"revision": 1}"#, "operator admin"),
    ("POST /v1/services/{name}/undo", "/v1/services/chat/undo", r#"{"revision": 9}"#, "operator admin"),
    ("POST /v1/jobs/hold", "/v1/jobs/hold", r#"{"jobs": [2]}"#, "ann operator admin"),
    ("POST /v1/jobs/release", "/v1/jobs/release", r#"{"jobs": [2]}"#, "ann operator admin"),
    ("POST /v1/jobs/prioritize", "/v1/jobs/prioritize", r#"{"jobs": [2], "priority": 9}"#, "ann operator admin"),
    ("POST /v1/jobs/{id}/update", "/v1/jobs/2/update", r#"{"priority": 8}"#, "ann operator admin"),
    ("POST /v1/jobs/kill", "/v1/jobs/kill", r#"{"jobs": [1]}"#, "ann operator admin"),
    ("POST /v1/jobs/cancel", "/v1/jobs/cancel", r#"{"jobs": [1, 2]}"#, "ann operator admin"),
    ("POST /v1/jobs/{id}/retry", "/v1/jobs/2/retry", "{}", "ann admin"),
    ("POST /v1/tokens", "/v1/tokens", r#"{"name": "new", "user": "ann"}"#, "admin"),
    ("POST /v1/join-tokens", "/v1/join-tokens", r#"{"name": "new"}"#, "admin"),
    ("POST /v1/apply", "/v1/apply", r#"{"policy": {"operators": ["bob"]}}"#, "admin"),
    ("POST /v1/apply", "/v1/apply", r#"{"budgets": [{"name": "team/sub", "share": 2}]}"#, "ann admin"),
    ("POST /v1/apply", "/v1/apply", r#"{"budgets": [{"name": "team", "share": 2, "managers": ["ann"]}]}"#, "admin"),
    ("POST /v1/apply", "/v1/apply", r#"{"services": [{"name": "new", "command": ["true"], "min_replicas": 0, "max_replicas": 1}]}"#, "operator admin"),
    ("POST /v1/apply", "/v1/apply", r#"{"services": [{"name": "chat", "command": ["id"], "min_replicas": 0, "max_replicas": 1}]}"#, "admin"),
    ("POST /v1/services/{name}/demand", "/v1/services/chat/demand", r#"{"gpus": 0}"#, "operator admin"),
    ("POST /v1/nodes/{name}/drain", "/v1/nodes/node-1/drain", r#"{"reason": "fan"}"#, "operator admin"),
    ("POST /v1/nodes/{name}/undrain", "/v1/nodes/node-1/undrain", "", "operator admin"),
    ("POST /v1/replicas/{name}/lead", "/v1/replicas/replica-1/lead", "", "operator admin"),
    ("DELETE /v1/replicas/{name}", "/v1/replicas/replica-1", "", "admin"),
    ("POST /v1/backups", "/v1/backups", "", "admin"),
    ("POST /v1/clusters/{name}/pause", "/v1/clusters/default/pause", r#"{"reason": "storage"}"#, "operator admin"),
    ("POST /v1/clusters/{name}/resume", "/v1/clusters/default/resume", "", "operator admin"),
    ("POST /v1/maintenance", "/v1/maintenance", r#"{"name": "fan", "reason": "fan", "from": "2100-01-01T00:00:00Z", "until": "2100-01-02T00:00:00Z", "nodes": ["node-1"]}"#, "operator admin"),
    ("DELETE /v1/maintenance/{name}", "/v1/maintenance/fan", "", "operator admin"),
    ("POST /v1/nodes/{name}/inject", "/v1/nodes/node-1/inject", r#"{"gpu": 0, "fault": "lost"}"#, "operator admin"),
    ("POST /v1/nodes/{name}/vouch", "/v1/nodes/node-1/vouch", r#"{"vouches": true}"#, "admin"),
    ("POST /v1/nodes/{name}/revoke", "/v1/nodes/node-1/revoke", "", "operator admin"),
    ("POST /v1/nodes/{name}/declare-lost", "/v1/nodes/node-1/declare-lost", "", "operator admin"),
    ("DELETE /v1/services/{name}", "/v1/services/chat", "", "operator admin"),
    ("DELETE /v1/budgets/{name}", "/v1/budgets/team/sub", "", "ann admin"),
    ("DELETE /v1/nodes/{name}", "/v1/nodes/node-1", "", "operator admin"),
    ("DELETE /v1/tokens/{user}/{name}", "/v1/tokens/ann/new", "", "ann admin"),
    ("DELETE /v1/tokens/{user}", "/v1/tokens/ann", "", "ann admin"),
];

#[test]
fn every_route_refuses_all_but_those_it_is_for() {
    let listed: BTreeSet<_> = ROUTES.iter().map(|row| row.0.to_owned()).collect();
    let description = slotwise_server::api_description();
    let described = description.operations().map(|(path, method, _)| format!("{} {path}", method.to_uppercase()));
    let pages = ["GET /", "GET /dashboard/{file}", "GET /v1/openapi.json"].map(String::from);
    assert_eq!(listed, BTreeSet::from_iter(described.chain(pages)), "each route needs a row");

    let plane = Plane::lone(1, 1);
    let (ann, [api, _]) = (plane.user("ann"), plane.leaders_addresses());
    plane.apply(SETTINGS);
    let held = ann.hold("--pty --min-runtime 0");
    ann.submit("--array 0 --start-time 1d", "true");
    let make = |flags: &str| plane.run(&format!("token create {flags}"));
    let [viewer, operator] = [("ann", "viewer"), ("operator", "operator")]
        .map(|(user, role)| make(&format!("{role} --user {user} --role {role}")));
    let tokens = [viewer, ann.token(), plane.user("bob").token(), operator, plane.token()];
    let token_of = |caller| &tokens[CALLERS.iter().position(|&known| known == caller).unwrap()];
    let (expired, revoked) = (make("brief --role admin --expires 1ms"), make("gone --role admin"));
    plane.run("token revoke gone");
    let for_joining = plane.join_token.as_ref().unwrap().parse::<JoinToken>().unwrap().secret.0;

    let call = |&(route, path, body, _): &(&str, &str, &str, &str), token: &str| {
        http(&api, route.split(' ').next().unwrap(), path, token, body)
    };
    let trail = plane.list("audit");
    for row in ROUTES.iter().filter(|row| row.3 != ANYONE) {
        for token in ["", "sw1_guess", &expired, &revoked, &for_joining] {
            assert_eq!(call(row, token).0, 401, "{row:?}");
        }
        for caller in CALLERS.into_iter().filter(|caller| !row.3.contains(caller)) {
            assert_eq!(call(row, token_of(caller)).0, 403, "{caller}: {row:?}");
        }
    }
    let since = &plane.list("audit")[trail.len()..];
    assert!(since.iter().all(|change| change["field"] == "refused"), "{since:#?}");
    assert!(["bob", "operator"].iter().all(|user| since.iter().any(|change| change["by"] == *user)));
    assert_eq!(ann.list("token list").len(), 2);
    assert!(crate::user::is_alive(held.1));

    // The first that is named is the one with the least right to it.
    for row in ROUTES {
        let (before, first) = (plane.list("audit").len(), row.3.split(' ').next().unwrap());
        let (status, answer) = call(row, if first == ANYONE { "" } else { token_of(first) });
        // The only replica leads already, and cannot be removed.
        if row.1.starts_with("/v1/replicas") {
            assert_eq!(status, if row.0.starts_with("DELETE") { 409 } else { 200 }, "{row:?}: {answer}");
            continue;
        }
        if row.1.starts_with("/v1/sign-on/") {
            assert!(answer.contains("there is no provider"), "{row:?}: {answer}");
            continue;
        }
        assert_eq!(status, 200, "{row:?}: {answer}");
        // These change nothing that is audited.
        if !row.0.starts_with("GET")
            && !["demand", "preview", "input", "checkpoint", "wake", "undo"].iter().any(|end| row.1.ends_with(end))
        {
            let author = if first == "admin" { "root" } else { first };
            assert_eq!(plane.list("audit").get(before).map(|change| &change["by"]), Some(&author.into()), "{row:?}");
        }
    }
}

/// The methods of a tarpc service, from what serde says of one that does not exist.
fn methods<Request: DeserializeOwned>() -> Vec<String> {
    let complaint = serde_json::from_str::<Request>(r#""?""#).err().unwrap().to_string();
    complaint.split('`').skip(3).step_by(2).map(Into::into).collect()
}

pub fn authority_of(plane: &Plane) -> Arc<Authority> {
    Arc::new(Authority::from_pem(plane.read("authority.pem").as_bytes()).unwrap())
}

async fn enrol(
    authority: &Authority,
    address: &str,
    token: &str,
    node: &str,
    key: &NodeKey,
) -> Result<IssuedCertificate, Declined> {
    let connection = Dialer::anonymous(authority.certificate()).unwrap().dial(address, Purpose::Enrolment).await;
    let (replica, secret): (EnrolmentClient, _) =
        (connection.unwrap().client(), token.trim().split('.').next().unwrap());
    replica
        .enrol(within(PATIENCE), Token(secret.into()), parse(node), key.public().clone(), node_spec(0))
        .await
        .unwrap()
}

/// What each method answers a node that claims that job 1 has failed, and that root wants to log in.
async fn call_each(dialer: &Dialer, address: &str, key: &NodeKey) -> Vec<(&'static str, Result<(), Declined>)> {
    let leader: ControlClient = dialer.dial(address, Purpose::Control).await.unwrap().client();
    let ended = Observed::Ended { exit: Exit::Finished { code: 1 }, ago: Span::ZERO, epilog_failure: None };
    let heartbeat = Heartbeat {
        actor_restarts: 0,
        in_touch_for: Span::ZERO,
        full_disk: None,
        trust: 0,
        version: String::new(),
        report: Report { attempts: vec![(AttemptId { job: JobId(1), number: 1 }, ended)], ..Report::default() },
        sent_at: Timestamp::EPOCH,
        loads: Vec::new(),
        gpus: Vec::new(),
        activity: Vec::new(),
    };
    let assigned = leader.assignments(within(PATIENCE), None).await.unwrap();
    let directory = leader.directory(within(PATIENCE)).await.unwrap();
    vec![
        ("Join", leader.join(within(PATIENCE), node_spec(0)).await.unwrap()),
        ("Report", leader.report(within(PATIENCE), heartbeat).await.unwrap().map(drop)),
        (
            "Assignments",
            assigned.map(|own| assert!(matches!(own, NodeUpdate::Assigned(own) if own.attempts.is_empty()))),
        ),
        ("Renew", leader.renew(within(PATIENCE), key.public().clone()).await.unwrap().map(drop)),
        ("LogIn", leader.log_in(within(PATIENCE), parse("root"), BTreeSet::new()).await.unwrap().map(drop)),
        ("Adopt", leader.adopt(within(PATIENCE), Vec::new()).await.unwrap()),
        ("Directory", if directory.is_ok_and(|it| !it.rpc.is_empty()) { Ok(()) } else { Err(Declined::NotLeader) }),
        ("Accounts", leader.accounts(within(PATIENCE), Vec::new()).await.unwrap().map(drop)),
    ]
}

#[test]
fn every_rpc_refuses_all_but_those_it_is_for() {
    let plane = Plane::lone(1, 1);
    let (held, [_, rpc]) = (plane.hold(""), plane.leaders_addresses());
    let (ours, foreign) = (authority_of(&plane), Arc::new(Authority::generate().unwrap()));
    let (key, life) = (NodeKey::generate().unwrap(), Duration::from_secs(600));
    let node = |signer: &Authority, name, life| {
        let own = signer.certify_node(&parse(name), key.public(), life).unwrap();
        Dialer::node(&ours.trusted(), key.with(&own, &[]).unwrap()).unwrap()
    };
    let replica = |signer: &Arc<Authority>| {
        Dialer::replica(&ours.trusted(), RenewingCertificate::from_authority(signer.clone(), Vec::new(), life).unwrap())
            .unwrap()
    };
    let gets_in = |dialer: &Dialer, purpose| block_on(dialer.dial(&rpc, purpose)).is_ok();
    let expired = node(&ours, "rogue", Duration::ZERO);
    until("the certificate has expired", || !gets_in(&expired, Purpose::Control));
    let diallers = [
        ("anonymous", Dialer::anonymous(ours.certificate()).unwrap()),
        ("node", node(&ours, "rogue", life)),
        ("replica", replica(&ours)),
        ("expired node", expired),
        ("foreign node", node(&foreign, "rogue", life)),
        ("foreign replica", replica(&foreign)),
    ];
    // Every call of Raft's is behind `Peer`.
    for purpose in Purpose::ALL {
        let expected: &[_] = match purpose {
            Purpose::Peer | Purpose::Recovery => &["replica"],
            Purpose::Control | Purpose::Output => &["node"],
            Purpose::Enrolment => &["anonymous", "node", "replica"],
            Purpose::Authority => &[],
        };
        let admitted = diallers.iter().filter(|(_, dialer)| gets_in(dialer, purpose)).map(|(name, _)| *name);
        assert_eq!(admitted.collect::<Vec<_>>(), expected, "{purpose:?}");
    }
    assert_eq!([methods::<EnrolmentRequest>(), methods::<RecoveryRequest>()], [["Enrol"], ["AdminToken"]]);

    let (good, revoked) = (plane.join_token.clone().unwrap(), plane.run("node token --name gone"));
    plane.run("token revoke gone");
    for (token, name, cause) in [
        ("sw1_guess", "rogue", "unknown"),
        (&revoked, "rogue", "revoked"),
        (&plane.token(), "rogue", "unknown"),
        (&plane.run("node token --expires 1ms"), "rogue", "expired"),
        (&plane.run("node token node-9"), "rogue", "is for node-9"),
        (&good, "node-1", "another agent is node node-1"),
    ] {
        let refusal = block_on(enrol(&ours, &rpc, token, name, &key)).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }

    let issued = block_on(enrol(&ours, &rpc, &good, "rogue", &key)).unwrap();
    let rogue = issued.dialer(&key).unwrap();
    let refused = |dialer, key| -> Vec<_> {
        let answers = block_on(call_each(dialer, &rpc, key));
        assert_eq!(
            Vec::from_iter(answers.iter().map(|row| row.0)),
            methods::<ControlRequest>(),
            "each method needs a row"
        );
        answers.into_iter().filter(|(_, answer)| answer.is_err()).map(|(method, _)| method).collect()
    };
    let (other_key, impostor) = (NodeKey::generate().unwrap(), node(&ours, "node-1", life));
    assert_eq!(refused(&rogue, &key), ["LogIn", "Accounts"]);
    plane.run("node vouch rogue");
    assert_eq!(refused(&rogue, &other_key), ["Renew"]);
    assert_eq!(refused(&impostor, &key), methods::<ControlRequest>());
    plane.run("node revoke rogue");
    assert_eq!(refused(&rogue, &key), methods::<ControlRequest>());
    plane.run("delete node rogue");
    assert!(matches!(block_on(enrol(&ours, &rpc, &good, "rogue", &key)), Err(Declined::Revoked(_))));
    plane.assert_undisturbed(held);
}
