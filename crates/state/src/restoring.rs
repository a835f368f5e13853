//! Beginning again from a backup, and learning from the nodes what has happened since it was taken.
//!
//! Every job is held, because the backup cannot tell which of them have run. A node gets no assignments until it has
//! handed in the attempts that it has. Those become running jobs, whether or not the backup knew them, so nothing that
//! the node is then told stops one.

use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use slotwise_model::{
    AgentId, AttemptId, Clusters, Contract, Exit, Foundling, JobId, JobSpec, JobState, Launch, NodeName, Resources,
    Role, Shape, Span, Timestamp,
};

use crate::{
    Attempt, Author, Block, Happening, Hold, Holding, Node, Origin, Outcome, Presence, Rank, Refusal, State, StopCause,
    refusal::require,
};

/// An epoch is the control plane's age in seconds, so two restores from one backup differ. No control plane makes this
/// many jobs in a second, so the ids of one epoch never reach the next.
const IDS_PER_EPOCH: u64 = 1_000_000;
/// Far more than a job has, and few enough that a node's word for them costs little.
const ATTEMPTS_MAX: u32 = 1000;
const RANKS_MAX: u32 = 100_000;
const FOUNDLINGS_MAX: usize = 2500;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Restoration {
    backup_at: Timestamp,
    at: Timestamp,
    /// The ranks that have been handed in, of each adopted gang that lacks some.
    gathering: OrdMap<AttemptId, BTreeSet<u32>>,
}

impl State {
    /// 0 until it is restored from a backup.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn backed_up_at(&self) -> Option<Timestamp> {
        self.backed_up_at
    }

    /// The jobs that wait for an operator to say whether they are still to run.
    pub fn held_by_restore(&self) -> impl Iterator<Item = JobId> {
        let hold = restore_hold();
        self.blocked.iter().copied().filter(move |id| self.epoch > 0 && self.jobs[id].hold.as_ref() == Some(&hold))
    }

    pub fn has_to_hand_in(&self, node: &Node) -> bool {
        node.epoch < self.epoch
    }

    /// An order from before a restore may have been taken back since the backup, so it stops no job.
    pub(crate) fn is_from_backup(&self, given_at: Timestamp) -> bool {
        given_at < self.restoration.at
    }

    pub(crate) fn note_backup(&mut self, author: &Author) -> Result<Outcome, Refusal> {
        author.require(Role::Admin, "take a backup, which holds every job's environment")?;
        self.backed_up_at = Some(self.now);
        Ok(Outcome::Done)
    }

    pub(crate) fn restore(&mut self, backup_at: Timestamp) -> Outcome {
        let age_secs = self.now.since(self.founded_at).as_millis() / 1000;
        self.epoch = u32::try_from(age_secs).unwrap_or(u32::MAX).max(self.epoch.saturating_add(1));
        self.jobs_made = self.jobs_made.max(u64::from(self.epoch) * IDS_PER_EPOCH);
        self.restoration = Restoration { backup_at, at: self.now, gathering: OrdMap::new() };
        for id in self.waiting().chain(&self.running).copied().collect::<Vec<_>>() {
            let is_held_for_good = self.jobs[&id].hold.as_ref().is_some_and(|hold| hold.lifted_by >= Role::Operator);
            if self.jobs[&id].service().is_none() && !is_held_for_good {
                self.hold_job(id, restore_hold());
            }
            // A launch that was on its way has happened by now, and must not be sent again.
            if let Some(attempt) = self.jobs[&id].current().map(|attempt| attempt.id) {
                self.attempt_mut(attempt).ranks.iter_mut().for_each(|rank| rank.confirmed = true);
            }
        }
        self.starting.clear();
        // One that would stop jobs now may have been called off since.
        let imminent = self.now + Contract::GRACE_MAX;
        self.windows = self.windows.clone().into_iter().filter(|(_, window)| window.from > imminent).collect();
        self.advance_maintenance();
        self.silence(&Vec::from_iter(self.nodes.keys().cloned()))
    }

    /// A node's word is taken for this once in each epoch.
    pub(crate) fn hand_in(&mut self, name: &NodeName, agent: AgentId, found: &[Foundling]) -> Result<Outcome, Refusal> {
        let (node, epoch) = (self.node_of(name, agent)?.clone(), self.epoch);
        require(found.len() <= FOUNDLINGS_MAX, "attempts", format_args!("a node has at most {FOUNDLINGS_MAX}"))?;
        if !self.has_to_hand_in(&node) {
            return Ok(Outcome::Done);
        }
        for foundling in found {
            if !node.holdings.contains_key(&foundling.attempt) {
                self.adopt(name, foundling);
            }
            let job = self.jobs.get(&foundling.attempt.job).filter(|job| job.hold == Some(restore_hold()));
            if job.and_then(|job| job.current()).is_some_and(|current| current.id == foundling.attempt) {
                self.job_mut(foundling.attempt.job).hold = None;
            }
        }
        for &id in node.holdings.keys().filter(|&&id| found.iter().all(|foundling| foundling.attempt != id)) {
            self.record_exit(name, id, &Exit::Unrecorded, self.now.since(self.restoration.backup_at));
        }
        self.edit_node(name, |node| node.epoch = epoch);
        Ok(Outcome::Done)
    }

    /// What is not adopted is stopped: an attempt that a later one has replaced, or whose job has ended.
    fn adopt(&mut self, node: &NodeName, Foundling { attempt: id, launch, age }: &Foundling) {
        let (id, offered) = (*id, self.nodes[node].spec.resources());
        let is_possible = (1..=u64::from(self.epoch) * IDS_PER_EPOCH).contains(&id.job.0)
            && !self.arrays.contains_key(&id.job)
            && (self.jobs.contains_key(&id.job)
                || !self.arrays.values().any(|array| array.task_ids().contains(&id.job)))
            && (1..=ATTEMPTS_MAX).contains(&id.number)
            && launch.rank < launch.ranks.min(RANKS_MAX)
            && offered.gpus.contains(launch.resources.gpus);
        if !is_possible {
            return;
        }
        if !self.jobs.contains_key(&id.job) {
            self.add_unknown_job(node, id.job, launch);
        }
        let job = &self.jobs[&id.job];
        let is_later = id.number as usize > job.attempts.len()
            && job.attempts.last().is_none_or(|last| last.started_at <= self.restoration.at);
        let block = Block { node: node.clone(), gpus: launch.resources.gpus };
        if is_later && !job.state.has_ended() {
            let started_at = (self.now - *age).min(self.restoration.at).max(self.restoration.backup_at);
            self.open_attempt(id, &block, launch.port, started_at);
        }
        let (cpus, memory) = (launch.resources.cpus.min(offered.cpus), launch.resources.memory.min(offered.memory));
        self.add_rank(id, launch.rank, block, Resources { cpus, memory, ..launch.resources });
    }

    /// It never runs anywhere else, for a node could name any user and any command.
    fn add_unknown_job(&mut self, node: &NodeName, id: JobId, launch: &Launch) {
        let clusters = vec![self.nodes[node].spec.cluster.clone()];
        let service = launch.serving.as_ref().and_then(|serving| self.services.get(&serving.service)).cloned();
        let service = service.filter(|service| service.cluster == clusters[0] && launch.ranks == 1);
        let spec = JobSpec {
            name: launch.name.clone(),
            program: launch.program.clone(),
            shape: Shape { nodes: launch.ranks.min(RANKS_MAX), gpus: launch.resources.gpus.len(), ..Shape::default() },
            clusters: Clusters::Named(clusters.clone()),
            contract: Contract {
                time_limit: launch.time_limit,
                grace: launch.grace.min(Contract::GRACE_MAX),
                ..Contract::default()
            },
            budget: service.as_ref().and_then(|service| service.spec.budget.clone()),
            ..JobSpec::default()
        };
        // No service has this revision, so the replica is replaced as in a rollout, and is never restarted.
        let origin = service
            .as_ref()
            .map_or(Origin::Adopted, |it| Origin::Replica { service: it.spec.name.clone(), revision: 0 });
        let made = std::mem::replace(&mut self.jobs_made, id.0 - 1);
        self.add_job(launch.owner.clone(), origin, spec, &launch.environment, clusters);
        self.jobs_made = made;
        if let Some(service) = service.and_then(|service| self.service_mut(&service.spec.name)) {
            service.replicas.insert(id);
        }
    }

    /// Makes `id` its job's current attempt, with no rank yet.
    fn open_attempt(&mut self, id: AttemptId, block: &Block, port: u16, started_at: Timestamp) {
        if let Some(earlier) = self.jobs[&id.job].current().cloned() {
            self.stop(earlier.id, StopCause::Superseded);
            let ended_at = started_at.max(earlier.started_at);
            self.ledger.hold(&earlier.account, ended_at, -i64::from(earlier.gpus()), self.policy.lookback());
            self.attempt_mut(earlier.id).ended_at = Some(ended_at);
        }
        self.leave_line_running(id.job);
        let job = Arc::clone(&self.jobs[&id.job]);
        let account = self.account_for(&job, &block.node);
        // The contract of a job that the backup does not know may have been any.
        let protection = if job.origin == Origin::Adopted { Span::FOREVER } else { self.protection(&job) };
        let unheard_of = |number| Attempt {
            id: AttemptId { number, ..id },
            account: account.clone(),
            ranks: vec![Rank { block: block.clone(), confirmed: true, exit: Some((started_at, Exit::Unrecorded)) }],
            port,
            started_at,
            protected_until: started_at + protection,
            ready: false,
            stop: None,
            ended_at: Some(started_at),
        };
        let job = self.job_mut(id.job);
        job.attempts.extend((job.attempts.len() as u32 + 1..id.number).map(unheard_of));
        job.attempts.push(Attempt { ranks: Vec::new(), ended_at: None, ..unheard_of(id.number) });
        (job.state, job.submitted_at, job.queued_at) =
            (JobState::Running, job.submitted_at.min(started_at), job.queued_at.min(started_at));
        if self.running.insert(id.job).is_none() {
            self.tallies.count_running(&self.jobs[&id.job], 1);
        }
        self.record(Happening::Started(id));
        self.restoration.gathering.insert(id, BTreeSet::new());
    }

    fn add_rank(&mut self, id: AttemptId, number: u32, block: Block, resources: Resources) {
        let job = self.jobs[&id.job].clone();
        let Some(attempt) = job.current().filter(|current| current.id == id && current.rank_on(&block.node).is_none())
        else {
            return;
        };
        let Some(known) = self.restoration.gathering.get_mut(&id) else { return };
        let position = known.range(..number).count();
        if !known.insert(number) {
            return;
        } else if known.len() >= job.spec.shape.nodes as usize {
            self.restoration.gathering.remove(&id);
        }
        let leaves_by = attempt.stop.as_ref().map(|_| self.now + job.spec.contract.grace);
        self.edit_node(&block.node, |node| {
            node.holdings.insert(id, Holding { resources, port: attempt.port, leaves_by })
        });
        self.ledger.hold(&attempt.account, attempt.started_at, block.gpus.len().into(), self.policy.lookback());
        let attempt = self.attempt_mut(id);
        attempt.ranks.insert(position, Rank { block, confirmed: true, exit: None });
        if let Some(StopCause::RankFailed { rank }) = attempt.stop.as_mut().map(|stop| &mut stop.cause) {
            *rank += u32::from(*rank as usize >= position);
        }
    }

    /// Whether a node that has yet to be heard may have a rank of this gang, which must then not end without it.
    pub(crate) fn is_gathering(&self, id: AttemptId) -> bool {
        let may_come = |node: &Arc<Node>| {
            self.has_to_hand_in(node) && !matches!(node.presence, Presence::Lost { declared: true, .. })
        };
        let is_cancelled = || matches!(self.attempt(id).and_then(Attempt::cause), Some(StopCause::Cancelled { .. }));
        self.restoration.gathering.contains_key(&id) && !is_cancelled() && self.nodes.values().any(may_come)
    }

    /// A rank that no node has ended before the restore.
    pub(crate) fn settle_gatherings(&mut self) {
        for id in self.restoration.gathering.keys().copied().collect::<Vec<_>>() {
            self.conclude(id.job);
            if self.attempt(id).is_none_or(|attempt| attempt.ended_at.is_some()) {
                self.restoration.gathering.remove(&id);
            }
        }
    }
}

fn restore_hold() -> Hold {
    let note = "restored from a backup: it may have run since that was taken".into();
    Hold { by: Author::Scheduler.name(), lifted_by: Role::Operator, note }
}
