//! Nodes joining, reporting, falling silent and being taken out of service.

use std::{collections::BTreeMap, sync::Arc};

use slotwise_model::{AgentId, AttemptId, Exit, GpuSet, NodeName, NodeSpec, Observed, Report, Role, Span, Timestamp};

use crate::{Author, Drain, Health, Node, Outcome, Presence, Refusal, State, StopCause, refusal::require};

const REASON_BYTES_MAX: usize = 1024;
const CLUSTERS_MAX: usize = 1000;
const ADDRESS_BYTES_MAX: usize = 253;

impl State {
    /// A node that joins is silent until its first report: it says what it runs before it takes work.
    pub(crate) fn join(&mut self, name: &NodeName, agent: AgentId, spec: &NodeSpec) -> Result<Outcome, Refusal> {
        require(spec.gpus <= GpuSet::CAPACITY, "gpus", format_args!("a node has at most {}", GpuSet::CAPACITY))?;
        let is_host = (1..=ADDRESS_BYTES_MAX).contains(&spec.address.len())
            && spec.address.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c));
        require(is_host, "address", "give a host name or an IP address, with no port")?;

        let are_words = spec.unenforced.len() <= 16 && spec.unenforced.iter().all(|word| word.len() <= 16);
        require(are_words, "unenforced", "it is not a few words")?;
        let clusters = self.ledger.capacity();
        let has_room = clusters.len() < CLUSTERS_MAX || clusters.contains_key(&spec.cluster);
        require(
            has_room,
            "cluster",
            format_args!("there have been {CLUSTERS_MAX}, which is the most: use one of them"),
        )?;

        let mut node = Node {
            name: name.clone(),
            agent,
            vouches: false,
            epoch: 0,
            spec: spec.clone(),
            presence: Presence::Silent { since: self.now },
            drain: None,
            maintenance: None,
            unusable: GpuSet::EMPTY,
            health: Health::default(),
            holdings: BTreeMap::new(),
            claims: BTreeMap::new(),
            revision: self.revision,
        };
        if let Some(old) = self.nodes.get(name).cloned() {
            let given_up = matches!(old.presence, Presence::Lost { declared: true, .. })
                || (old.presence != Presence::Up && old.holdings.is_empty());

            match old.agent == agent {
                true if old.spec == *spec => return Ok(Outcome::Done),

                false if !given_up => return Err(Refusal::NameTaken(name.clone())),
                true => (node.vouches, node.epoch, node.holdings) = (old.vouches, old.epoch, old.holdings.clone()),
                false => old.holdings.keys().for_each(|&id| self.record_exit(name, id, &Exit::Vanished, Span::ZERO)),
            }
            // Indexes may now name other GPUs, so what runs there cannot be told from what is free.
            let renumbered =
                (spec.gpus, &spec.cluster) != (old.spec.gpus, &old.spec.cluster) && !node.holdings.is_empty();
            node.drain = old.drain.clone().or(renumbered.then(|| Drain {
                reason: "its GPUs or its cluster changed while jobs ran on it".into(),
                by: Author::Scheduler.name(),
                since: self.now,
                deadline: Timestamp::NEVER,
                automatic: false,
            }));
            (node.unusable, node.health) = (old.unusable, old.health.clone());
            self.remove_node(name);
        }
        self.ledger.resize(&spec.cluster, self.now, spec.gpus.into(), node.available_gpus().into());
        self.nodes.insert(Arc::new(node));
        self.follow_windows(name);
        if self.policy.default_cluster.is_none() {
            Arc::make_mut(&mut self.policy).default_cluster = Some(spec.cluster.clone());
        }
        Ok(Outcome::Done)
    }

    pub(crate) fn remove_node(&mut self, name: &NodeName) {
        for id in self.nodes[name].clone().claims.keys() {
            self.lapse_claim(*id);
        }
        let on_it =
            self.reservations.iter().filter(|(_, promise)| promise.blocks.iter().any(|block| block.node == *name));
        for id in on_it.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.reservations.remove(&id);
        }
        let node = self.nodes.remove(name).expect("the caller checked");
        let (installed, available) = (i64::from(node.spec.gpus), i64::from(node.available_gpus()));
        self.ledger.resize(&node.spec.cluster, self.now, -installed, -available);
    }

    /// The part of a full report that this state does not know, if there is any. A heartbeat has none.
    pub fn news(&self, node: &Node, report: &Report) -> Option<Report> {
        let is_news = |(id, observed): &&(AttemptId, Observed)| {
            node.holdings.contains_key(id)
                && match observed {
                    Observed::Ended { .. } => true,
                    Observed::Running { ready } => self.attempt(*id).is_some_and(|attempt| {
                        attempt.rank_on(&node.name).is_some_and(|rank| {
                            !attempt.ranks[rank].confirmed || (rank == 0 && attempt.ready != *ready)
                        })
                    }),
                }
        };
        let attempts: Vec<_> = report.attempts.iter().filter(is_news).cloned().collect();
        // A node that was deleted may come back with attempts that nobody remembers. Any GPU could be theirs.
        let is_stranger =
            |(id, observed): &(_, _)| matches!(observed, Observed::Running { .. }) && !node.holdings.contains_key(id);
        let unusable =
            if report.attempts.iter().any(is_stranger) { node.spec.resources().gpus } else { report.unusable };
        let news = Report { unusable, health: report.health.clone(), attempts };
        let any = !news.attempts.is_empty()
            || node.presence != Presence::Up
            || node.health.unready != unusable
            || node.has_news_in(&news.health)
            || self.is_mended(node, &news);
        any.then_some(news)
    }

    pub(crate) fn report(&mut self, name: &NodeName, agent: AgentId, report: &Report) -> Result<Outcome, Refusal> {
        let node = self.node_of(name, agent)?;
        if node.presence != Presence::Up && self.is_cut_off(&node.spec.cluster) {
            self.reconnected_at.insert(node.spec.cluster.clone(), self.now);
        }
        self.edit_node(name, |node| {
            (node.presence, node.health.unready) = (Presence::Up, report.unusable);
            node.unusable = report.unusable | node.quarantined();
        });
        // Before the exits, which a fault may explain.
        self.take_health(name, &report.health);
        self.return_if_mended(name, report);
        for (id, observed) in &report.attempts {
            match observed {
                Observed::Running { ready } => self.confirm(name, *id, *ready),
                Observed::Ended { exit, ago, epilog_failure } => {
                    let is_news = self.nodes[name].holdings.contains_key(id);
                    self.record_exit(name, *id, exit, *ago);
                    if let Some(failure) = epilog_failure.clone().filter(|_| is_news) {
                        self.drain_automatically(name, failure);
                    }
                }
            }
        }
        self.settle_claims_on(name);
        Ok(Outcome::Done)
    }

    fn confirm(&mut self, node: &NodeName, id: AttemptId, ready: bool) {
        let held = self.nodes[node].holdings.contains_key(&id);
        let Some(rank) = self.attempt(id).filter(|_| held).and_then(|attempt| attempt.rank_on(node)) else { return };
        let now = self.now;
        let attempt = self.attempt_mut(id);
        let was_waiting = !attempt.ranks[rank].confirmed;
        attempt.ranks[rank].confirmed = true;
        if rank == 0 {
            attempt.ready = ready;
        }
        // Time spent waiting for an agent or a quorum does not use up a contract.
        let has_just_begun = was_waiting && attempt.stop.is_none() && attempt.ranks.iter().all(|rank| rank.confirmed);
        if has_just_begun && attempt.protected_until > attempt.started_at {
            attempt.protected_until = attempt.protected_until + now.since(attempt.started_at);
        }
        self.note_confirmation(id);
    }

    pub(crate) fn note_confirmation(&mut self, id: AttemptId) {
        if self.jobs[&id.job].current().is_some_and(|attempt| attempt.ranks.iter().all(|rank| rank.confirmed)) {
            self.starting.remove(&id.job);
        }
    }

    pub(crate) fn silence(&mut self, names: &[NodeName]) -> Outcome {
        for name in names {
            if self.nodes.get(name).is_some_and(|node| node.presence == Presence::Up) {
                self.set_absent(name, Presence::Silent { since: self.now });
            }
        }
        Outcome::Done
    }

    pub(crate) fn declare_lost(&mut self, author: &Author, name: &NodeName) -> Result<Outcome, Refusal> {
        author.require(Role::Operator, "declare a node lost")?;
        let (Presence::Silent { since } | Presence::Lost { since, .. }) = self.node(name)?.presence else {
            return Err(Refusal::NodeIsUp(name.clone()));
        };
        self.set_absent(name, Presence::Lost { since, declared: true });
        Ok(Outcome::Done)
    }

    /// The node's holdings stay, whatever becomes of their jobs: only its agent can free its GPUs.
    pub(crate) fn set_absent(&mut self, name: &NodeName, presence: Presence) {
        self.edit_node(name, |node| node.presence = presence);
        self.settle_claims_on(name);
        for &id in self.nodes[name].clone().holdings.keys() {
            let Some(job) = self.jobs.get(&id.job) else { continue };
            if matches!(presence, Presence::Lost { declared, .. } if declared || job.spec.contract.resumable) {
                self.stop(id, StopCause::NodeLost { node: name.clone() });
            }
            self.conclude(id.job);
        }
    }

    pub(crate) fn drain(
        &mut self,
        author: &Author,
        name: &NodeName,
        reason: &str,
        within: Span,
    ) -> Result<Outcome, Refusal> {
        author.require(Role::Operator, "drain a node")?;
        self.node(name)?;
        check_reason(reason)?;
        let drain = Drain {
            reason: reason.into(),
            by: author.name(),
            since: self.now,
            deadline: self.now + within,
            automatic: false,
        };
        self.edit_node(name, |node| node.drain = Some(drain));
        self.settle_claims_on(name);
        self.advance_drain(name);
        Ok(Outcome::Done)
    }

    pub(crate) fn undrain(&mut self, author: &Author, name: &NodeName) -> Result<Outcome, Refusal> {
        author.require(Role::Operator, "undrain a node")?;
        self.node(name)?;
        self.return_to_service(name);
        Ok(Outcome::Done)
    }
}

pub(crate) fn check_reason(reason: &str) -> Result<(), Refusal> {
    let problem = "say why in 1 to 1024 bytes, for whoever comes across this";
    require(!reason.trim().is_empty() && reason.len() <= REASON_BYTES_MAX, "reason", problem)
}
