//! The replica's end of its connections with agents.

use std::{
    collections::BTreeSet,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use slotwise_consensus::Unavailable;
use slotwise_model::{Assignments, Foundling, NodeSpec, Principal, UserName};
use slotwise_rpc::{Connection, Control, Declined, Heartbeat, Identity, LONG_POLL, Papers, PublicKey, Session, Token};
use slotwise_state::{Command, Login, Node, Refusal, State};
use tarpc::context::Context;
use tokio::time::timeout;

use crate::{
    enrolment::declined_for,
    office::{Contact, Office},
    replica::Replica,
};

const VERSION_CHARS_MAX: usize = 64;

/// Keeps the connection over which the leader reads a node's output, until the agent opens another.
pub(crate) async fn take_output_line(connection: Connection, who: Identity, replica: &Replica) -> io::Result<()> {
    let office = replica.office_within(Duration::ZERO).await.ok_or_else(|| io::Error::other(Unavailable))?;
    office.consensus.state().node_of(&who.node, who.agent).map_err(io::Error::other)?;
    office.output_lines.send_modify(|lines| drop(lines.insert(who.node, connection.client())));
    Ok(())
}

#[derive(Clone)]
pub(crate) struct NodeLink {
    pub replica: Replica,
    /// By its certificate.
    pub who: Identity,
}

pub(crate) fn not_leader(_: Unavailable) -> Declined {
    Declined::NotLeader
}

pub(crate) fn declined(refusal: Refusal) -> Declined {
    match refusal {
        Refusal::NotEnrolled(_) => Declined::NotEnrolled(refusal.to_string()),
        Refusal::Revoked(_) => Declined::Revoked(refusal.to_string()),
        _ => Declined::Refused(refusal.to_string()),
    }
}

impl NodeLink {
    /// Every call passes here, so a node that is revoked loses a connection that it has already.
    async fn admitted(&self, patience: Duration) -> Result<(Arc<Office>, Arc<State>, Arc<Node>), Declined> {
        let office = self.replica.office_within(patience).await.ok_or(Declined::NotLeader)?;
        let mut state = office.consensus.state();
        if self.node_in(&state).is_err() {
            // An agent that is refused stops, so no leader may do that on stale grounds.
            state = office.read().await.map_err(not_leader)?;
        }
        let node = self.node_in(&state)?.clone();
        Ok((office, state, node))
    }

    fn node_in<'a>(&self, state: &'a State) -> Result<&'a Arc<Node>, Declined> {
        state.node_of(&self.who.node, self.who.agent).map_err(declined)
    }
}

impl Control for NodeLink {
    async fn join(self, _: Context, spec: NodeSpec) -> Result<(), Declined> {
        let (office, state, node) = self.admitted(LONG_POLL).await?;
        if state.has_to_hand_in(&node) {
            return Err(Declined::Restored);
        }
        if node.spec != spec {
            let join = Command::Join { node: self.who.node, agent: self.who.agent, spec };
            office.propose(join).await.map_err(not_leader)?.map_err(declined)?;
        }
        Ok(())
    }

    async fn hand_in(self, _: Context, found: Vec<Foundling>) -> Result<(), Declined> {
        let (office, state, node) = self.admitted(Duration::ZERO).await?;
        if state.has_to_hand_in(&node) {
            tracing::info!(node = %node.name, attempts = found.len(), "a node has handed in its attempts");
            let hand_in = Command::HandIn { node: self.who.node, agent: self.who.agent, found };
            office.propose(hand_in).await.map_err(not_leader)?.map_err(declined)?;
        }
        Ok(())
    }

    async fn renew(self, _: Context, key: PublicKey) -> Result<Papers, Declined> {
        self.admitted(Duration::ZERO).await?;
        if key.agent() != self.who.agent {
            return Err(Declined::Refused("a certificate is renewed only for the key that it has".into()));
        }
        self.replica.papers_for(&self.who.node, &key)
    }

    async fn vouch(self, _: Context, user: UserName, groups: BTreeSet<Principal>) -> Result<Session, Declined> {
        let (office, _, node) = self.admitted(Duration::ZERO).await?;
        // Checked here too, so that the users of other nodes cannot make the log grow.
        node.vouches.then_some(()).ok_or_else(|| declined(Refusal::NotVouching(node.name.clone())))?;
        let token = Token::generate().map_err(declined_for)?;
        let login = Login { node: self.who.node, agent: self.who.agent, user, groups, token: token.digest() };
        office.propose(Command::Login(login)).await.map_err(not_leader)?.map_err(declined)?;
        let replicas = office.consensus.standings().into_iter().map(|standing| standing.member.api).collect();
        Ok(Session { token, replicas, authority: self.replica.authority.certificate().to_pem() })
    }

    async fn report(self, _: Context, heartbeat: Heartbeat) -> Result<(), Declined> {
        let (office, state, node) = self.admitted(Duration::ZERO).await?;
        let (who, now) = (self.who, office.consensus.now());
        let contact = Contact {
            heard: Instant::now(),
            version: heartbeat.version.chars().take(VERSION_CHARS_MAX).collect(),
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
        if let Some(report) = state.news(&node, &heartbeat.report.shortened()) {
            let report = Command::Report { node: who.node, agent: who.agent, report };
            office.propose(report).await.map_err(not_leader)?.map_err(declined)?;
        }
        for &attempt in node.holdings.keys().filter(|&&attempt| office.has_hung(&state, attempt)) {
            tracing::warn!(%attempt, "an attempt has hung");
            office.propose(Command::Hung { attempt }).await.map_err(not_leader)?.map_err(declined)?;
        }
        Ok(())
    }

    async fn assignments(self, _: Context, after: Option<u64>) -> Result<Option<Assignments>, Declined> {
        let (office, ..) = self.admitted(Duration::ZERO).await?;
        let state = match after {
            None => office.read().await,
            Some(after) => {
                let changed =
                    |state: &State| state.nodes().get(&self.who.node).is_none_or(|node| node.revision > after);
                let Ok(state) = timeout(LONG_POLL, office.until(changed)).await else { return Ok(None) };
                state
            }
        };
        let state = state.map_err(not_leader)?;
        Ok(Some(state.assignments(self.node_in(&state)?)))
    }
}
