//! Nodes reporting, and falling silent.

use slotwise_model::{AgentId, AttemptId, NodeName, Observed, Report, Role};

use crate::{Author, DrainReason, Node, Outcome, Presence, Refusal, State, StopCause};

impl State {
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
        let is_unknown =
            |(id, observed): &(_, _)| matches!(observed, Observed::Running { .. }) && !node.holdings.contains_key(id);
        let unusable =
            if report.attempts.iter().any(is_unknown) { node.spec.resources().gpus } else { report.unusable };
        let news = Report {
            unusable,
            health: report.health.clone(),
            attempts,
            leases: report.leases.clone(),
            consumption: report.consumption.clone(),
        };
        let any = !news.attempts.is_empty()
            || node.presence != Presence::Up
            || node.health.unready != unusable
            || (&node.leases, &node.health.starting) != (&news.leases, &news.health.starting)
            || node.has_news_in(&news.health)
            || self.is_repaired(node, &news);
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
            (node.leases, node.health.starting) = (report.leases.clone(), report.health.starting.clone());
        });
        // Before the exits, which a fault may explain.
        self.take_health(name, &report.health);
        self.return_if_repaired(name, report);
        for (id, observed) in &report.attempts {
            match observed {
                Observed::Running { ready } => self.confirm(name, *id, *ready),
                Observed::Ended { exit, ago, epilog_failure } => {
                    let is_news = self.nodes[name].holdings.contains_key(id);
                    let used =
                        report.consumption.iter().find(|(own, _)| own == id && is_news && self.attempt(*id).is_some());
                    if let Some(&(_, used)) = used {
                        let attempt = self.attempt_mut(*id);
                        attempt.consumption = attempt.consumption + used;
                    }
                    self.record_exit(name, *id, exit, *ago);
                    if let Some(failure) = epilog_failure.clone().filter(|_| is_news) {
                        self.drain_automatically(name, DrainReason::Quoted(failure));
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
        if ready && rank == 0 {
            self.note_replica_ready(id.job);
        }
        if ready {
            self.note_launch(node, id.job);
        }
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
                let cause = StopCause::NodeLost { node: name.clone() };
                if self.nodes[name].leases(job) { self.blame(id, cause) } else { self.stop(id, cause) }
            }
            self.conclude(id.job);
        }
    }
}
