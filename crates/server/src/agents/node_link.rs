//! The replica's end of its link with one agent.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use slotwise_certificates::{Identity, PublicKey, new_token};
use slotwise_consensus::Consensus;
use slotwise_model::{Assignments, Environment, NodeSpec, Order, OrphanedAttempt, Principal, Runs, Session, UserName};
use slotwise_protocol::{
    Account, Accounts, Control, Declined, Directory, HEARTBEAT_INTERVAL, Heartbeat, IssuedCertificate, NodeUpdate,
    Receipt, patience_of,
};
use slotwise_state::{Command, Login, Node, State};
use tarpc::context::Context;
use tokio::time::{sleep_until, timeout};

use crate::{
    agents::{
        declined::{declined, declined_for, not_leader},
        issuer::Issuer,
        lease_offer::LeaseOffer,
    },
    leader::{
        contacts::Contact,
        forecaster::ToForecaster,
        handles::{LinkHandles, WhileLeading},
        node_monitor::Heard,
        waiters::Awaited,
    },
    secrets::{Secrets, session},
};

/// A lease changes in steps of this as the fleet grows, and not with each node.
const PATIENCE_STEP_SECS: u64 = 6;
/// Each time, a login node looks up every user who has a token.
const ACCOUNTS_INTERVAL: Duration = Duration::from_secs(60);
const VERSION_CHARS_MAX: usize = 64;
const WORDS_CHARS_MAX: usize = 1024;

#[derive(Clone)]
pub(crate) struct NodeLink {
    pub consensus: Consensus,
    pub leader: WhileLeading<LinkHandles>,
    pub issuer: Issuer,
    /// By its certificate.
    pub who: Identity,
    pub offer: LeaseOffer,
}

impl NodeLink {
    /// Every call passes here, so a node that is revoked loses a connection that it has already.
    async fn admitted(&self) -> Result<(Arc<LinkHandles>, Arc<State>, Arc<Node>), Declined> {
        let leader = self.leader.now().ok_or(Declined::NotLeader)?;
        let mut state = leader.leadership.state();
        if self.node_in(&state).is_err() {
            // An agent that is refused stops, so no leader may do that on stale grounds.
            state = leader.leadership.read().await.map_err(not_leader)?;
        }
        let node = self.node_in(&state)?.clone();
        Ok((leader, state, node))
    }

    /// Waits for this replica to lead, and then for the node's turn. A new leader takes a large fleet in over half a
    /// heartbeat, which leaves it time for its users.
    async fn turn(&self) {
        let Some(leader) = self.leader.within(Duration::MAX).await else { return };
        let place = f64::from(self.who.agent.0 as u32) / f64::from(u32::MAX);
        let turn = leader.leadership.began + (leader.leadership.heartbeat() - HEARTBEAT_INTERVAL).mul_f64(place / 2.0);
        if turn > Instant::now() {
            sleep_until(turn.into()).await;
        }
    }

    /// Each launch gets its environment in the clear, and its attempt's keys unless the agent is too old to take them.
    fn assign(&self, state: &State, node: &Node) -> Assignments {
        let (mut assignments, secrets) =
            (state.assignments(node), Secrets { authority: &self.issuer.authority, state });
        for assignment in assignments.attempts.iter_mut().filter(|it| !it.confirmed) {
            let (Order::Run(launch), id) = (&mut assignment.order, assignment.attempt) else { continue };
            let launch = Arc::make_mut(launch);
            match secrets.unseal(&launch.environment) {
                // The state has added to it.
                Ok(mut plain) => {
                    plain.0.extend(
                        launch
                            .environment
                            .0
                            .get_key_value(Environment::RESTART_REASON)
                            .map(|(name, it)| (name.clone(), it.clone())),
                    );
                    launch.environment = Arc::new(plain);
                }
                // The node fails the launch.
                Err(_) => launch.program.command.clear(),
            }
            let (job, is_told) = (&state.jobs()[&id.job], launch.rank == 0 || launch.program.runs != Runs::OnEveryNode);
            let nodes = job.attempt(id.number).filter(|_| is_told).map_or(Vec::new(), |it| state.nodes_of(job, it));
            launch.access = (node.spec.protocol > 0).then(|| secrets.access(&self.consensus, job, id.number, nodes));
        }
        assignments
    }

    fn node_in<'a>(&self, state: &'a State) -> Result<&'a Arc<Node>, Declined> {
        state.node_of(&self.who.node, self.who.agent).map_err(declined)
    }
}

impl Control for NodeLink {
    async fn join(self, context: Context, spec: NodeSpec) -> Result<(), Declined> {
        timeout(patience_of(&context), self.turn()).await.map_err(|_| Declined::NotLeader)?;
        let (leader, state, node) = self.admitted().await?;
        if state.awaits_adoption(&node) {
            return Err(Declined::Restored);
        }
        if node.spec != spec {
            let join = Command::Join { node: self.who.node, agent: self.who.agent, spec };
            leader.leadership.propose(join).await.map_err(not_leader)?.map_err(declined)?;
        }
        Ok(())
    }

    async fn adopt(self, _: Context, found: Vec<OrphanedAttempt>) -> Result<(), Declined> {
        let (leader, state, node) = self.admitted().await?;
        if state.awaits_adoption(&node) {
            tracing::info!(node = %node.name, attempts = found.len(), "a node has reported the attempts to adopt");
            let adopt = Command::Adopt { node: self.who.node, agent: self.who.agent, found };
            leader.leadership.propose(adopt).await.map_err(not_leader)?.map_err(declined)?;
        }
        Ok(())
    }

    async fn renew(self, _: Context, key: PublicKey) -> Result<IssuedCertificate, Declined> {
        let (_, state, _) = self.admitted().await?;
        if key.agent() != self.who.agent {
            return Err(Declined::Refused("a certificate is renewed only for the key that it has".into()));
        }
        self.issuer.issue(&state, &self.who.node, &key)
    }

    async fn log_in(self, _: Context, user: UserName, groups: BTreeSet<Principal>) -> Result<Session, Declined> {
        let (leader, state, node) = self.admitted().await?;
        // Checked here too, so that those who may not log in cannot make the log grow.
        state.check_login_node(&node.name, node.agent).and_then(|()| state.check_login(&user)).map_err(declined)?;
        let token = new_token().map_err(declined_for)?;
        let login = Login { node: self.who.node, agent: self.who.agent, user, groups, token: token.digest() };
        leader.leadership.propose(Command::Login(login)).await.map_err(not_leader)?.map_err(declined)?;
        Ok(session(&self.issuer.authority, &leader.leadership.consensus, token))
    }

    async fn directory(self, _: Context) -> Result<Directory, Declined> {
        let own = self.consensus.me().rpc.clone();
        if self.node_in(&self.consensus.state()).is_err() {
            return Ok(Directory { own, ..Directory::default() });
        }
        let (rpc, api) = self.consensus.members().1.into_iter().map(|member| (member.rpc, member.api)).unzip();
        Ok(Directory { own, rpc, api, authority: self.issuer.authority.trusted_pem() })
    }

    async fn accounts(self, _: Context, users: Vec<Account>) -> Result<Accounts, Declined> {
        let (leader, state, node) = self.admitted().await?;
        state.check_login_node(&node.name, node.agent).map_err(declined)?;
        if !users.is_empty() {
            let update = Command::UpdateGroups { node: node.name.clone(), agent: node.agent, users };
            leader.leadership.propose(update).await.map_err(not_leader)?.map_err(declined)?;
        }
        let state = leader.leadership.state();
        let known = state.users_vouched_by(&node.name).map(|(user, groups)| (user.clone(), groups.cloned())).collect();
        Ok(Accounts { known, ask_again_in: ACCOUNTS_INTERVAL.min(state.policy().login_life().into()) })
    }

    async fn report(self, _: Context, heartbeat: Heartbeat) -> Result<Receipt, Declined> {
        let (leader, state, node) = self.admitted().await?;
        let (who, now) = (self.who, leader.leadership.now());
        let contact = Contact {
            heard: Instant::now(),
            version: heartbeat.version.chars().take(VERSION_CHARS_MAX).collect(),
            skew_millis: heartbeat.sent_at.as_millis().saturating_sub(now.as_millis()),
            gpus: heartbeat.gpus,
            activity: heartbeat
                .activity
                .into_iter()
                .filter(|(attempt, _)| node.holdings.contains_key(attempt))
                .collect(),
            actor_restarts: heartbeat.actor_restarts,
            in_touch_for: heartbeat.in_touch_for.into(),
            full_disk: heartbeat.full_disk.map(|words| words.chars().take(WORDS_CHARS_MAX).collect()),
            trust: heartbeat.trust,
            heard_before: None,
        };
        leader.node_monitor.send(Heard(who.node.clone(), Arc::new(contact)));
        for (attempt, load) in heartbeat.loads.into_iter().filter(|(attempt, _)| node.holdings.contains_key(attempt)) {
            if let Some(service) = state.jobs().get(&attempt.job).and_then(|job| state.service_of(job)) {
                leader.forecasters.of(&service.spec.name).send(ToForecaster::Scraped(now, attempt, load));
            }
        }
        if let Some(report) = state.news(&node, &heartbeat.report.shortened()) {
            let report = Command::Report { node: who.node.clone(), agent: who.agent, report };
            leader.leadership.propose(report).await.map_err(not_leader)?.map_err(declined)?;
        }
        // One that has been deposed and does not know it must renew no lease.
        let (leadership, state) = (&leader.leadership, leader.leadership.state());
        (leadership.consensus.working_term() == Some(leadership.term.term)).then_some(()).ok_or(Declined::NotLeader)?;
        let node = state.node_of(&who.node, who.agent).map_err(declined)?;
        let patience = Duration::from_secs(leadership.patience().as_secs().next_multiple_of(PATIENCE_STEP_SECS));
        Ok(Receipt {
            interval: leadership.heartbeat(),
            assigned: (state.epoch(), node.revision),
            offer: self.offer.to(node, &state, patience.into()),
            trust: self.issuer.trust,
            membership: self.consensus.members().0,
        })
    }

    async fn assignments(self, context: Context, after: Option<u64>) -> Result<NodeUpdate, Declined> {
        let (leader, name) = (self.admitted().await?.0, &self.who.node);
        let mut output_is_wanted = false;
        let state = match after {
            None => leader.leadership.read().await,
            Some(after) => {
                let has_update = |state: &State| {
                    let has_changed = state.nodes().get(name).is_none_or(|node| node.revision > after);
                    output_is_wanted = !has_changed && leader.outputs.take_request(name);
                    has_changed || output_is_wanted
                };
                let update =
                    timeout(patience_of(&context), leader.waiters.until(Awaited::Node(name.clone()), has_update));
                let Ok(state) = update.await else { return Ok(NodeUpdate::NothingYet) };
                state
            }
        };
        let state = state.map_err(not_leader)?;
        let node = self.node_in(&state)?;
        Ok(if output_is_wanted { NodeUpdate::OpenOutput } else { NodeUpdate::Assigned(self.assign(&state, node)) })
    }
}
