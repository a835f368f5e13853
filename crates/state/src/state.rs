//! The state itself: what it holds, how it is read, and where each command goes.

use std::{collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, OrdSet, Vector};
use serde::{Deserialize, Serialize};
use slotwise_model::{
    AgentId, AttemptId, ClusterName, ControlPlaneId, Dependency, Digest, Environment, JobId, NodeName, Policy,
    Principal, Role, ServiceName, Span, Timestamp, TraceId, UserName, WindowName, planted,
};

use crate::{
    Array, Attempt, Author, Budgets, Claim, Command, Credential, Entry, Event, Grant, Happening, Job, Ledger, NewGrant,
    Node, Outcome, PastRun, Pause, Refusal, Reservation, Service, Window, audit::Trail, refusal::require,
    restoring::Restoration, roster::Roster, tallies::Tallies,
};

/// The most protection that a job gets once budgets exist, unless an operator says otherwise.
const MAX_MIN_RUNTIME_WITH_BUDGETS: Span = Span::from_hours(8);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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
    pub(crate) trail: Trail,
    pub(crate) events: Vector<Event>,

    pub(crate) policy: Arc<Policy>,
    pub(crate) budgets: Budgets,
    pub(crate) services: OrdMap<ServiceName, Arc<Service>>,
    pub(crate) terms_revision: u64,
    pub(crate) ledger: Ledger,

    pub(crate) nodes: Roster,
    /// When a node last came back to each cluster that was cut off. The others then get their full time to follow.
    pub(crate) reconnected_at: OrdMap<ClusterName, Timestamp>,
    pub(crate) ports_given: u64,
    pub(crate) pauses: OrdMap<ClusterName, Pause>,
    pub(crate) windows: OrdMap<WindowName, Window>,
    pub(crate) removed_replicas: OrdSet<u64>,
    /// The agent last revoked under each name, and when. It outlasts the node's record.
    pub(crate) revoked: OrdMap<NodeName, (AgentId, Timestamp)>,

    #[serde(with = "crate::shared_specs")]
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
    pub(crate) tallies: Tallies,
    /// Gangs with a rank that has not confirmed its start.
    pub(crate) starting: OrdSet<JobId>,
    /// Oldest first.
    pub(crate) ended: Vector<(Timestamp, JobId)>,
    pub(crate) past_runs: Vector<PastRun>,
    pub(crate) claims: OrdMap<JobId, Claim>,
    pub(crate) reservations: OrdMap<JobId, Reservation>,
    /// Each with the number of jobs that use it.
    pub(crate) environments: OrdMap<Digest, (Arc<Environment>, u64)>,
    /// The job that each idempotency key made, by the hash of its user and the key, and the same oldest first.
    pub(crate) receipts: OrdMap<Digest, JobId>,
    pub(crate) receipts_by_age: Vector<(Timestamp, Digest)>,
}

impl State {
    /// Applies one committed entry. A refused command changes nothing but the time.
    pub fn apply(&mut self, entry: &Entry) -> Result<Outcome, Refusal> {
        self.revision += 1;
        self.now = self.now.max(entry.at);
        // A request may be checked, and then held back until its token has been revoked.
        if let Author::User(Credential { digest: Some(token), .. }) = &entry.author {
            self.grant(token, self.now)?;
        }
        let jobs_before = self.jobs_made;
        let outcome = self.perform(&entry.author, &entry.command)?;
        self.settle_gatherings();
        self.settle_queue();
        self.audit(&entry.author, &entry.command, &outcome, jobs_before);
        Ok(outcome)
    }

    fn perform(&mut self, author: &Author, command: &Command) -> Result<Outcome, Refusal> {
        match command {
            Command::Found { id, founder } => self.found(*id, founder),
            Command::AddToken(grant) => self.add_token(author, grant),
            Command::Login(login) => self.login(login),
            Command::RevokeTokens { user, name } => self.revoke_tokens(author, user, name.as_ref()),
            Command::Enrol { token, node, agent, spec } => self.enrol(token, node, *agent, spec),
            Command::RevokeNode { node } => self.revoke_node(author, node),
            Command::LetVouch { node, vouches } => self.let_vouch(author, node, *vouches),
            Command::Submit(submission) => self.submit(author, submission).map(Outcome::Submitted),
            Command::Cancel { jobs } => self.cancel(author, jobs),
            Command::Hold { jobs, note } => self.hold(author, jobs, note),
            Command::Release { jobs } => self.release(author, jobs),
            Command::Prioritize { jobs, to } => self.prioritize(author, jobs, *to),
            Command::Protect { job, up_to } => self.protect(author, *job, *up_to),
            Command::Decide(decisions) => Ok(self.decide(decisions)),
            Command::Join { node, agent, spec } => self.join(node, *agent, spec),
            Command::Report { node, agent, report } => self.report(node, *agent, report),
            Command::Silence { nodes } => Ok(self.silence(nodes)),
            Command::Drain { node, reason, within } => self.drain(author, node, reason, *within),
            Command::Undrain { node } => self.undrain(author, node),
            Command::DeclareLost { node } => self.declare_lost(author, node),
            Command::Fenced { node, since } => Ok(self.fenced(node, *since)),
            Command::Pause { cluster, reason } => self.pause(author, cluster, reason),
            Command::Resume { cluster } => self.resume(author, cluster),
            Command::SetWindow { name, window } => self.set_window(author, name, window),
            Command::RemoveWindow { name } => self.remove_window(author, name),
            Command::NoteBackup => self.note_backup(author),
            Command::Restore { backup_at } => Ok(self.restore(*backup_at)),
            Command::HandIn { node, agent, found } => self.hand_in(node, *agent, found),
            Command::HandOver { .. } => author.require(Role::Operator, "choose the leader").map(|()| Outcome::Done),
            Command::RemoveReplica { folders, .. } => self.note_removal(author, folders),
            Command::Tick { leading_since } => Ok(self.tick(*leading_since)),
            Command::Configure(manifest) => self.configure(author, manifest),
            Command::Delete(target) => self.delete(author, target),
            Command::RecordDemand { service, samples } => self.record_demand(author, service, samples),
            Command::Inject { node, gpu, fault } => self.inject(author, node, *gpu, *fault),
            Command::Hung { attempt } => Ok(self.stop_hung(*attempt)),
        }
    }

    fn found(&mut self, id: ControlPlaneId, founder: &NewGrant) -> Result<Outcome, Refusal> {
        require(self.id.is_none(), "control plane", "it has been founded")?;
        self.id = Some(id);
        self.founded_at = self.now;
        self.keep_token(founder.clone());
        Ok(Outcome::Done)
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
    pub fn terms_revision(&self) -> u64 {
        self.terms_revision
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
            self.record(Happening::Node(name.clone(), condition));
        }
        result
    }
}
