//! Which agent speaks for a node, and how far it is believed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slotwise_model::{AgentId, Digest, NodeName, NodeSpec, Role, Timestamp};

use crate::{Author, Node, Outcome, Power, Presence, Refusal, State, refusal::require};

/// It belongs to an agent's key, not to the name: another agent that takes the name starts with none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trust {
    /// Whether its word for who a user is counts.
    pub vouches: bool,
    pub revoked_at: Option<Timestamp>,
}

impl State {
    /// The node, if `agent` is the one that speaks for it.
    pub fn node_of(&self, name: &NodeName, agent: AgentId) -> Result<&Arc<Node>, Refusal> {
        match self.nodes.get(name).filter(|node| node.agent == agent) {
            None => Err(Refusal::NotEnrolled(name.clone())),
            Some(node) if node.trust.revoked_at.is_some() => Err(Refusal::Revoked(name.clone())),
            Some(node) => Ok(node),
        }
    }

    pub(crate) fn enrol(
        &mut self,
        token: &Digest,
        name: &NodeName,
        agent: AgentId,
        spec: &NodeSpec,
    ) -> Result<Outcome, Refusal> {
        let grant = self.grant(token, self.now)?;
        let Power::Join(only) = &grant.power else { return Err(Refusal::UnknownToken) };
        if let Some(only) = only {
            require(
                only == name,
                "name",
                format_args!("the join token is for {only}: give that --name, or get another token"),
            )?;
        }
        // A revoked node may still have the token that it first joined with.
        if self.nodes.get(name).and_then(|node| node.trust.revoked_at) >= Some(grant.created_at) {
            return Err(Refusal::Revoked(name.clone()));
        }
        self.join(name, agent, spec)?;
        self.edit_node(name, |node| node.trust.revoked_at = None);
        Ok(Outcome::Done)
    }

    /// Nothing that the node says is heard from now on, so its jobs are given up as on a node that was declared lost.
    pub(crate) fn revoke_node(&mut self, author: &Author, name: &NodeName) -> Result<Outcome, Refusal> {
        author.require(Role::Operator, "revoke a node")?;
        self.node(name)?;
        let now = self.now;
        self.edit_node(name, |node| node.trust = Trust { vouches: false, revoked_at: Some(now) });
        self.set_absent(name, Presence::Lost { since: now, declared: true });
        Ok(Outcome::Done)
    }

    pub(crate) fn let_vouch(&mut self, author: &Author, name: &NodeName, vouches: bool) -> Result<Outcome, Refusal> {
        author.require(Role::Admin, "say which nodes vouch for users")?;
        self.node_of(name, self.node(name)?.agent)?;
        self.edit_node(name, |node| node.trust.vouches = vouches);
        Ok(Outcome::Done)
    }
}
