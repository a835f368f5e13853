//! `slotwise doctor`: what is wrong with a control plane, and what to do about it.
//!
//! It asks each replica about itself first, so that it has most to say when there is no leader.

use std::{collections::BTreeSet, time::Duration};

use anyhow::ensure;
use futures::future::join_all;
use serde::Serialize;
use slotwise_api::{Grant, Group, Health, Me, Node, NodeState, ReplicaRole, Status};
use slotwise_client::{Client, with_client};
use slotwise_model::{Span, Timestamp};
use tokio::time::timeout;

use crate::{
    fleet::{actors, nodes::skew_note},
    terminal::{Format, fail_if_output_is_cut, joined, safe},
};

const LEADER_TIMEOUT: Duration = Duration::from_secs(1);
const DISK_FREE_BYTES_MIN: u64 = 1 << 30;
const BACKUP_AGE_MAX: Span = Span::from_days(2);
const TOKEN_LIFE_MIN: Span = Span::from_days(7);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// Work goes on, but something should be seen to.
    Warning,
    Failure,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    problem: Option<String>,
    cure: Option<&'static str>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    /// One finding for each of `problems`, or one that says that there is none.
    fn check(
        &mut self,
        check: &'static str,
        level: Level,
        cure: &'static str,
        problems: impl IntoIterator<Item = String>,
    ) {
        let before = self.0.len();
        self.0.extend(problems.into_iter().map(|problem| Finding {
            check,
            level,
            problem: Some(problem),
            cure: Some(cure),
        }));
        if self.0.len() == before {
            self.0.push(Finding { check, level: Level::Ok, problem: None, cure: None });
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// Print each replica's tree of actors instead, with their restarts
    #[arg(long)]
    actors: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(Args { actors, format }: Args) -> anyhow::Result<()> {
    if actors {
        return with_client(async |client| actors::print(&client, format).await);
    }
    let Findings(findings) = with_client(async |client| examine(&client).await)?;
    let failed: BTreeSet<_> = findings.iter().filter(|one| one.level == Level::Failure).map(|one| one.check).collect();
    fail_if_output_is_cut(!failed.is_empty());
    format.print(&findings, || findings.iter().map(describe).collect::<String>())?;
    ensure!(failed.is_empty(), "these checks failed: {}", joined(failed));
    Ok(())
}

fn describe(Finding { check, level, problem, cure }: &Finding) -> String {
    let mark = if *level == Level::Failure { "FAIL" } else { "warn" };
    match problem.as_ref().zip(*cure) {
        Some((problem, cure)) => format!("{mark}  {check}: {}\n      {cure}\n", safe(problem)),
        None => format!("ok    {check}\n"),
    }
}

async fn examine(client: &Client) -> anyhow::Result<Findings> {
    // Where there is a leader, it says where the replicas are by now.
    let _ = timeout(LEADER_TIMEOUT, client.get::<Me>("me")).await;
    let (mut found, addresses) = (Findings::default(), &client.replicas());
    let answers = join_all(addresses.iter().map(|address| client.health(address))).await;
    let down = addresses.iter().zip(&answers).filter_map(|(address, answer)| {
        Some(format!("{address} does not answer: {}", answer.as_ref().err()?.root_cause()))
    });
    let cure = "Start it, and read its log. If it is gone for good, run `slotwise replica remove`.";
    found.check("replicas answer", Level::Failure, cure, down);
    let replicas: Vec<_> = answers.into_iter().flatten().collect();
    let is_led = replicas.iter().any(|replica| replica.leader.as_ref() == Some(&replica.name));
    let nodes: Vec<Node> = if is_led { client.get("nodes").await? } else { Vec::new() };
    check_replicas(&mut found, &replicas, &nodes);
    let cure = "Jobs go on. Bring back a majority of the replicas, and check that they reach each other's RPC ports.";
    found.check("a replica leads", Level::Failure, cure, (!is_led).then(|| "none that answers does".into()));
    if is_led {
        let status: Status = client.get("status").await?;
        check_quorum(&mut found, &status, &replicas);
        check_nodes(&mut found, &status, &nodes, &replicas);
        check_upkeep(&mut found, &status, &client.get("me").await?, &client.get::<Vec<Grant>>("tokens").await?);
        // A replica of the first release has no such list.
        if let Ok(groups) = client.get::<Vec<Group>>("groups").await {
            let empty = groups.iter().filter(|group| group.users == 0);
            let empty = empty.map(|it| format!("nobody who has logged in is in {}: {}", it.name, joined(&it.named_by)));
            found.check("groups have members", Level::Warning, "Check how it is spelt there.", empty);
        }
    }
    Ok(found)
}

fn check_replicas(found: &mut Findings, replicas: &[Health], nodes: &[Node]) {
    let full = replicas.iter().filter_map(|replica| {
        let free = replica.disk_free_bytes.filter(|&free| free < DISK_FREE_BYTES_MIN)?;
        Some(format!("{} has {} MiB free", replica.name, free >> 20))
    });
    let of_nodes = nodes.iter().filter_map(|node| Some(format!("on {}, {}", node.name, node.full_disk.as_ref()?)));
    let cure = "Free some space: a replica stops when its disk is full, and a node drains.";
    found.check("disks have room", Level::Warning, cure, full.chain(of_nodes));
    let waiting = replicas.iter().filter(|replica| replica.standing_by);
    let waiting = waiting.map(|replica| format!("{} is upgraded, and stands by until most replicas are", replica.name));
    found.check("no upgrade is half done", Level::Warning, "Upgrade the next replica.", waiting);
    let authorities = BTreeSet::from_iter(replicas.iter().map(|replica| &replica.authority));
    let differ = (authorities.len() > 1).then(|| "the replicas run with different files".into());
    found.check("authorities agree", Level::Warning, "Restart each replica with the newest --authority.", differ);
    let heartbeats: BTreeSet<_> = replicas.iter().map(|replica| replica.heartbeat).collect();
    let differ = (heartbeats.len() > 1).then(|| format!("they are {}", joined(heartbeats)));
    found.check("heartbeats agree", Level::Warning, "Give every replica the same --heartbeat.", differ);
}

fn check_quorum(found: &mut Findings, status: &Status, answering: &[Health]) {
    let cut_off = status.replicas.iter().filter(|replica| !replica.reachable);
    let cut_off = cut_off.map(|replica| format!("{} cannot reach {} at {}", status.leader, replica.name, replica.rpc));
    let unadmitted = answering.iter().filter(|one| status.replicas.iter().all(|member| member.name != one.name));
    let unadmitted = unadmitted.map(|replica| format!("{} runs, and has not been admitted", replica.name));
    let cure = "Read its log. If it is gone for good, replace it or run `slotwise replica remove`.";
    found.check("replicas follow", Level::Failure, cure, cut_off.chain(unadmitted));
    let learners = status.replicas.iter().filter(|replica| replica.role == ReplicaRole::Learner);
    let learners = learners.map(|replica| format!("{} is still a learner", replica.name));
    found.check("replicas vote", Level::Warning, "It votes once it has caught up. If not, read its log.", learners);

    let voters = || status.replicas.iter().filter(|replica| replica.role != ReplicaRole::Learner);
    let (all, working) = (voters().count(), voters().filter(|replica| replica.reachable).count());
    let fragile =
        (2 * working.saturating_sub(1) <= all).then(|| format!("{working} of {all} vote, and all are needed"));
    found.check("one replica can fail", Level::Warning, "Run three replicas, or five.", fragile);

    let unlisted = status.replicas.iter().filter(|one| one.reachable && answering.iter().all(|it| it.name != one.name));
    let unlisted = unlisted.map(|replica| format!("this client cannot reach {} at {}", replica.name, replica.api));
    found.check("clients know the replicas", Level::Warning, "Add it to `replicas` in each client.toml.", unlisted);
}

fn check_nodes(found: &mut Findings, status: &Status, nodes: &[Node], replicas: &[Health]) {
    let named = |what: &str, picks: &dyn Fn(&Node) -> bool| {
        let names: Vec<_> = nodes.iter().filter(|node| picks(node)).map(|node| &node.name).collect();
        (!names.is_empty()).then(|| format!("{what}: {}", joined(names)))
    };
    let is_absent = |node: &Node| matches!(node.state, NodeState::Silent | NodeState::Lost);
    let absent = named("silent or lost", &|node| is_absent(node) && !node.in_maintenance);
    let empty = nodes.is_empty().then(|| "none has joined".into());
    let cure = "Start the agent, and read its log. For a machine that is gone, run `slotwise node declare-lost`.";
    found.check("nodes report", Level::Failure, cure, absent.into_iter().chain(empty));

    let heard = nodes.iter().filter(|node| !is_absent(node) && node.state != NodeState::Revoked).count();
    let unknown = replicas.iter().filter(|replica| replica.nodes_linked < heard);
    let unknown = unknown.map(|it| format!("{} of {heard} are connected to {}", it.nodes_linked, it.name));
    let unasked = status.replicas.iter().filter(|member| replicas.iter().all(|replica| replica.name != member.name));
    let unasked = unasked.map(|member| format!("{} could not be asked", member.name));
    let cure = "Let every node reach every replica's RPC address, or it falls silent when that one leads.";
    found.check("agents know the replicas", Level::Warning, cure, unknown.chain(unasked));

    let failed = nodes.iter().filter_map(|node| Some(format!("{}: {}", node.name, node.fence_failure.as_ref()?)));
    let hookless = replicas.iter().filter(|replica| status.fence && !replica.fence_hook);
    let hookless = hookless.map(|replica| format!("{} has no --fence-hook", replica.name));
    let cure =
        "Make sure by hand that the node is off, and declare it lost. If there is a hook, mend it on every replica.";
    // No hook is run to try it, since that would switch a node off.
    let name = if status.fence {
        "each replica has a fence hook, and none has failed"
    } else {
        "silent nodes have stopped their jobs"
    };
    found.check(name, Level::Failure, cure, failed.chain(hookless));

    let alone = named("if they die, their jobs wait for an operator", &|node| node.lacks_witness);
    let cure = "Let nodes reach each other at their agents' --address and --port.";
    found.check("nodes reach their witnesses", Level::Warning, cure, alone);

    let faulty = [
        named("with GPUs in quarantine", &|node| node.devices.iter().any(|gpu| gpu.quarantined_since.is_some())),
        named("not drained, as too many have faults", &|node| node.held_back.is_some()),
    ];
    let cure = "`slotwise nodes` says why. Repair each node, and undrain it.";
    found.check("GPUs are healthy", Level::Warning, cure, faulty.into_iter().flatten());

    let of_replicas = replicas.iter().filter_map(|it| Some(format!("{}'s {}", it.name, skew_note(it.clock_skew_s)?)));
    let of_nodes = named("off by seconds or more", &|node| node.clock_skew_s.and_then(skew_note).is_some());
    let cure = "Run NTP there. Only certificates, restores and logs depend on the time of day.";
    found.check("clocks agree", Level::Warning, cure, of_replicas.chain(of_nodes));

    let restarted = replicas.iter().filter(|replica| replica.actor_restarts > 0);
    let restarted =
        restarted.map(|replica| format!("{} has restarted actors {} times", replica.name, replica.actor_restarts));
    let of_agents = named("whose agents have restarted actors", &|node| node.actor_restarts > 0);
    let cure =
        "Nothing was lost, but it is a bug: please report it, with the log. `slotwise doctor --actors` names them.";
    found.check("no actor has failed", Level::Warning, cure, restarted.chain(of_agents));

    let versions = replicas.iter().map(|replica| &replica.version).chain(nodes.iter().flat_map(|node| &node.version));
    let versions: BTreeSet<_> = versions.collect();
    let mixed = (versions.len() > 1).then(|| format!("replicas and agents run {}", joined(versions)));
    found.check("versions agree", Level::Warning, "Finish the upgrade.", mixed);
}

fn check_upkeep(found: &mut Findings, status: &Status, me: &Me, grants: &[Grant]) {
    let paused = status.paused.iter().map(|it| format!("{} paused {}: {}", it.by, it.cluster, it.reason));
    found.check("clusters start jobs", Level::Warning, "Run `slotwise resume` when that is over.", paused);

    let suspended = status.access_suspended.then(|| "no token or login from before the restore works".into());
    let cure = "Revoke again what was revoked after the backup, and run `slotwise token resume`.";
    found.check("users are let in", Level::Warning, cure, suspended);
    let held =
        (status.jobs_held_by_restore > 0).then(|| format!("{} wait for an operator", status.jobs_held_by_restore));
    found.check("restored jobs are settled", Level::Warning, "Release or cancel each of `slotwise jobs --held`.", held);
    let stale = match status.backed_up_at.map(|at| status.time.since(at)) {
        None => Some("none has been taken".into()),
        Some(age) => (age > BACKUP_AGE_MAX).then(|| format!("the last is {} old", age.rough())),
    };
    found.check("backups are taken", Level::Warning, "Run `slotwise backup FILE` on a timer.", stale);

    let left = |until: Timestamp| until.since(status.time);
    let own = grants.iter().find(|grant| grant.user == me.user && grant.name == me.token && !me.token.is_login());
    let ending = own.map(|grant| left(grant.expires_at)).filter(|&left| left < TOKEN_LIFE_MIN);
    let ending = ending.map(|left| format!("it expires in {}", left.rough()));
    found.check("your token lasts", Level::Warning, "Get another with `slotwise token create`.", ending);
}
