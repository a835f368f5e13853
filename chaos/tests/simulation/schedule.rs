//! One schedule: a storm of jobs and faults, and then calm until every job has ended.

use std::collections::BTreeMap;

use fastrand::Rng;
use slotwise_api::Rank;
use slotwise_chaos::{
    history::{Blow, History, Request, Told, ToldAttempt},
    scenario::Kind,
};
use slotwise_local::stand_in::{Failure, StandIn};
use slotwise_model::{Assignments, Fault, JobSpec, Manifest, NodeName, Policy, Report, ServiceSpec, Span, Timestamp};
use slotwise_scheduler::{Inquiry, Planner, Predictions};
use slotwise_state::{
    Author, Command, Job, Outcome, Presence, Submission, Target,
    testing::{AGENT, World, job, node, parse, user},
};

use crate::node::Node;

const NODES: usize = 3;
const GPUS: u32 = 2;
const STEP: Span = Span::from_secs(1);
const STORM_STEPS: u32 = 24;
const CALM_STEPS_MAX: u32 = 200;
const SILENT_AFTER: Span = Span::from_secs(4);
const LEADER: &str = "replica-1";

#[derive(Clone)]
enum Message {
    /// From a client, by the number of its request.
    Submit(usize),
    Report(usize, Report),
    Assign(usize, Assignments, Timestamp),
    /// On its way through the log, from the term that began then.
    Proposal(Timestamp, Command),
}

/// What a failover takes away.
struct Leader {
    since: Timestamp,
    planner: Planner,
    /// The revision that it last planned for, and when it would plan again anyway.
    planned: (u64, Timestamp),
    heard: [Timestamp; NODES],
}

struct Play {
    rng: Rng,
    step: u32,
    world: World,
    leader: Option<Leader>,
    nodes: Vec<Node>,
    /// By the step at which each arrives, and then in a random order.
    in_flight: BTreeMap<(u32, u64), Message>,
    /// Of each request.
    specs: Vec<JobSpec>,
    works: Vec<StandIn<'static>>,
    /// The step at which each blow heals.
    healings: Vec<u32>,
    history: History,
}

pub fn play(seed: u64) -> History {
    let mut play = Play::new(seed);
    while play.step < STORM_STEPS {
        play.act_as_clients();
        play.strike();
        play.advance();
    }
    while !play.is_at_rest() && play.step < STORM_STEPS + CALM_STEPS_MAX {
        if !play.world.state.services().is_empty() {
            play.world.run(Command::Delete(Target::Service(parse("chat"))));
        }
        play.advance();
    }
    let (settled, jobs) = (play.is_at_rest(), play.world.state.jobs());
    let inquiry =
        Inquiry { state: &play.world.state, predicted: &Predictions::default(), plans: &[], now: play.world.now };
    let unfinished = jobs.values().filter(|job| !job.state.has_ended());
    let mut failures = Vec::from_iter(unfinished.map(|job| inquiry.explain(job.id).unwrap().sentences.join(" ")));
    failures.extend((!settled).then(|| "it never came to rest".into()));
    History { settled, failures, told: Some(jobs.iter().map(|(&id, job)| (id, tell(job))).collect()), ..play.history }
}

fn tell(job: &Job) -> Told {
    let attempts = job.attempts.iter().map(|attempt| {
        let ranks = attempt.ranks.iter().map(|rank| Rank {
            node: rank.block.node.clone(),
            gpus: rank.block.gpus.iter().collect(),
            cpus: None,
            memory: None,
            ended_at: None,
            exit_code: rank.exit().and_then(|exit| exit.code()),
        });
        ToldAttempt { reason: attempt.stop_reason(), ranks: ranks.collect() }
    });
    let (name, serves) = (job.spec.name.clone(), job.service().is_some());
    Told { name, state: job.state, exit_code: job.exit_code(), serves, attempts: attempts.collect() }
}

impl Play {
    fn new(seed: u64) -> Self {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new(NODES, GPUS));
        let (lost_after, start_timeout) = (Span::from_secs(rng.i64(1..6)), Span::from_secs(rng.i64(5..10)));
        let policy = Policy { lost_after: Some(lost_after), start_timeout: Some(start_timeout), ..Policy::default() };
        let service =
            ServiceSpec { command: vec!["serve".into()], withdrawal: Span::ZERO, ..ServiceSpec::new(parse("chat"), 1) };
        let services = Vec::from_iter((rng.u8(..4) == 0).then_some(service));
        world.configure(Manifest { policy, services, ..Manifest::default() });
        Self {
            rng,
            step: 0,
            world,
            leader: None,
            nodes: (0..NODES).map(|index| Node::new(node(index))).collect(),
            in_flight: BTreeMap::new(),
            specs: Vec::new(),
            works: Vec::new(),
            healings: Vec::new(),
            history: History { lost_after, start_timeout, ..History::default() },
        }
    }

    /// No two things happen at the same time, so the checker can tell their order.
    fn now(&mut self) -> Timestamp {
        self.world.now = self.world.now + Span::from_millis(1);
        self.world.now
    }

    fn seconds(&mut self, range: std::ops::Range<i64>) -> Span {
        Span::from_secs(self.rng.i64(range))
    }

    fn act_as_clients(&mut self) {
        let requests = self.specs.len();
        match self.rng.u8(..12) {
            _ if requests < 2 => self.request(),
            0..3 => self.request(),
            3 | 4 => {
                let number = self.rng.usize(..requests);
                self.send(Message::Submit(number));
            }
            5 => {
                let (now, request) = (self.now(), &mut self.history.requests[self.rng.usize(..requests)]);
                let jobs: Vec<_> = request.ids.iter().copied().collect();
                request.cancelled_at = request.cancelled_at.or(jobs.first().map(|_| now));
                self.propose(Command::Cancel { jobs });
            }
            _ => {}
        }
    }

    fn request(&mut self) {
        let (nodes, gpus) = self.rng.choice([(1, 1), (1, 2), (1, 2), (2, 1), (2, 2), (NODES as u32, GPUS)]).unwrap();
        let (number, mut spec) = (self.specs.len(), job(nodes, gpus));
        (spec.name, spec.program.command) = (format!("request-{number}"), vec![number.to_string()]);
        spec.priority = self.rng.i64(1..=10).try_into().unwrap();
        spec.contract.min_runtime = self.rng.choice([None, Some(Span::ZERO), Some(Span::from_secs(4))]).unwrap();
        spec.contract.resumable = self.rng.bool();
        let failure = Failure { rank: self.rng.u32(..nodes), after: self.seconds(0..4), code: self.rng.i32(1..100) };
        let failure = Some(failure).filter(|_| self.rng.u8(..4) == 0);
        let duration = if failure.is_some() { Span::FOREVER } else { self.seconds(0..10) };
        let linger = self.seconds(0..3);
        self.works.push(StandIn { duration, failure, linger, ..StandIn::default() });
        let request = Request {
            name: spec.name.clone(),
            nodes,
            resumable: spec.contract.resumable,
            protection: spec.contract.min_runtime.unwrap_or(Span::FOREVER),
            large: nodes as usize == NODES,
            sent_at: self.now(),
            ..Request::default()
        };
        self.history.requests.push(request);
        self.specs.push(spec);
    }

    fn strike(&mut self) {
        let (index, now) = (self.rng.usize(..NODES), self.now());
        let on_node = |kind| Blow::new(kind, vec![node(index).to_string()], now);
        let blow = match self.rng.u8(..28) {
            0 | 1 => {
                self.leader = None;
                Blow::new(Kind::Kill, vec![LEADER.into()], now)
            }
            2 | 3 => {
                self.nodes[index].agent = None;
                on_node(Kind::Kill)
            }
            4 => on_node(Kind::Partition),
            5 => {
                let (gpu, fault) = (self.rng.u32(..GPUS), Fault::Xid(self.rng.choice([13, 48, 79]).unwrap()));
                self.world.run(Command::Inject { node: node(index), gpu, fault });
                Blow { gpu: Some(gpu), ..on_node(Kind::GpuFault) }
            }
            _ => return,
        };
        self.history.blows.push(blow);
        self.healings.push(self.step + self.rng.choice([0, 1, 3, 12]).unwrap());
    }

    fn is_under(&self, kind: Kind, name: &str) -> bool {
        let in_force = |blow: &Blow| blow.healed == Timestamp::NEVER && blow.kind == kind && blow.targets[0] == name;
        self.history.blows.iter().any(in_force)
    }

    fn heal(&mut self) {
        let now = self.now();
        for (blow, _) in self.history.blows.iter_mut().zip(&self.healings).filter(|(_, step)| **step == self.step) {
            blow.healed = now;
            if blow.kind == Kind::GpuFault {
                self.world.run(Command::Undrain { node: parse(&blow.targets[0]) });
            }
        }
        for index in 0..NODES {
            if !self.is_under(Kind::Kill, self.nodes[index].name.as_str()) {
                self.nodes[index].restart_agent(now);
            }
        }
        if self.leader.is_none() && !self.is_under(Kind::Kill, LEADER) {
            self.leader =
                Some(Leader { since: now, planner: Planner::default(), planned: (0, now), heard: [now; NODES] });
        }
    }

    fn advance(&mut self) {
        self.world.now = self.world.now + STEP;
        self.heal();
        for number in 0..self.specs.len() {
            let (state, request) = (&self.world.state, &mut self.history.requests[number]);
            match request.ids.first().map(|id| &state.jobs()[id]) {
                None => self.send(Message::Submit(number)),
                Some(job) => {
                    request.not_begun_at.insert(job.attempts.len() as u32 + 1, self.world.now);
                    request.ended_as = request.ended_as.or(Some(job.state).filter(|state| state.has_ended()));
                }
            }
        }
        for index in 0..NODES {
            let now = self.now();
            self.nodes[index].run(&mut self.history.executions, &mut self.rng, now);
            if let Some(report) = self.nodes[index].tend(&self.works, now) {
                self.send(Message::Report(index, report));
            }
        }
        self.deliver();
        self.lead();
        self.deliver();
        self.step += 1;
    }

    /// What the timekeeper, the planner and the node links do.
    fn lead(&mut self) {
        let (now, state) = (self.now(), self.world.state.clone());
        let Some(leader) = &mut self.leader else { return };
        let is_quiet = |&index: &usize| now.since(leader.heard[index]) > SILENT_AFTER;
        let mut nodes: Vec<NodeName> = (0..NODES).filter(is_quiet).map(node).collect();
        nodes.retain(|name| state.nodes()[name].presence == Presence::Up);
        let mut commands = Vec::from_iter((!nodes.is_empty()).then_some(Command::Silence { nodes }));
        commands.extend(
            (state.next_deadline(leader.since) <= now).then_some(Command::Tick { leading_since: leader.since }),
        );
        if leader.planned.0 != state.revision() || leader.planned.1 <= now {
            let plan = leader.planner.plan(&state, &parse("main"), &Predictions::default(), now);
            // A real planner hears when its proposal is lost, and plans again.
            leader.planned =
                (state.revision(), if plan.decisions.is_empty() { plan.wake_at } else { now + STEP + STEP });
            commands.extend((!plan.decisions.is_empty()).then_some(Command::Decide(plan.decisions)));
        }
        commands.into_iter().for_each(|command| self.propose(command));
        for (index, node) in state.nodes().values().enumerate() {
            if self.nodes[index].revision() < Some(node.revision) {
                self.send(Message::Assign(index, state.assignments(node), now));
            }
        }
    }

    fn propose(&mut self, command: Command) {
        if let Some(leader) = &self.leader {
            self.send(Message::Proposal(leader.since, command));
        }
    }

    /// Every third step is quiet, so that no node falls silent without a fault to account for it.
    fn send(&mut self, message: Message) {
        let is_rough = self.step < STORM_STEPS && !self.step.is_multiple_of(3);
        let delays: &[u32] = match self.rng.u8(..10) {
            0 | 1 if is_rough => &[],
            2 if is_rough => &[1],
            3 if is_rough => &[5],
            4 if is_rough => &[0, 8],
            _ => &[0],
        };
        for delay in delays {
            self.in_flight.insert((self.step + delay, self.rng.u64(..)), message.clone());
        }
    }

    fn deliver(&mut self) {
        while let Some(first) = self.in_flight.first_entry().filter(|first| first.key().0 <= self.step) {
            let (message, now) = (first.remove(), self.now());
            match message {
                Message::Report(index, _) | Message::Assign(index, ..)
                    if self.is_under(Kind::Partition, self.nodes[index].name.as_str()) => {}
                Message::Assign(index, assignments, sent_at) => self.nodes[index].hear(assignments, sent_at),
                _ if self.leader.is_none() => {}
                Message::Submit(number) => self.submit(number),
                Message::Report(index, report) => {
                    self.leader.iter_mut().for_each(|leader| leader.heard[index] = now);
                    let (state, node) = (&self.world.state, self.nodes[index].name.clone());
                    if let Some(report) = state.news(&state.nodes()[&node], &report) {
                        self.propose(Command::Report { node, agent: AGENT, report });
                    }
                }
                Message::Proposal(leader_term, command)
                    if self.leader.as_ref().is_some_and(|leader| leader.since == leader_term) =>
                {
                    drop(self.world.apply(Author::Scheduler, command));
                }
                Message::Proposal(..) => {}
            }
        }
    }

    /// In the storm a third of the answers are lost, and the client sends the same again.
    fn submit(&mut self, number: usize) {
        let spec = self.specs[number].clone();
        let submission = Submission { key: Some(spec.name.clone()), spec, environment: Default::default() };
        let outcome = self.world.apply(user("ann"), Command::Submit(Box::new(submission)));
        let Ok(Outcome::Submitted(id)) = outcome else { panic!("a submission came to {outcome:?}") };
        if self.step >= STORM_STEPS || self.rng.u8(..3) > 0 {
            let request = &mut self.history.requests[number];
            request.answers += 1;
            request.ids.insert(id);
        }
    }

    fn is_at_rest(&self) -> bool {
        let state = &self.world.state;
        self.history.requests.iter().all(|request| request.answers > 0)
            && state.jobs().values().all(|job| job.state.has_ended())
            && state.nodes().values().all(|node| node.holdings.is_empty())
    }
}
