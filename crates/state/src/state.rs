//! The state itself: what it holds, and how it is read.

use std::{collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, OrdSet, Vector};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use slotwise_model::{
    AgentId, AttemptId, ClusterName, ControlPlaneId, Dependency, Digest, Environment, JobId, NodeName, Policy,
    Principal, ServiceName, Span, Timestamp, TraceId, UserName, WindowName, planted,
};

use crate::{
    Array, Attempt, Backlog, Block, Budgets, Claim, Event, EventKind, Grant, Job, Ledger, Node, Notice, PastRun, Pause,
    Refusal, Reservation, Service, Totals, User, Window,
    access::trail::AuditTrail,
    budgets::user_totals::UserTotals,
    jobs::{
        footprint::Footprints,
        suspicion::{ProgramKey, Suspicion},
    },
    nodes::index::NodeIndex,
    restore::record::Restoration,
};

/// The most protection that a job gets once budgets exist, unless an operator says otherwise.
const MAX_MIN_RUNTIME_WITH_BUDGETS: Span = Span::from_hours(8);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct State {
    pub(crate) id: Option<ControlPlaneId>,
    pub(crate) epoch: u32,
    pub(crate) founded_at: Timestamp,
    pub(crate) backed_up_at: Option<Timestamp>,
    pub(crate) restoration: Restoration,
    pub(crate) revision: u64,
    pub(crate) now: Timestamp,
    pub(crate) tokens: OrdMap<Digest, Grant>,
    /// As of each user's last login.
    pub(crate) groups: OrdMap<UserName, Arc<BTreeSet<Principal>>>,
    pub(crate) trail: AuditTrail,
    pub(crate) events: Vector<Event>,

    pub(crate) policy: Arc<Policy>,
    pub(crate) budgets: Budgets,
    pub(crate) services: OrdMap<ServiceName, Arc<Service>>,
    pub(crate) rules_revision: u64,
    pub(crate) ledger: Ledger,

    pub(crate) nodes: NodeIndex,
    /// When a node last came back to each cluster that was cut off. The others then get their full time to follow.
    pub(crate) reconnected_at: OrdMap<ClusterName, Timestamp>,
    pub(crate) ports_given: u64,
    pub(crate) pauses: OrdMap<ClusterName, Pause>,
    pub(crate) windows: OrdMap<WindowName, Window>,
    pub(crate) removed_replicas: OrdSet<u64>,
    /// The agent last revoked under each name, and when. It outlasts the node's record.
    pub(crate) revoked: OrdMap<NodeName, (AgentId, Timestamp)>,

    #[serde(with = "crate::jobs::shared_specs")]
    pub(crate) jobs: OrdMap<JobId, Arc<Job>>,
    pub(crate) jobs_made: u64,
    pub(crate) pending: OrdSet<JobId>,
    pub(crate) blocked: OrdSet<JobId>,
    pub(crate) arrays: OrdMap<JobId, Array>,
    /// What each job or array still waits for, and the same the other way round.
    pub(crate) awaited: OrdMap<JobId, Vec<Dependency>>,
    pub(crate) dependents: OrdMap<JobId, OrdSet<JobId>>,
    /// Jobs and arrays whose change may let others go on. It is empty between commands.
    pub(crate) unsettled: OrdSet<JobId>,
    pub(crate) running: OrdSet<JobId>,
    pub(crate) user_totals: UserTotals,
    /// Gangs with a rank that has not confirmed its start.
    pub(crate) starting: OrdSet<JobId>,
    /// Oldest first.
    pub(crate) ended: OrdSet<(Timestamp, JobId)>,
    pub(crate) past_runs: Vector<Arc<PastRun>>,
    pub(crate) claims: OrdMap<JobId, Claim>,
    pub(crate) reservations: OrdMap<JobId, Reservation>,
    /// Each with the number of jobs that use it.
    pub(crate) environments: OrdMap<Digest, (Arc<Environment>, u64)>,
    /// The job that each idempotency key made, by the hash of its user and the key, and each user's, oldest first.
    pub(crate) idempotency_keys: OrdMap<Digest, JobId>,
    pub(crate) idempotency_keys_by_age: OrdMap<UserName, Vector<(Timestamp, Digest)>>,
    /// Of the jobs and arrays whose start time is still to come, and the same soonest first.
    pub(crate) start_times: OrdMap<JobId, Timestamp>,
    pub(crate) start_times_in_order: OrdSet<(Timestamp, JobId)>,
    pub(crate) suspicions: OrdMap<ProgramKey, Suspicion>,
    pub(crate) outbox: OrdMap<u64, Notice>,
    pub(crate) notices_made: u64,

    /// The format version whose rules are in force. The first release's says 0.
    pub(crate) rules: u8,
    pub(crate) users: OrdMap<UserName, User>,
    pub(crate) accounting: Backlog,
    /// When each of the authority's secrets came into use.
    pub(crate) secrets: Vec<(Timestamp, u64)>,
    #[serde(skip)]
    pub(crate) footprints: Footprints,
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for State {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut state = Self::deserialize(deserializer)?;
        state.recount();
        Ok(state)
    }
}

/// Reading.
impl State {
    /// Unset until the control plane is founded.
    pub fn id(&self) -> Option<ControlPlaneId> {
        self.id
    }

    /// The number of commands applied.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The revision at which the policy, a budget, a service, a pause or a job's protection or priority last changed.
    pub fn rules_revision(&self) -> u64 {
        self.rules_revision
    }

    /// The time of the last command.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn services(&self) -> &OrdMap<ServiceName, Arc<Service>> {
        &self.services
    }

    pub fn service(&self, name: &ServiceName) -> Result<&Arc<Service>, Refusal> {
        self.services.get(name).ok_or_else(|| Refusal::unknown("service", name, self.services.keys()))
    }

    pub fn nodes(&self) -> &OrdMap<NodeName, Arc<Node>> {
        &self.nodes
    }

    pub fn totals(&self) -> Totals {
        self.nodes.totals()
    }

    /// Those that are silent, lost, draining or in trouble.
    pub fn unhealthy_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.unhealthy()
    }

    /// Each kind of node, with how many there are. A kind has no rack, address or port.
    pub fn node_kinds(&self) -> impl Iterator<Item = (&slotwise_model::NodeSpec, u32)> {
        self.nodes.kinds()
    }

    pub fn node(&self, name: &NodeName) -> Result<&Arc<Node>, Refusal> {
        self.nodes.get(name).ok_or_else(|| Refusal::unknown("node", name, self.nodes.keys()))
    }

    /// A cluster exists while it has a node.
    pub fn clusters(&self) -> BTreeSet<&ClusterName> {
        self.nodes.clusters().keys().collect()
    }

    pub fn check_cluster(&self, name: &ClusterName) -> Result<(), Refusal> {
        let known = self.nodes.clusters();
        if known.contains_key(name) { Ok(()) } else { Err(Refusal::unknown("cluster", name, known.keys())) }
    }

    /// Every job that is remembered, services' replicas included.
    pub fn jobs(&self) -> &OrdMap<JobId, Arc<Job>> {
        &self.jobs
    }

    pub fn job(&self, id: JobId) -> Result<&Arc<Job>, Refusal> {
        let absent = || if self.arrays.contains_key(&id) { Refusal::IsArray(id) } else { Refusal::NoSuchJob(id) };
        self.jobs.get(&id).ok_or_else(absent)
    }

    pub fn environment(&self, job: &Job) -> &Arc<Environment> {
        &self.environments[&job.environment].0
    }

    /// An array's tasks share one.
    pub fn trace_of(&self, job: &Job) -> TraceId {
        TraceId::of(self.id.unwrap_or_default(), job.submitted_as(), self.environment(job))
    }

    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.jobs.get(&id.job)?.attempt(id.number)
    }

    /// The line: jobs that wait and are not blocked, those with a claim included. No service's replica is ever in it.
    pub fn pending(&self) -> &OrdSet<JobId> {
        &self.pending
    }

    /// Jobs with a current attempt, services' replicas included.
    pub fn running(&self) -> &OrdSet<JobId> {
        &self.running
    }

    pub fn claims(&self) -> &OrdMap<JobId, Claim> {
        &self.claims
    }

    /// Those that a job holds, or has claimed, by rank.
    pub fn blocks_of<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Block> {
        let held = job.current().into_iter().flat_map(|attempt| attempt.ranks.iter().map(|rank| &rank.block));
        held.chain(self.claims.get(&job.id).into_iter().flat_map(|claim| &claim.blocks))
    }

    pub fn reservations(&self) -> &OrdMap<JobId, Reservation> {
        &self.reservations
    }

    /// How long an attempt of `job` that started now would be protected. Zero means that it is free of charge.
    pub fn protection(&self, job: &Job) -> Span {
        if !self.policy.preemption() || job.service().is_some() {
            return Span::FOREVER;
        }
        if job.spec.budget.is_none() && !self.budgets.is_empty() {
            return Span::ZERO;
        }
        let default_cap = if self.budgets.is_empty() { Span::FOREVER } else { MAX_MIN_RUNTIME_WITH_BUDGETS };
        let cap = (job.protection_cap.or_else(|| self.budgets.max_min_runtime(job.spec.budget.as_ref())))
            .or(self.policy.max_min_runtime);
        job.spec.contract.min_runtime.unwrap_or(Span::FOREVER).min(cap.unwrap_or(default_cap))
    }

    /// The first moment at which `attempt` may be preempted.
    pub fn protected_until(&self, attempt: &Attempt) -> Timestamp {
        if planted::Bug::ProtectionIsIgnored.is_planted() {
            return attempt.started_at;
        }
        if self.policy.preemption() { attempt.protected_until } else { Timestamp::NEVER }
    }
}

/// Writing, for ids that the caller has checked.
impl State {
    pub(crate) fn job_mut(&mut self, id: JobId) -> &mut Job {
        Arc::make_mut(&mut self.jobs[&id])
    }

    pub(crate) fn attempt_mut(&mut self, id: AttemptId) -> &mut Attempt {
        &mut self.job_mut(id.job).attempts[id.number as usize - 1]
    }

    pub(crate) fn service_mut(&mut self, name: &ServiceName) -> Option<&mut Service> {
        self.services.get_mut(name).map(Arc::make_mut)
    }

    /// Every change to a node goes through here, so that its agent hears of it and the ledger follows its capacity.
    pub(crate) fn edit_node<T>(&mut self, name: &NodeName, edit: impl FnOnce(&mut Node) -> T) -> T {
        let (result, change) = self.nodes.edit(name, |node| {
            let (before, was) = (node.available_gpus(), node.condition());
            let result = edit(node);
            node.revision = self.revision;
            self.ledger.resize(&node.spec.cluster, self.now, 0, i64::from(node.available_gpus()) - i64::from(before));
            (result, Some(node.condition()).filter(|&is| is != was))
        });
        if let Some(condition) = change {
            self.record(EventKind::Node(name.clone(), condition));
        }
        result
    }
}
