//! The replica's end of its connections with agents.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use slotwise_consensus::Unavailable;
use slotwise_model::{Assignments, ControlPlaneId, NodeSpec};
use slotwise_rpc::{Control, Declined, Heartbeat, Identity, LONG_POLL, NodeOutputClient, client, serve, within};
use slotwise_state::{Command, Refusal, State};
use tarpc::context::Context;
use tokio::{net::TcpStream, time::timeout};

use crate::{
    office::{Contact, Office},
    replica::Replica,
};

pub(crate) async fn serve_control(stream: TcpStream, replica: Replica) {
    serve(stream, NodeLink(replica).serve()).await;
}

/// Keeps the connection over which the leader reads a node's output, until the agent opens another.
pub(crate) async fn take_output_line(stream: TcpStream, replica: &Replica) -> io::Result<()> {
    let line: NodeOutputClient = client(stream);
    let who = line.identify(within(LONG_POLL)).await.map_err(io::Error::other)?;
    let office = replica.office_within(Duration::ZERO).await.ok_or_else(|| io::Error::other(Unavailable))?;
    office.consensus.state().node_of(&who.node, who.agent).map_err(io::Error::other)?;
    office.output_lines.send_modify(|lines| drop(lines.insert(who.node, line)));
    Ok(())
}

#[derive(Clone)]
struct NodeLink(Replica);

fn not_leader(_: Unavailable) -> Declined {
    Declined::NotLeader
}

fn refused(refusal: Refusal) -> Declined {
    Declined::Refused(refusal.to_string())
}

impl NodeLink {
    async fn office(&self, patience: Duration) -> Result<Arc<Office>, Declined> {
        self.0.office_within(patience).await.ok_or(Declined::NotLeader)
    }
}

impl Control for NodeLink {
    async fn join(
        self,
        _: Context,
        who: Identity,
        spec: NodeSpec,
        serves: Option<ControlPlaneId>,
    ) -> Result<ControlPlaneId, Declined> {
        let office = self.office(LONG_POLL).await?;
        let state = office.consensus.state();
        let id = state.id().ok_or(Declined::NotLeader)?;
        if serves.is_some_and(|other| other != id) {
            return Err(Declined::Foreign(id));
        }
        if !state.node_of(&who.node, who.agent).is_ok_and(|node| node.spec == spec) {
            tracing::info!(node = %who.node, "a node joins");
            let join = Command::Join { node: who.node, agent: who.agent, spec };
            office.propose(join).await.map_err(not_leader)?.map_err(refused)?;
        }
        Ok(id)
    }

    async fn report(self, _: Context, who: Identity, heartbeat: Heartbeat) -> Result<(), Declined> {
        let office = self.office(Duration::ZERO).await?;
        let (state, now) = (office.consensus.state(), office.consensus.now());
        let node = state.node_of(&who.node, who.agent).map_err(refused)?;
        let contact = Contact {
            heard: Instant::now(),
            skew_millis: heartbeat.sent_at.as_millis().saturating_sub(now.as_millis()),
            gpus: heartbeat.gpus,
            activity: heartbeat.activity.into_iter().collect(),
        };
        office.contacts.lock().unwrap().insert(who.node.clone(), contact);
        for (attempt, load) in heartbeat.loads.into_iter().filter(|(attempt, _)| node.holdings.contains_key(attempt)) {
            if let Some(service) = state.jobs().get(&attempt.job).and_then(|job| job.service()) {
                office.signals.lock().unwrap().entry(service.clone()).or_default().take_load(now, attempt, load);
            }
        }
        if let Some(report) = state.news(node, &heartbeat.report) {
            let report = Command::Report { node: who.node, agent: who.agent, report };
            office.propose(report).await.map_err(not_leader)?.map_err(refused)?;
        }
        for &attempt in node.holdings.keys().filter(|&&attempt| office.has_hung(&state, attempt)) {
            tracing::warn!(%attempt, "an attempt has hung");
            office.propose(Command::Hung { attempt }).await.map_err(not_leader)?.map_err(refused)?;
        }
        Ok(())
    }

    async fn assignments(self, _: Context, who: Identity, after: Option<u64>) -> Result<Option<Assignments>, Declined> {
        let office = self.office(Duration::ZERO).await?;
        let state = match after {
            None => office.read().await,
            Some(after) => {
                let changed = |state: &State| state.nodes().get(&who.node).is_none_or(|node| node.revision > after);
                let Ok(state) = timeout(LONG_POLL, office.until(changed)).await else { return Ok(None) };
                state
            }
        };
        let state = state.map_err(not_leader)?;
        Ok(Some(state.assignments(state.node_of(&who.node, who.agent).map_err(refused)?)))
    }
}
