//! Who the replicas are, and how one becomes a voter.
//!
//! Joining for the first time, coming back with an empty disk and moving to another address are one procedure. The
//! replica asks the leader to admit it. The leader adds it as a learner, waits until it has caught up, and then makes
//! it a voter in the place of any other of the same name.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    io,
    sync::atomic::Ordering,
    time::Duration,
};

use futures::future::join_all;
use openraft::{ChangeMembers, Instant as _, async_runtime::WatchReceiver};
use slotwise_protocol::{Declined, Link, within};

use crate::{Consensus, Failure, Member, ReplicaStatus, Role, member::Lineage, peer::PeerClient, records::RaftId};

const ASKING_INTERVAL: Duration = Duration::from_millis(100);
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(3);
/// A learner that takes longer asks again, and goes on from where it is.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);

impl Consensus {
    /// Only the leader knows how the others are doing.
    pub fn replica_statuses(&self) -> Vec<ReplicaStatus> {
        let metrics = self.metrics();
        let voters: BTreeSet<_> = metrics.membership_config.voter_ids().collect();
        let status = |(id, member): (&RaftId, &Member)| {
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(id)?).map_or(0, |id| id.index);
            let role = match metrics.current_leader == Some(*id) {
                true => Role::Leader,
                false if voters.contains(id) => Role::Follower,
                false => Role::Learner,
            };
            let lag = metrics.last_log_index.unwrap_or(0).saturating_sub(matched);
            ReplicaStatus { member: member.clone(), role, reachable: self.is_reachable(*id), lag }
        };
        let mut replica_statuses: Vec<_> = metrics.membership_config.nodes().map(status).collect();
        replica_statuses.sort_by(|a, b| a.member.name.cmp(&b.member.name));
        replica_statuses
    }

    /// With a number that changes when they do.
    pub fn members(&self) -> (u64, Vec<Member>) {
        let membership = self.0.raft.metrics().borrow_watched().membership_config.clone();
        let mut members = Vec::from_iter(membership.nodes().map(|(_, member)| member.clone()));
        members.sort_by(|one, other| one.name.cmp(&other.name));
        (membership.log_id().map_or(0, |id| id.index), members)
    }

    pub fn is_voter(&self) -> bool {
        let metrics = self.metrics();
        metrics.membership_config.voter_ids().any(|id| id == metrics.id)
    }

    pub(crate) fn is_reachable(&self, id: RaftId) -> bool {
        let metrics = self.metrics();
        let answered = metrics.heartbeat.as_ref().and_then(|all| *all.get(&id)?);
        id == metrics.id || answered.is_some_and(|at| at.elapsed() < self.0.settings.patience())
    }

    fn lineage(&self) -> Option<Lineage> {
        let state = self.state();
        Some((state.id()?, state.epoch()))
    }

    pub(crate) async fn admit(&self, id: RaftId, member: Member, knows: Option<Lineage>) -> Result<(), Declined> {
        self.leader_term().ok_or(Declined::NotLeader)?;
        let _one_at_a_time = self.0.admissions.try_lock().map_err(|_| Declined::NotLeader)?;
        if let Some((theirs, _)) = knows.filter(|_| knows != self.lineage()) {
            let whose = if Some(theirs) == self.state().id() { "side of a restore" } else { "control plane" };
            return Err(Declined::Refused(format!("its folder is from another {whose}: give it an empty one")));
        }
        let (raft, membership) = (&self.0.raft, self.metrics().membership_config);
        if self.state().is_removed(id) && membership.get_node(&id).is_none() {
            return Err(Declined::Revoked(Failure::Removed.to_string()));
        }
        let namesakes = membership.nodes().filter(|&(&other, known)| other != id && known.name == member.name);
        let replaced: BTreeSet<_> = namesakes.map(|(&other, _)| other).collect();
        if replaced.iter().any(|&other| self.is_reachable(other)) {
            return Err(Declined::Refused(format!(
                "a working replica is named {}: choose another --name",
                member.name
            )));
        }
        let change = async |change| raft.change_membership(change, false).await.map_err(|_| Declined::NotLeader);
        match membership.get_node(&id) {
            Some(known) if *known == member => {}
            _ => drop(change(ChangeMembers::SetNodes([(id, member.clone())].into())).await?),
        }
        let voters = voters_with(id, membership.get_joint_config(), &replaced);
        if *membership.get_joint_config() != [voters.clone()] {
            let last = self.metrics().last_log_index;
            let caught_up = |metrics: &openraft::RaftMetrics<_>| {
                metrics.replication.as_ref().and_then(|all| *all.get(&id)?).map(|matched| matched.index) >= last
            };
            let wait = raft.wait(Some(CATCH_UP_TIMEOUT));
            wait.metrics(caught_up, "a learner catches up").await.map_err(|_| Declined::NotLeader)?;
            // Or replacing the replicas one by one could leave none with the older accounting records.
            if self.archived_by(id, &member).await < self.state().accounting().forgotten() {
                return Err(Declined::NotLeader);
            }
            change(ChangeMembers::ReplaceAllVoters(voters)).await?;
            tracing::info!(replica = %member.name, "admitted a replica as a voter");
        }
        // A namesake that never became a voter is still a learner.
        if self.metrics().membership_config.nodes().any(|(other, _)| replaced.contains(other)) {
            change(ChangeMembers::RemoveNodes(replaced)).await?;
        }
        Ok(())
    }

    /// Asks to be admitted whenever this replica is not the only voter of its name, at its present address, or hears from no leader, which
    /// may be because it was replaced.
    pub(crate) async fn keep_membership(self) -> Result<Infallible, slotwise_actors::Failure> {
        let settings = &self.0.settings;
        let (mut links, mut last_refusal) = (BTreeMap::<String, Link<PeerClient>>::new(), None);
        loop {
            tokio::time::sleep(ASKING_INTERVAL).await;
            let metrics = self.metrics();
            let (id, membership) = (metrics.id, &metrics.membership_config);
            let settled = matches!(&membership.get_joint_config()[..], [voters] if voters.contains(&id))
                && membership
                    .nodes()
                    .filter(|(_, known)| known.name == settings.member.name)
                    .eq([(&id, &settings.member)]);
            if settled && (self.leader_term().is_some() || self.hears_leader(settings.patience())) {
                self.0.older_peers.store(0, Ordering::Relaxed);
                continue;
            }
            let unlisted = membership.nodes().filter(|(_, known)| !settings.peers.contains_key(&known.name));
            let others = unlisted.filter(|(_, known)| known.name != settings.member.name).map(|(_, known)| &known.rpc);
            for address in settings.peers.values().chain(others).chain([&settings.member.rpc]) {
                links.entry(address.clone()).or_insert_with(|| Link::new(address.clone(), settings.dialer.clone()));
            }
            let (member, knows) = (&settings.member, self.lineage());
            let ask = |peer: PeerClient| async move {
                peer.admit(within(ADMISSION_TIMEOUT), id, member.clone(), knows).await
            };
            let answers = join_all(links.values().map(|link| link.call(ask))).await;
            let is_older = |error: &&io::Error| error.kind() == io::ErrorKind::Unsupported;
            self.0.older_peers.store(
                answers.iter().filter_map(|answer| answer.as_ref().err()).filter(is_older).count(),
                Ordering::Relaxed,
            );
            for answer in answers {
                if let Ok(Err(Declined::Revoked(_))) = answer {
                    self.0.first_failure.raise(Failure::Removed);
                } else if let Ok(Err(Declined::Refused(why))) = answer
                    && last_refusal.replace(why.clone()).as_ref() != Some(&why)
                {
                    tracing::warn!("the leader does not admit this replica yet: {why}");
                }
            }
        }
    }
}

/// Who votes once `id` is admitted. A leader may have died halfway through another change, with the old voters and the
/// new both in force. That change is finished too: to keep both would keep a replaced replica's vote for good.
fn voters_with(id: RaftId, in_force: &[BTreeSet<RaftId>], replaced: &BTreeSet<RaftId>) -> BTreeSet<RaftId> {
    in_force.last().into_iter().flat_map(|newest| newest - replaced).chain([id]).collect()
}

#[test]
fn a_replacement_that_was_cut_short_is_finished_by_whoever_is_admitted_next() {
    let (wiped, successor) = (1, 11);
    let halfway = [BTreeSet::from([wiped, 2, 3]), BTreeSet::from([successor, 2, 3])];
    assert_eq!(voters_with(successor, &halfway[..1], &[wiped].into()), halfway[1]);
    assert_eq!(voters_with(successor, &halfway, &[wiped].into()), halfway[1]);
    assert_eq!(voters_with(3, &halfway, &BTreeSet::new()), halfway[1]);
}
