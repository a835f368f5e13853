//! Nodes joining the fleet, and leaving it.

use std::{collections::BTreeMap, sync::Arc};

use slotwise_model::{AgentId, Exit, GpuSet, JobId, NodeName, NodeSpec, Role, Span, Timestamp};

use crate::{
    Author, Difference, Drain, DrainReason, Health, Node, Outcome, Presence, Refusal, State, Subject,
    access::differences::compare,
    refusal::{listing, require},
};

const CLUSTERS_MAX: usize = 1000;
const FEATURES_MAX: usize = 64;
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
        require(spec.features.len() <= FEATURES_MAX, "features", format_args!("a node has at most {FEATURES_MAX}"))?;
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
            is_login_node: false,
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
            leases: Vec::new(),
        };
        if let Some(old) = self.nodes.get(name).cloned() {
            let given_up = matches!(old.presence, Presence::Lost { declared: true, .. })
                || (old.presence != Presence::Up && old.holdings.is_empty());

            match old.agent == agent {
                true if old.spec == *spec => return Ok(Outcome::Done),

                false if !given_up => return Err(Refusal::NameTaken(name.clone())),
                true => {
                    (node.is_login_node, node.epoch) = (old.is_login_node, old.epoch);
                    (node.holdings, node.leases) = (old.holdings.clone(), old.leases.clone());
                }
                false => old.holdings.keys().for_each(|&id| self.record_exit(name, id, &Exit::Vanished, Span::ZERO)),
            }
            // Indexes may now name other GPUs, so what runs there cannot be told from what is free.
            let renumbered =
                (spec.gpus, &spec.cluster) != (old.spec.gpus, &old.spec.cluster) && !node.holdings.is_empty();
            node.drain = old.drain.clone().or(renumbered.then(|| Drain {
                reason: DrainReason::HardwareChanged,
                by: Author::Scheduler.name(),
                since: self.now,
                deadline: Timestamp::NEVER,
                automatic: false,
            }));
            // An agent that has only been upgraded has not been silent, and its replicas need no successors.
            if old.presence == Presence::Up && old.spec.protocol < spec.protocol && !renumbered {
                node.presence = Presence::Up;
            }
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
}

impl State {
    pub(crate) fn delete_node(&mut self, author: &Author, name: &NodeName) -> Result<Vec<Difference>, Refusal> {
        author.require(Role::Operator, "delete a node")?;
        let (node, what) = (self.node(name)?.clone(), Subject::Node(name.clone()));
        if node.presence == Presence::Up {
            return Err(Refusal::NodeIsUp(name.clone()));
        }
        let there = |&id: &&JobId| self.jobs[id].current().is_some_and(|attempt| attempt.rank_on(name).is_some());
        let by = listing(self.running.iter().filter(there).map(|id| format!("job {id}")));
        if !by.is_empty() {
            return Err(Refusal::InUse { what, by, cure: "cancel those, or use `slotwise node declare-lost`" });
        }
        // Or its agent could join again with the token that it still has.
        if self.is_upgraded() {
            self.revoked.insert(name.clone(), (node.agent, self.now));
        }
        self.remove_node(name);
        Ok(compare(&what, Some(&node.spec), None))
    }
}
