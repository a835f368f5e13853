//! From a planner's decision to a running attempt.
//!
//! Every start goes through a claim, which holds the GPUs from the moment that the start and its evictions are accepted
//! together. The attempt begins when the agents have confirmed that everything in its way is gone.

use std::{collections::BTreeSet, ops::Range};

use slotwise_model::{AttemptId, ClusterName, JobId, JobState, Launch, NodeName, Shape, Timestamp};

use crate::{
    Attempt, Block, Claim, Decision, EventKind, Holding, Job, Node, Outcome, Rank, Refusal, Reservation, Service,
    State, StopCause,
};

/// Below Linux's ephemeral ports, so that no outgoing connection sits on one.
const PORTS: Range<u16> = 20_000..30_000;

impl State {
    pub(crate) fn decide(&mut self, decisions: &[Decision]) -> Outcome {
        let results = decisions.iter().map(|decision| match decision {
            Decision::Start { job, blocks, evict } => self.start(*job, blocks, evict),
            Decision::AddReplica { service, blocks, evict, is_trial } => {
                self.add_replica(service, blocks, evict, *is_trial)
            }
            Decision::RemoveReplica { job } => self.remove_replica(*job),
            Decision::Reserve { job, reservation } => self.reserve(*job, reservation),
            Decision::Grow { attempt } => self.stop_to_grow(*attempt),
            Decision::Unreserve { job } => {
                self.reservations.remove(job);
                Ok(())
            }
        });
        Outcome::Decided(results.enumerate().filter_map(|(position, result)| Some((position, result.err()?))).collect())
    }

    fn start(&mut self, id: JobId, blocks: &[Block], evict: &[AttemptId]) -> Result<(), Refusal> {
        self.queued(id)?;
        if self.claims.contains_key(&id) {
            return Err(Refusal::Claimed(id));
        }
        self.resize(id, blocks.len());
        self.check_start(&self.jobs[&id], blocks, evict).inspect_err(|_| self.resize(id, 0))?;
        self.claim(id, blocks, evict, None);
        Ok(())
    }

    fn check_start(&self, job: &Job, blocks: &[Block], evict: &[AttemptId]) -> Result<(), Refusal> {
        self.check_placement(&job.spec.shape, &job.clusters, blocks)?;
        self.check_room(&job.spec.shape, blocks, evict)?;
        for node in blocks.iter().map(|block| &self.nodes[&block.node]) {
            if self.pauses.contains_key(&node.spec.cluster) {
                return Err(Refusal::Paused(node.spec.cluster.clone()));
            } else if !self.fits_before_maintenance(job, node) {
                return Err(Refusal::NoRoom(node.name.clone()));
            }
        }
        if let Some(budget) = self.capping_budget(job, [].iter()) {
            return Err(Refusal::UserCap { user: job.owner.clone(), budget: budget.clone() });
        }
        Ok(())
    }

    fn reserve(&mut self, id: JobId, reservation: &Reservation) -> Result<(), Refusal> {
        let job = self.queued(id)?;
        self.check_placement(&job.spec.shape, &job.clusters, &reservation.blocks)?;
        self.reservations.insert(id, reservation.clone());
        Ok(())
    }

    fn queued(&self, id: JobId) -> Result<&Job, Refusal> {
        let job = self.job(id)?;
        if self.pending.contains(&id) { Ok(job) } else { Err(Refusal::WrongState { job: id, state: job.state }) }
    }

    /// Equal blocks, on distinct nodes of one allowed cluster and one allowed GPU type.
    pub(crate) fn check_placement(
        &self,
        shape: &Shape,
        clusters: &[ClusterName],
        blocks: &[Block],
    ) -> Result<(), Refusal> {
        let first = &self.node(&blocks.first().ok_or(Refusal::BadPlacement)?.node)?.spec;
        let fits = |block: &Block| {
            self.nodes.get(&block.node).is_some_and(|node| {
                (block.gpus.len() == shape.gpus && block.gpus.is_block())
                    && (node.suits(shape) && node.spec.resources().gpus.contains(block.gpus))
                    && (node.spec.cluster == first.cluster && (shape.gpus == 0 || node.spec.gpu_type == first.gpu_type))
            })
        };
        let distinct = blocks.iter().map(|block| &block.node).collect::<BTreeSet<_>>().len();
        let valid = (distinct, blocks.len()) == (shape.nodes as usize, shape.nodes as usize)
            && (clusters.is_empty() || clusters.contains(&first.cluster))
            && blocks.iter().all(fits);
        if valid { Ok(()) } else { Err(Refusal::BadPlacement) }
    }

    /// Every victim may be preempted, and once they and whatever is stopping have gone, there is room.
    pub(crate) fn check_room(&self, shape: &Shape, blocks: &[Block], evict: &[AttemptId]) -> Result<(), Refusal> {
        for &victim in evict {
            let unprotected = self.attempt(victim).is_some_and(|attempt| self.protected_until(attempt) <= self.now);
            if !unprotected || !blocks.iter().any(|block| self.nodes[&block.node].holdings.contains_key(&victim)) {
                return Err(Refusal::NotEvictable(victim));
            }
        }
        let cramped = blocks.iter().find(|block| {
            let node = &self.nodes[&block.node];
            let room = node.free_without(|attempt, holding| holding.leaves_by.is_some() || evict.contains(&attempt));
            !node.takes_work() || !room.contains(node.spec.allot(shape, block.gpus))
        });
        cramped.map_or(Ok(()), |block| Err(Refusal::NoRoom(block.node.clone())))
    }

    pub(crate) fn claim(&mut self, id: JobId, blocks: &[Block], evict: &[AttemptId], not_before: Option<Timestamp>) {
        let spec = self.jobs[&id].spec.clone();
        for block in blocks {
            self.edit_node(&block.node, |node| node.claims.insert(id, node.spec.allot(&spec.shape, block.gpus)));
        }
        for &victim in evict {
            self.stop(victim, StopCause::Preempted { by: id });
        }
        let in_the_way = blocks.iter().flat_map(|block| {
            let holdings = self.nodes[&block.node].holdings.iter();
            holdings.filter(|(id, holding)| holding.resources.gpus.overlaps(block.gpus) || evict.contains(id))
        });
        let expected_at =
            in_the_way.filter_map(|(_, holding)| holding.leaves_by).chain(not_before).fold(self.now, Timestamp::max);
        self.claims.insert(id, Claim { blocks: blocks.to_vec(), not_before, expected_at });
        self.settle_claim(id);
    }

    /// After a change to a node: starts each job whose claim on it is now clear, and drops claims that it cannot honour.
    pub(crate) fn settle_claims_on(&mut self, node: &NodeName) {
        for id in self.nodes[node].claims.keys().copied().collect::<Vec<_>>() {
            self.settle_claim(id);
        }
    }

    pub(crate) fn settle_claim(&mut self, id: JobId) {
        let Some(claim) = self.claims.get(&id) else { return };
        let nodes = || claim.blocks.iter().map(|block| &self.nodes[&block.node]);
        let is_open = |node: &Node| node.takes_work() && self.fits_before_maintenance(&self.jobs[&id], node);
        if nodes().any(|node| !is_open(node) || node.unusable.overlaps(node.claims[&id].gpus)) {
            self.lapse_claim(id);
        } else if claim.not_before.is_none() && nodes().all(|node| node.unheld(|_, _| false).contains(node.claims[&id]))
        {
            match self.free_port(&self.claims[&id].blocks.clone()) {
                Some(port) => self.begin_attempt(id, port),
                None => self.lapse_claim(id),
            }
        }
    }

    /// A submitted job goes on waiting. A replica has no queue to wait in: the planner will make another.
    pub(crate) fn lapse_claim(&mut self, id: JobId) {
        self.release_claim(id);
        self.resize(id, 0);
        if self.jobs[&id].service().is_some() {
            self.end_job(id, JobState::Cancelled, self.now);
        }
    }

    pub(crate) fn release_claim(&mut self, id: JobId) -> Vec<Block> {
        let blocks = self.claims.remove(&id).map(|claim| claim.blocks).unwrap_or_default();
        for block in &blocks {
            self.edit_node(&block.node, |node| node.claims.remove(&id));
        }
        blocks
    }

    /// Ports rotate, so that one is not given out again while its last connections linger.
    fn free_port(&mut self, blocks: &[Block]) -> Option<u16> {
        let slots = PORTS.len() as u64 / u64::from(Launch::PORTS);
        // Two control planes that share a machine start far apart.
        let offset = self.id.unwrap_or_default().0 % slots;
        (0..slots).find_map(|_| {
            self.ports_given += 1;
            let port = PORTS.start + ((offset + self.ports_given) % slots) as u16 * Launch::PORTS;
            let mut holdings = blocks.iter().flat_map(|block| self.nodes[&block.node].holdings.values());
            holdings.all(|holding| holding.port != port).then_some(port)
        })
    }

    fn begin_attempt(&mut self, id: JobId, port: u16) {
        let blocks = self.release_claim(id);
        let (job, now) = (self.jobs[&id].clone(), self.now);
        let attempt = Attempt {
            id: AttemptId { job: id, number: job.attempts.len() as u32 + 1 },
            account: self.account_for(&job, &blocks[0].node),
            stranded_gpus: self.gpus_stranded_by(&job, &blocks),
            is_killed: false,
            ranks: blocks.into_iter().map(|block| Rank { block, confirmed: false, exit: None }).collect(),
            port,
            started_at: now,
            protected_until: now + self.protection(&job),
            ready: false,
            stop: None,
            ended_at: None,
            saved_at: None,
            consumption: Default::default(),
            was_idle: false,
        };
        for Rank { block, .. } in &attempt.ranks {
            self.edit_node(&block.node, |node| {
                let resources = node.spec.allot(&job.spec.shape, block.gpus);
                node.holdings.insert(attempt.id, Holding { resources, port, leaves_by: None });
            });
        }
        self.start_charging(&attempt.account, attempt.gpus(), attempt.stranded_gpus, now);
        // A restart in place swaps nothing.
        if job.attempts.is_empty()
            && let Some(service) = job.service().and_then(|name| self.service_mut(name))
        {
            Service::note_swap(&mut service.gains, service.spec.swap_window, now, attempt.gpus());
        }
        if attempt.ranks.len() > 1 {
            self.starting.insert(id);
        }
        self.pending.remove(&id);
        self.reservations.remove(&id);
        self.running.insert(id);
        self.count_waiting(&job, -1);
        self.count_running(&job, 1);
        self.record(EventKind::Started(attempt.id));
        self.note_start(&job);
        self.note_replica_start(&job);
        drop(job);
        let job = self.job_mut(id);
        job.state = JobState::Running;
        // Nearly every job has one, and a plain push would make room for four.
        job.attempts.reserve_exact(1);
        job.attempts.push(attempt);
    }
}
