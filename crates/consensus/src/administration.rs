//! What an operator does to the replicas: choosing the leader, and removing one.

use std::collections::BTreeSet;

use openraft::ChangeMembers;
use slotwise_model::ReplicaName;
use slotwise_state::{Author, Command, Refusal};

use crate::{Consensus, LeaderTerm, Unavailable, records::RaftId};

impl Consensus {
    /// Returns once `name` has been elected.
    pub async fn hand_over(
        &self,
        leader_term: LeaderTerm,
        author: Author,
        name: &ReplicaName,
    ) -> Result<Result<(), Refusal>, Unavailable> {
        let (metrics, ids) = (self.metrics(), self.ids_of(name));
        let ids = match author.require(slotwise_model::Role::Operator, "choose the leader").and(ids) {
            Ok(ids) if ids.contains(&metrics.id) => return self.read(leader_term).await.map(|_| Ok(())),
            Ok(ids) => ids,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let Some(successor) =
            metrics.membership_config.voter_ids().find(|id| ids.contains(id) && self.is_reachable(*id))
        else {
            return Ok(Err(Refusal::ReplicaUnfit(name.clone())));
        };
        if let Err(refusal) = self.propose(leader_term, author, Command::HandOver { to: name.clone() }).await? {
            return Ok(Err(refusal));
        }
        self.transfer_to(successor).await.map(Ok)
    }

    /// Hands leadership to a follower that is up to date, which spares an election when this replica is about to stop.
    pub async fn step_down(&self) {
        let (metrics, Some(_)) = (self.metrics(), self.leader_term()) else { return };
        let voters = metrics.membership_config.voter_ids().filter(|&id| id != metrics.id && self.is_reachable(id));
        if let Some(successor) = voters.max_by_key(|id| metrics.replication.as_ref().and_then(|all| *all.get(id)?)) {
            let _ = self.transfer_to(successor).await;
        }
    }

    async fn transfer_to(&self, successor: RaftId) -> Result<(), Unavailable> {
        self.0.raft.trigger().transfer_leader(successor).await.map_err(|_| Unavailable)?;
        let wait = self.0.raft.wait(Some(self.0.settings.patience()));
        wait.current_leader(successor, "a transfer").await.map(drop).map_err(|_| Unavailable)
    }

    /// A leader that is to be removed hands over, and leaves the rest to the next one.
    pub async fn remove(
        &self,
        leader_term: LeaderTerm,
        author: Author,
        name: &ReplicaName,
    ) -> Result<Result<(), Refusal>, Unavailable> {
        if let Err(refusal) = author.require(slotwise_model::Role::Admin, "remove a replica") {
            return Ok(Err(refusal));
        }
        let _one_at_a_time = self.0.admissions.lock().await;
        // A leader that has just taken over has yet to hear from its followers.
        let wait = self.0.raft.wait(Some(self.0.settings.patience()));
        let _ = wait.metrics(|_| !matches!(self.removable(name), Err(Refusal::NoMajorityWithout(_))), "answers").await;
        let ids = match self.removable(name) {
            Ok(ids) => ids,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if ids.contains(self.0.raft.node_id()) {
            self.step_down().await;
            return Err(Unavailable);
        }
        let removal = Command::RemoveReplica { name: name.clone(), folders: ids.clone() };
        if let Err(refusal) = self.propose(leader_term, author, removal).await? {
            return Ok(Err(refusal));
        }
        for change in [ChangeMembers::RemoveVoters(ids.clone()), ChangeMembers::RemoveNodes(ids)] {
            self.0.raft.change_membership(change, false).await.map_err(|_| Unavailable)?;
        }
        tracing::info!(replica = %name, "removed a replica");
        Ok(Ok(()))
    }

    fn removable(&self, name: &ReplicaName) -> Result<BTreeSet<RaftId>, Refusal> {
        let (ids, membership) = (self.ids_of(name)?, self.metrics().membership_config);
        let left: Vec<_> = membership.voter_ids().filter(|id| !ids.contains(id)).collect();
        let working = left.iter().filter(|&&id| self.is_reachable(id)).count();
        if 2 * working > left.len() { Ok(ids) } else { Err(Refusal::NoMajorityWithout(name.clone())) }
    }

    /// A replica that is being replaced has two for a moment.
    fn ids_of(&self, name: &ReplicaName) -> Result<BTreeSet<RaftId>, Refusal> {
        let membership = self.metrics().membership_config;
        let ids: BTreeSet<_> =
            membership.nodes().filter(|(_, member)| member.name == *name).map(|(&id, _)| id).collect();
        let names: BTreeSet<_> = membership.nodes().map(|(_, member)| &member.name).collect();
        if ids.is_empty() { Err(Refusal::unknown("replica", name, names)) } else { Ok(ids) }
    }
}
