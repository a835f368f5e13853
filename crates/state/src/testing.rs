//! A state to step by hand, for the tests of this crate and of those above it.

use std::{collections::BTreeSet, fmt::Debug, str::FromStr};

use slotwise_model::{
    AgentId, AttemptId, Cpus, Exit, GpuSet, JobId, JobSpec, JobState, Manifest, Memory, NodeName, NodeSpec, Observed,
    Program, Report, Role, Shape, Span, Timestamp, TokenName,
};

use crate::{
    Array, Author, Block, Command, Credential, Decision, Entry, Job, Outcome, Refusal, State, Submission,
    nodes::index::NodeIndex,
};

/// The agent of every node in a [`World`].
pub const AGENT: AgentId = AgentId(1);

pub fn parse<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub fn user(name: &str) -> Author {
    Author::User(Credential { user: parse(name), role: Role::User, token: TokenName::login(), digest: None })
}

/// Nodes are named `n0`, `n1` and so on.
pub fn node(index: usize) -> NodeName {
    parse(&format!("n{index}"))
}

pub fn block(on: usize, first: u32, len: u32) -> Block {
    Block { node: node(on), gpus: GpuSet::block(first, len) }
}

pub fn node_spec(gpus: u32) -> NodeSpec {
    NodeSpec {
        cluster: parse("main"),
        rack: None,
        address: "127.0.0.1".into(),
        gpus,
        gpu_type: Some(parse("h100")),
        simulated: true,
        cpus: Cpus(64_000),
        memory: Memory(1 << 20),
        unenforced: Vec::new(),
        features: Default::default(),
        port: 0,
        protocol: 0,
    }
}

/// A job of `nodes` × `gpus` with every default.
pub fn job(nodes: u32, gpus: u32) -> JobSpec {
    let program = Program { command: vec!["true".into()], folder: "/".into(), ..Program::default() };
    JobSpec { program, shape: Shape { nodes, gpus, ..Shape::default() }, ..JobSpec::default() }
}

#[derive(Debug, Clone, Default)]
pub struct World {
    pub state: State,
    pub now: Timestamp,
}

impl World {
    pub fn new(nodes: usize, gpus: u32) -> Self {
        let mut world = Self::default();
        (0..nodes).for_each(|_| world.add_node(node_spec(gpus)));
        world
    }

    /// Under this release's rules and with its agents, which hold leases and take steps.
    pub fn current(nodes: usize, gpus: u32) -> Self {
        let mut world = Self::default();
        world.run(Command::Upgrade { rules: State::RULES });
        (0..nodes).for_each(|_| world.add_node(NodeSpec { protocol: 2, port: 7402, ..node_spec(gpus) }));
        world
    }

    pub fn add_node(&mut self, spec: NodeSpec) {
        let name = node(self.state.nodes().len());
        self.run(Command::Join { node: name.clone(), agent: AGENT, spec });
        self.report(&name, Vec::new());
    }

    /// Applies a command, and checks every invariant after it.
    pub fn apply(&mut self, author: Author, command: Command) -> Result<Outcome, Refusal> {
        let result = self.state.apply(&Entry { at: self.now, author, command });
        audit(&self.state);
        result
    }

    #[track_caller]
    pub fn run(&mut self, command: Command) -> Outcome {
        self.apply(Author::Scheduler, command).unwrap()
    }

    #[track_caller]
    pub fn configure(&mut self, manifest: Manifest) {
        self.run(Command::Configure(Box::new(manifest)));
    }

    pub fn try_submit(&mut self, author: Author, key: Option<&str>, spec: JobSpec) -> Result<JobId, Refusal> {
        let submission = Submission { key: key.map(Into::into), spec, environment: Default::default() };
        match self.apply(author, Command::Submit(Box::new(submission)))? {
            Outcome::Submitted(id) => Ok(id),
            other => panic!("a submission came to {other:?}"),
        }
    }

    #[track_caller]
    pub fn submit(&mut self, spec: JobSpec) -> JobId {
        self.try_submit(user("ann"), None, spec).unwrap()
    }

    pub fn decide(&mut self, decision: Decision) -> Result<(), Refusal> {
        match self.run(Command::Decide(vec![decision])) {
            Outcome::Decided(mut refused) => refused.pop().map_or(Ok(()), |(_, refusal)| Err(refusal)),
            other => panic!("a decision came to {other:?}"),
        }
    }

    /// Submits a job, starts it on `blocks`, and has its nodes confirm.
    #[track_caller]
    pub fn start(&mut self, spec: JobSpec, blocks: &[Block]) -> AttemptId {
        let job = self.submit(spec);
        self.decide(Decision::Start { job, blocks: blocks.to_vec(), evict: Vec::new() }).unwrap();
        let attempt = self.job(job).current().unwrap().id;
        blocks.iter().for_each(|block| self.report(&block.node, vec![(attempt, Observed::Running { ready: false })]));
        attempt
    }

    pub fn report(&mut self, node: &NodeName, attempts: Vec<(AttemptId, Observed)>) {
        let report = Report {
            unusable: self.state.nodes()[node].health.unready,
            attempts,
            leases: self.state.nodes()[node].leases.clone(),
            ..Report::default()
        };
        self.run(Command::Report { node: node.clone(), agent: AGENT, report });
    }

    pub fn exit(&mut self, node: &NodeName, attempt: AttemptId, exit: Exit) {
        self.report(node, vec![(attempt, Observed::Ended { exit, ago: Span::ZERO, epilog_failure: None })]);
    }

    /// Lets time pass under a leader that has always worked.
    pub fn wait(&mut self, span: Span) {
        self.now = self.now + span;
        self.run(Command::Tick { leading_since: Timestamp::EPOCH });
    }

    pub fn job(&self, id: JobId) -> &Job {
        &self.state.jobs()[&id]
    }
}

/// Panics unless the state's records agree with each other, and every GPU has at most one owner and one claimant.
pub fn audit(state: &State) {
    for node in state.nodes.values() {
        let held = node.holdings.values().map(|holding| holding.resources.gpus.len()).sum::<u32>();
        assert_eq!(held, node.held_gpus().len(), "a GPU of {} has two owners", node.name);
        let claimed = node.claims.values().flat_map(|claim| claim.gpus.iter()).collect::<Vec<_>>();
        assert_eq!(claimed.len() as u32, GpuSet::from_iter(claimed.iter().copied()).len(), "a GPU has two claims");
        let ports: BTreeSet<_> = node.holdings.values().map(|holding| holding.port).collect();
        assert_eq!(ports.len(), node.holdings.len(), "a port of {} has two owners", node.name);
        assert!(node.claims.keys().all(|id| state.claims[id].blocks.iter().any(|block| block.node == node.name)));
        for (id, _) in node.holdings.iter().filter(|(_, holding)| holding.leaves_by.is_none()) {
            assert!(state.attempt(*id).is_some_and(|attempt| attempt.stop.is_none() && attempt.ended_at.is_none()));
        }
    }
    for id in state.waiting().chain(&state.running).chain(state.claims.keys()) {
        let job = &state.jobs[id];
        assert_eq!(job.state, if state.running.contains(id) { JobState::Running } else { JobState::Pending });
        assert_eq!(job.current().is_some(), state.running.contains(id));
        assert!(job.attempts.iter().rev().skip(1).all(|attempt| attempt.ended_at.is_some()));
        for rank in job.current().iter().flat_map(|attempt| &attempt.ranks).filter(|rank| rank.exit.is_none()) {
            let holding = state.nodes[&rank.block.node].holdings[&job.current().unwrap().id];
            assert_eq!(holding.resources.gpus, rank.block.gpus);
        }
    }
    let restarting = state.claims.keys().filter(|&id| !state.pending.contains(id)).count();
    assert_eq!(state.jobs.len(), state.waiting_count() + state.running.len() + restarting + state.ended.len());
    assert_eq!(state.jobs.len() as u64, state.environments.values().map(|(_, users)| users).sum::<u64>());
    assert!(state.reservations.keys().all(|id| state.pending.contains(id)));
    assert!(state.unsettled.is_empty() && state.pending.iter().all(|id| !state.is_kept_back(&state.jobs[id])));
    for job in state.blocked.iter().map(|id| &state.jobs[id]) {
        assert!(!state.claims.contains_key(&job.id) && (state.is_kept_back(job) || job.task.is_some()));
    }
    for (id, awaited) in &state.awaited {
        let is_unfinished = |id| state.members(id).unwrap().any(|job| !job.state.has_ended());
        assert!(is_unfinished(*id), "job {id} has ended, and still waits");
        // One that was adopted after a restore may be running, and is stopped for the end that it waited for.
        let is_stopping = state.members(*id).unwrap().any(|job| job.current().is_some_and(|run| run.stop.is_some()));
        assert!(
            is_stopping || awaited.iter().all(|one| is_unfinished(one.job) && state.dependents[&one.job].contains(id)),
            "job {id}, which is {:?}, waits for {awaited:?}",
            state.job(*id).map(|job| job.state)
        );
    }
    state.arrays.values().for_each(|array| array.audit(state));
    assert!(state.starting.iter().all(|id| state.running.contains(id)));

    let mut recounted = state.clone();
    recounted.recount();
    assert_eq!((&recounted.user_totals, &recounted.footprints), (&state.user_totals, &state.footprints));
    assert!(NodeIndex::from(state.nodes().clone()) == state.nodes, "the roster's counts have drifted");
}

impl Array {
    /// Panics if more tasks are in line or running than the cap allows, or if one waits for no reason.
    pub(crate) fn audit(&self, state: &State) {
        let tasks = || state.jobs.range(self.task_ids()).map(|(_, task)| task);
        assert_eq!(tasks().filter(|task| !task.state.has_ended()).count(), self.unfinished as usize);
        let active =
            tasks().filter(|task| state.pending.contains(&task.id) || state.running.contains(&task.id)).count();
        let cap = self.cap.map_or(usize::MAX, |cap| cap as usize);
        // A task that is adopted after a restore is running, whatever the cap says.
        assert!(
            (active <= cap || state.epoch > 0) && (active >= cap || self.next_up.is_empty()),
            "array {} is off its cap",
            self.id
        );
        let ready = tasks().filter(|task| state.blocked.contains(&task.id) && !state.is_kept_back(task));
        assert!(ready.map(|task| &task.id).eq(&self.next_up));
    }
}
