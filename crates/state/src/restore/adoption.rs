//! Learning from the nodes what has happened since a backup was taken.
//!
//! A node gets no assignments until it has reported the attempts that it has. Those are adopted as running jobs, whether
//! or not the backup knew them, so nothing that the node is then told stops one.

use std::{collections::BTreeSet, sync::Arc};

use slotwise_model::{
    AgentId, AttemptId, Clusters, Contract, Exit, JobId, JobSpec, JobState, Launch, NodeName, OrphanedAttempt,
    Resources, Shape, Span, Timestamp,
};

use crate::{
    Attempt, Block, EventKind, Holding, Node, Origin, Outcome, Presence, Rank, Refusal, State, StopCause,
    refusal::require,
    restore::epoch::{IDS_PER_EPOCH, restore_hold},
};

/// Far more than a job has, and few enough that a node's word for them costs little.
const ATTEMPTS_MAX: u32 = 1000;
const RANKS_MAX: u32 = 100_000;
const ORPHANS_MAX: usize = 2500;

impl State {
    pub fn awaits_adoption(&self, node: &Node) -> bool {
        node.epoch < self.epoch
    }

    /// A node's word is taken for this once in each epoch.
    pub(crate) fn adopt(
        &mut self,
        name: &NodeName,
        agent: AgentId,
        found: &[OrphanedAttempt],
    ) -> Result<Outcome, Refusal> {
        let (node, epoch) = (self.node_of(name, agent)?.clone(), self.epoch);
        require(found.len() <= ORPHANS_MAX, "attempts", format_args!("a node has at most {ORPHANS_MAX}"))?;
        if !self.awaits_adoption(&node) {
            return Ok(Outcome::Done);
        }
        for orphan in found {
            if !node.holdings.contains_key(&orphan.attempt) {
                self.adopt_attempt(name, orphan);
            }
            let job = self.jobs.get(&orphan.attempt.job).filter(|job| job.hold == Some(restore_hold()));
            if job.and_then(|job| job.current()).is_some_and(|current| current.id == orphan.attempt) {
                self.job_mut(orphan.attempt.job).hold = None;
            }
        }
        for &id in node.holdings.keys().filter(|&&id| found.iter().all(|orphan| orphan.attempt != id)) {
            self.record_exit(name, id, &Exit::Unrecorded, self.now.since(self.restoration.backup_at));
        }
        self.edit_node(name, |node| node.epoch = epoch);
        Ok(Outcome::Done)
    }

    /// For a state that has just been restored: the lost control plane saw this attempt end, and accounted for it.
    pub fn end_as_accounted(&mut self, id: AttemptId, started_at: Timestamp, at: Timestamp, has_succeeded: bool) {
        let is_open = |attempt: &&Attempt| attempt.started_at == started_at && attempt.ended_at.is_none();
        let Some(attempt) = self.attempt(id).filter(is_open).cloned() else { return };
        let (accounted, exit) = (self.accounting.clone(), if has_succeeded { Exit::SUCCESS } else { Exit::Unrecorded });
        for rank in &attempt.ranks {
            self.record_exit(&rank.block.node, id, &exit, self.now.since(at));
        }
        self.settle_queue();
        self.accounting = accounted;
    }

    /// What is not adopted is stopped: an attempt that a later one has replaced, or whose job has ended.
    fn adopt_attempt(&mut self, node: &NodeName, OrphanedAttempt { attempt: id, launch, age }: &OrphanedAttempt) {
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
        let service = service.filter(|service| service.cluster == clusters[0] && launch.ranks == service.spec.nodes());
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
            self.stop_charging(&earlier, ended_at);
            self.attempt_mut(earlier.id).ended_at = Some(ended_at);
            self.account_for_attempt(&self.jobs[&id.job].clone(), &earlier, ended_at, JobState::Pending);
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
            saved_at: None,
            consumption: Default::default(),
            was_idle: false,
            stranded_gpus: 0,
            is_killed: false,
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
            self.count_running(&self.jobs[&id.job].clone(), 1);
        }
        self.record(EventKind::Started(id));
        self.restoration.incomplete_gangs.insert(id, BTreeSet::new());
    }

    fn add_rank(&mut self, id: AttemptId, number: u32, block: Block, resources: Resources) {
        let job = self.jobs[&id.job].clone();
        let Some(attempt) = job.current().filter(|current| current.id == id && current.rank_on(&block.node).is_none())
        else {
            return;
        };
        let Some(known) = self.restoration.incomplete_gangs.get_mut(&id) else { return };
        let position = known.range(..number).count();
        if !known.insert(number) {
            return;
        } else if known.len() >= job.spec.shape.nodes as usize {
            self.restoration.incomplete_gangs.remove(&id);
        }
        let leaves_by = attempt.stop.as_ref().map(|_| self.now + job.spec.contract.grace);
        self.edit_node(&block.node, |node| {
            node.holdings.insert(id, Holding { resources, port: attempt.port, leaves_by })
        });
        self.start_charging(&attempt.account, block.gpus.len(), 0, attempt.started_at);
        let attempt = self.attempt_mut(id);
        attempt.ranks.insert(position, Rank { block, confirmed: true, exit: None });
        if let Some(StopCause::RankFailed { rank }) = attempt.stop.as_mut().map(|stop| &mut stop.cause) {
            *rank += u32::from(*rank as usize >= position);
        }
    }

    /// Whether a node that has yet to be heard may have a rank of this gang, which must then not end without it.
    pub(crate) fn is_incomplete_gang(&self, id: AttemptId) -> bool {
        let may_come = |node: &Arc<Node>| {
            self.awaits_adoption(node) && !matches!(node.presence, Presence::Lost { declared: true, .. })
        };
        let is_cancelled = || matches!(self.attempt(id).and_then(Attempt::cause), Some(StopCause::Cancelled { .. }));
        self.restoration.incomplete_gangs.contains_key(&id) && !is_cancelled() && self.nodes.values().any(may_come)
    }

    /// A rank that no node has ended before the restore.
    pub(crate) fn settle_incomplete_gangs(&mut self) {
        for id in self.restoration.incomplete_gangs.keys().copied().collect::<Vec<_>>() {
            self.conclude(id.job);
            if self.attempt(id).is_none_or(|attempt| attempt.ended_at.is_some()) {
                self.restoration.incomplete_gangs.remove(&id);
            }
        }
    }
}
