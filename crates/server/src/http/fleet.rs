//! The control plane itself, its nodes and its settings.

use std::{ops::Bound, time::Duration};

use axum::{
    Json,
    extract::{Path, Query, State as Shared},
};
use slotwise_api as api;
use slotwise_consensus::{Role, Unavailable};
use slotwise_model::{Manifest, NodeName, ServiceSpec, Span};
use slotwise_protocol::LONG_POLL;
use slotwise_state::{Command, Entry, Node, Presence, Refusal, State, Target};

use crate::{
    http::{
        body::Body, caller::Caller, context::Context, differences, error::Answer, health, operations, parameters::Named,
    },
    leader::contacts::Contact,
};

/// Succeeds only on the working leader, so a client can ask every replica and go to the one that answers.
pub(crate) async fn leader(
    Shared(replica): Shared<Context>,
    Query(query): Query<api::LeaderWait>,
) -> Answer<api::Leading> {
    replica.leader.within(if query.wait { LONG_POLL } else { Duration::ZERO }).await.ok_or(Unavailable)?;
    Ok(Json(api::Leading { leader: replica.consensus.me().name.clone() }))
}

pub(crate) async fn status(Caller { leader, .. }: Caller) -> Answer<api::Status> {
    let (state, consensus) = (leader.leadership.read().await?, &leader.leadership.consensus);
    let totals = state.totals();
    let replicas = consensus.replica_statuses().into_iter().map(|status| api::Replica {
        name: status.member.name,
        role: match status.role {
            Role::Leader => api::ReplicaRole::Leader,
            Role::Follower => api::ReplicaRole::Follower,
            Role::Learner => api::ReplicaRole::Learner,
        },
        reachable: status.reachable,
        lag: status.lag,
        api: status.member.api,
        rpc: status.member.rpc,
    });
    Ok(Json(api::Status {
        leader: consensus.me().name.clone(),
        term: leader.leadership.term.term,
        control_plane: state.id().unwrap_or_default().to_string(),
        version: env!("CARGO_PKG_VERSION").into(),
        time: consensus.now(),
        clock_skew_s: consensus.skew_millis() as f64 / 1000.0,
        replicas: replicas.collect(),
        nodes: state.nodes().len(),
        nodes_ready: totals.nodes_ready as usize,
        gpus: totals.gpus,
        gpus_held: totals.gpus_held,
        gpus_simulated: totals.gpus_simulated,
        gpus_quarantined: totals.gpus_quarantined,
        nodes_held_back: state.held_back().cloned().collect(),
        jobs_pending: state.waiting_count(),
        paused: operations::pauses(&state),
        fence: state.policy().fence(),
        epoch: state.epoch(),
        backed_up_at: state.backed_up_at(),
        jobs_held_by_restore: state.held_by_restore().count(),
        jobs_running: state.running_count(),
        access_suspended: state.is_access_suspended(),
    }))
}

pub(crate) async fn catalog(caller: Caller) -> Answer<api::Catalog> {
    let state = caller.leader.leadership.state();
    let kinds = state.node_kinds().map(|(kind, nodes)| api::NodeKind {
        nodes,
        cluster: kind.cluster.clone(),
        gpus: kind.gpus,
        gpu_type: kind.gpu_type.clone(),
        cpus: kind.cpus,
        memory: kind.memory,
        features: kind.features.iter().cloned().collect(),
    });
    let (default_cluster, profiles) = (caller.cluster(&state, None)?, state.policy().profiles.clone());
    Ok(Json(api::Catalog {
        default_cluster,
        kinds: kinds.collect(),
        profiles: profiles.unwrap_or_default(),
        mail_domains: state.policy().mail_domains.clone().unwrap_or_default(),
    }))
}

pub(crate) async fn nodes(caller: Caller, Query(page): Query<api::NodePage>) -> Answer<Vec<api::Node>> {
    let state = caller.leader.leadership.read().await?;
    let listing = caller.compute(move |leader| {
        let mut unfenced = leader.fence_failures.borrow().clone();
        let nodes = state
            .nodes()
            .range((page.after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .map(|(_, node)| node);
        let nodes = nodes.take(page.limit.unwrap_or(usize::MAX));
        nodes
            .map(|node| view(&state, node, leader.contacts.of(&node.name).as_deref(), unfenced.remove(&node.name)))
            .collect()
    });
    Ok(Json(listing.await?))
}

fn view(state: &State, node: &Node, contact: Option<&Contact>, fence_failure: Option<String>) -> api::Node {
    let (spec, free) = (node.spec.clone(), node.free());
    let lacks_witness = node.leases.iter().all(|lease| lease.witnesses.is_empty())
        && (node.presence == Presence::Up && spec.protocol > 0)
        && !state.lease_for(node, Span::ZERO).witnesses.is_empty();
    let (state, silent_since) = match node.presence {
        _ if state.is_revoked(&node.name, node.agent) => (api::NodeState::Revoked, None),
        Presence::Silent { since } => (api::NodeState::Silent, Some(since)),
        Presence::Lost { since, .. } => (api::NodeState::Lost, Some(since)),
        Presence::Up if node.takes_work() => (api::NodeState::Ready, None),
        Presence::Up if node.is_in_maintenance() => (api::NodeState::Maintenance, None),
        Presence::Up if node.drain.is_none() && node.health.starting.is_some() => (api::NodeState::Starting, None),
        Presence::Up if node.drain.is_none() => (api::NodeState::Barred, None),
        Presence::Up if node.holdings.is_empty() => (api::NodeState::Drained, None),
        Presence::Up => (api::NodeState::Draining, None),
    };
    let drain = node.drain.clone();
    api::Node {
        name: node.name.clone(),
        state,
        cluster: spec.cluster,
        rack: spec.rack,
        address: spec.address,
        gpu_type: spec.gpu_type,
        features: spec.features.into_iter().collect(),
        simulated: spec.simulated,
        gpus: spec.gpus,
        gpus_free: free.gpus.len(),
        gpus_unusable: node.unusable.iter().collect(),
        devices: health::devices(node, contact),
        held_back: node.held_back().map(|problem| problem.reason.to_string()),
        repair_failure: health::repair_failure(node),
        cpus: spec.cpus,
        cpus_free: free.cpus.0 as f64 / 1000.0,
        memory: spec.memory,
        memory_free_mib: free.memory.0,
        jobs: node.holdings.keys().map(|attempt| attempt.job).collect(),
        drain: drain.map(|it| api::Drain {
            reason: it.reason.to_string(),
            by: it.by,
            since: it.since,
            deadline: it.deadline,
        }),
        not_enforced: spec.unenforced,
        silent_since,
        fence_failure,
        starting: node.health.starting.clone(),
        full_disk: contact.and_then(|contact| contact.full_disk.clone()),
        witnesses: node.leases.iter().take(1).flat_map(|lease| &lease.witnesses).map(|it| it.node.clone()).collect(),
        lacks_witness,
        maintenance: node.maintenance.as_ref().map(|next| next.window.clone()),
        in_maintenance: node.is_in_maintenance(),
        version: contact.map(|contact| contact.version.clone()),
        actor_restarts: contact.map_or(0, |contact| contact.actor_restarts),
        authority: contact.map(|contact| format!("{:032x}", contact.trust)),
        vouches: node.is_login_node,
        clock_skew_s: contact.map(|contact| contact.skew_millis as f64 / 1000.0),
    }
}

pub(crate) async fn drain(
    caller: Caller,
    Path(Named { name: node }): Path<Named<NodeName>>,
    Body(drain): Body<api::NewDrain>,
) -> Answer<api::Done> {
    caller.order(Command::Drain { node, reason: drain.reason, within: drain.deadline.unwrap_or(Span::FOREVER) }).await
}

pub(crate) async fn undrain(caller: Caller, Path(Named { name: node }): Path<Named<NodeName>>) -> Answer<api::Done> {
    caller.order(Command::Undrain { node }).await
}

pub(crate) async fn declare_lost(
    caller: Caller,
    Path(Named { name: node }): Path<Named<NodeName>>,
) -> Answer<api::Done> {
    caller.order(Command::DeclareLost { node }).await
}

pub(crate) async fn delete_node(
    caller: Caller,
    Path(Named { name: node }): Path<Named<NodeName>>,
) -> Answer<api::Done> {
    caller.order(Command::Delete(Target::Node(node))).await
}

pub(crate) async fn apply(
    caller: Caller,
    Query(options): Query<api::ApplyOptions>,
    Body(mut manifest): Body<Manifest>,
) -> Answer<Vec<api::Difference>> {
    // The state machine takes a service with no command, for the simulator's sake.
    if let Some(service) = manifest.services.iter().find(|service| service.command.is_empty()) {
        let problem = r#"it has no command: add one like `command = ["vllm", "serve", "MODEL", "--port", "{port}"]`"#;
        return Err(Refusal::invalid(format_args!("service {}", service.name), problem).into());
    }
    seal_environments(&caller, &mut manifest.services)?;
    let command = Command::Configure(Box::new(manifest));
    let outcome = if options.dry_run {
        let mut copy = (*caller.leader.leadership.read().await?).clone();
        copy.apply(&Entry { at: copy.now(), author: caller.author, command })?
    } else {
        caller.propose(command).await?
    };
    Ok(Json(differences::view_all(outcome)))
}

/// A version that has the same variables keeps their ciphertext, or a new secret would roll every service out again.
fn seal_environments(caller: &Caller, services: &mut [ServiceSpec]) -> Result<(), Refusal> {
    let state = caller.leader.leadership.state();
    let secrets = caller.replica.secrets(&state);
    for spec in services {
        let sealed = secrets
            .seal(&spec.program(), &spec.env)
            .map_err(|refusal| Refusal::invalid(format_args!("service {}", spec.name), refusal))?;
        let mut known =
            state.services().get(&spec.name).into_iter().flat_map(|service| service.specs()).map(|old| &old.env);
        spec.env =
            known.find(|old| secrets.unseal(old).is_ok_and(|plain| plain == spec.env)).cloned().unwrap_or(sealed);
    }
    Ok(())
}
