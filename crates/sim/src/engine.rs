//! Plays the users and the agents around a state machine and its planners, from one event to the next.

mod outages;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    sync::Arc,
};

use imbl::OrdMap;
use slotwise_model::{
    AgentId, AttemptId, ClusterName, Contract, Exit, JobId, JobSpec, NodeName, NodeRange, Observed, Program, Report,
    Role, Shape, Span, Timestamp, TokenName,
};
use slotwise_scheduler::{Inquiry, Planner, Predictions, Strategy};
use slotwise_state::{self as state, Author, Command, Credential, Decision, Entry, Refusal, State, Submission};

use crate::{Ending, Estimates, Figures, Run, Schedule, Workload, estimates::Learner, signal::Signal};

const AGENT: AgentId = AgentId(1);
/// Simulated agents miss no deadline, so all that a tick does is forget ended jobs.
const COMMANDS_PER_TICK: u64 = 4096;
/// A prediction walks the whole queue, so only one job in this long is asked about.
const PREDICT_EVERY: Span = Span::from_hours(2);

#[derive(Debug, Clone)]
pub struct Outcome {
    pub policy: Strategy,
    pub schedule: Schedule,
    pub figures: Figures,
}

/// A part of the workload that a live control plane would refuse too.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refused {
    #[error(transparent)]
    Settings(Refusal),
    #[error("job {id:?} is refused: {refusal}")]
    Job { id: String, refusal: Refusal },
}

/// Runs `workload` to its end, telling `progress` the time as it goes.
pub fn simulate(
    workload: &Workload,
    policy: Strategy,
    mut progress: impl FnMut(Timestamp),
) -> Result<Outcome, Refused> {
    let mut engine = Engine::new(workload, policy)?;
    let mut arrivals: Vec<usize> = (0..workload.jobs.len()).collect();
    arrivals.sort_by_key(|&index| workload.jobs[index].submit);
    let mut arrivals = arrivals.into_iter().peekable();
    let mut signals: Vec<_> = workload
        .services()
        .map(|(spec, rows)| (&spec.name, Signal::new(spec, rows, policy == Strategy::Tuned)))
        .collect();

    while engine.now < workload.end {
        let now = engine.now;
        progress(now);
        engine.report_due_events();
        engine.fail_and_repair_nodes();
        let mut newest = None;
        while let Some(index) = arrivals.next_if(|&index| workload.jobs[index].submit <= now) {
            newest = Some((engine.submit(index)?, index));
        }
        for (name, signal) in signals.iter_mut().filter(|(_, signal)| signal.next_sample() <= now) {
            engine.predicted.demand.insert((*name).clone(), signal.advance(now));
        }
        let wake_at = engine.plan();
        if let Some((job, index)) = newest {
            engine.sample_prediction(job, index);
        }

        let samples = signals.iter().map(|(_, signal)| signal.next_sample());
        let arrival = arrivals.peek().map(|&index| workload.jobs[index].submit);
        let event = engine.events.peek().map(|Reverse((at, ..))| *at);
        let outage = engine.outages.first().map(|&(at, _)| at);
        engine.now = samples.chain(arrival).chain(event).chain(outage).fold(wake_at, Timestamp::min);
    }
    let schedule = engine.schedule;
    Ok(Outcome { policy, figures: Figures::of(workload, &schedule), schedule })
}

/// A state with the workload's nodes up and its settings applied.
pub(crate) fn found(workload: &Workload) -> Result<State, Refusal> {
    let mut state = State::default();
    let mut run = |command| state.apply(&Entry { at: Timestamp::EPOCH, author: Author::Scheduler, command });
    for (index, spec) in workload.nodes.iter().enumerate() {
        run(Command::Join { node: node_name(index), agent: AGENT, spec: spec.clone() })?;
        run(Command::Report { node: node_name(index), agent: AGENT, report: Report::default() })?;
    }
    let mut manifest = workload.manifest.clone();
    manifest.policy.keep_jobs = Some(Span::ZERO);
    run(Command::Configure(Box::new(manifest)))?;
    Ok(state)
}

/// Names sort as their indexes do.
fn node_name(index: usize) -> NodeName {
    format!("{index:06}").parse().expect("digits make a name")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// Of a replica.
    Ready,
    /// Counts only if its run is still to end at that moment.
    Exit,
}

/// Where a job of the state's is in the schedule.
#[derive(Debug, Clone, Copy)]
enum Owner {
    Job(usize),
    Replica { service: usize, run: usize },
}

struct Engine<'a> {
    workload: &'a Workload,
    now: Timestamp,
    state: State,
    planners: Vec<(ClusterName, Planner)>,
    predicted: Predictions,
    learner: Learner,
    predict_at: Timestamp,
    events: BinaryHeap<Reverse<(Timestamp, AttemptId, Event)>>,
    /// When each node next fails, or is repaired.
    outages: BTreeSet<(Timestamp, usize)>,
    owners: BTreeMap<JobId, Owner>,
    /// Jobs and replicas whose start has been decided, and has not happened yet.
    claimed: Vec<JobId>,
    schedule: Schedule,
}

impl<'a> Engine<'a> {
    fn new(workload: &'a Workload, policy: Strategy) -> Result<Self, Refused> {
        let state = found(workload).map_err(Refused::Settings)?;
        Ok(Self {
            workload,
            now: Timestamp::EPOCH,
            planners: state.clusters().into_iter().map(|cluster| (cluster.clone(), Planner::new(policy))).collect(),
            state,
            predicted: Predictions::default(),
            learner: Learner::default(),
            predict_at: if policy == Strategy::Horizon { workload.measure_from } else { Timestamp::NEVER },
            events: BinaryHeap::new(),
            outages: (0..workload.nodes.len())
                .filter_map(|node| Some((workload.failures?.next(node, Timestamp::EPOCH), node)))
                .collect(),
            owners: BTreeMap::new(),
            claimed: Vec::new(),
            schedule: Schedule {
                jobs: vec![Vec::new(); workload.jobs.len()],
                services: vec![Vec::new(); workload.manifest.services.len()],
                predictions: Vec::new(),
            },
        })
    }

    fn apply(&mut self, author: Author, command: Command) -> Result<state::Outcome, Refusal> {
        if self.state.revision().is_multiple_of(COMMANDS_PER_TICK) {
            let command = Command::Tick { leading_since: Timestamp::EPOCH };
            self.state.apply(&Entry { at: self.now, author: Author::Scheduler, command })?;
        }
        self.state.apply(&Entry { at: self.now, author, command })
    }

    fn submit(&mut self, index: usize) -> Result<JobId, Refused> {
        let (workload, job) = (self.workload, &self.workload.jobs[index]);
        let resumable = job.min_runtime.is_some();
        // The workload's limit counts progress, and a contract's counts an attempt's restart too.
        let restart = if resumable && self.state.policy().preemption() { workload.restart_cost } else { Span::ZERO };
        let flexible = NodeRange::of(job.shape.nodes.div_ceil(2), Some(job.shape.nodes))
            .filter(|_| workload.flexible_gangs && resumable);
        let time_limit = if flexible.is_some() { job.time_limit + job.time_limit } else { job.time_limit };
        let spec = JobSpec {
            flexible,
            name: job.name.clone().unwrap_or_default(),
            program: Program { command: vec!["true".into()], folder: "/".into(), ..Program::default() },
            shape: Shape { nodes: flexible.map_or(job.shape.nodes, |range| range.least), ..job.shape.clone() },
            clusters: job.clusters.clone(),
            priority: job.priority,
            contract: Contract {
                time_limit: time_limit + restart,
                min_runtime: job.min_runtime,
                resumable,
                grace: workload.grace,
                ..Contract::default()
            },
            budget: job.budget.clone(),
            ..JobSpec::default()
        };
        // Where a trace names no users, each team counts as one, and has habits of its own.
        let team = || job.budget.as_ref()?.to_string().replace('/', ".").parse().ok();
        let author = job.user.clone().or_else(team).map_or(Author::Scheduler, |user| {
            Author::User(Credential { user, role: Role::Admin, token: TokenName::login(), digest: None })
        });
        let submission = Submission { key: None, spec, environment: Arc::default() };
        match self.apply(author, Command::Submit(Box::new(submission))) {
            Ok(state::Outcome::Submitted(id)) => {
                self.owners.insert(id, Owner::Job(index));
                Ok(id)
            }
            Ok(other) => unreachable!("a submission came to {other:?}"),
            Err(refusal) => Err(Refused::Job { id: job.id.clone(), refusal }),
        }
    }

    /// What a job's next attempt needs to finish, after `earlier` others.
    fn time_needed(&self, index: usize, earlier: usize) -> Span {
        let job = &self.workload.jobs[index];
        let left = job.duration - self.schedule.work_done(self.workload, index, earlier);
        let nodes =
            self.schedule.jobs[index].get(earlier).map_or(job.shape.nodes.into(), |run| run.blocks.len() as i64);
        let restart = if earlier > 0 { self.workload.restart_cost } else { Span::ZERO };
        restart + Span::from_millis(left.as_millis() * i64::from(job.shape.nodes) / nodes)
    }

    fn true_run_times(&self) -> OrdMap<JobId, Span> {
        let run_time = |&id: &JobId| {
            let &Owner::Job(index) = self.owners.get(&id)? else { return None };
            let earlier = self.schedule.jobs[index].len() - usize::from(self.state.running().contains(&id));
            Some((id, self.time_needed(index, earlier)))
        };
        self.state.pending().iter().chain(self.state.running()).filter_map(run_time).collect()
    }

    /// The planners are at rest, so asking them again decides nothing.
    fn sample_prediction(&mut self, id: JobId, index: usize) {
        let waits = self.state.pending().contains(&id) && !self.state.claims().contains_key(&id);
        if !waits || self.now < self.predict_at || !self.workload.funds(&self.workload.jobs[index]) {
            return;
        }
        let (state, predicted, now) = (&self.state, &self.predicted, self.now);
        let plans = Vec::from_iter(
            self.planners.iter_mut().map(|(cluster, planner)| planner.plan(state, cluster, predicted, now).waiting),
        );
        self.schedule.predictions.push((index, Inquiry { state, predicted, plans: &plans, now }.start(id)));
        self.predict_at = self.now + PREDICT_EVERY;
    }

    /// Lets the planners take turns until none has anything to add. Returns when the first wants to be woken.
    fn plan(&mut self) -> Timestamp {
        let mut wakes = vec![Timestamp::NEVER; self.planners.len()];
        let mut at_rest = 0;
        for turn in (0..self.planners.len()).cycle() {
            self.predicted.run_times = match self.workload.estimates {
                Estimates::None => OrdMap::new(),
                Estimates::Learned => self.learner.run_times(&self.state, self.now),
                Estimates::Perfect => self.true_run_times(),
            };
            let (cluster, planner) = &mut self.planners[turn];
            let plan = planner.plan(&self.state, cluster, &self.predicted, self.now);
            wakes[turn] = plan.wake_at;
            // The reasons keep a copy of the state, which would make every change to it copy more.
            drop(plan.waiting);
            at_rest = if plan.decisions.is_empty() { at_rest + 1 } else { 0 };
            self.commit(plan.decisions);
            if at_rest == wakes.len() {
                break;
            }
        }
        wakes.into_iter().min().unwrap_or(Timestamp::NEVER)
    }

    fn commit(&mut self, decisions: Vec<Decision>) {
        if decisions.is_empty() {
            return;
        }
        let newest = self.state.jobs().get_max().map_or(0, |(id, _)| id.0);
        let outcome = self.apply(Author::Scheduler, Command::Decide(decisions.clone()));
        assert_eq!(
            outcome,
            Ok(state::Outcome::Decided(Vec::new())),
            "a plan from the present state is valid: {decisions:?}"
        );

        self.claimed.extend(self.state.jobs().range(JobId(newest + 1)..).map(|(&id, _)| id));
        for decision in decisions {
            if let Decision::Start { job, .. } = decision {
                self.claimed.push(job);
            }
            match decision {
                Decision::Start { evict, .. } | Decision::AddReplica { evict, .. } => {
                    evict
                        .into_iter()
                        .for_each(|victim| self.end_at(victim, self.now + self.workload.grace, Ending::Preempted));
                }
                Decision::RemoveReplica { job } if self.owners.contains_key(&job) => {
                    self.end_at(AttemptId { job, number: 1 }, self.now, Ending::Scaled);
                }
                Decision::RemoveReplica { job } => self.claimed.retain(|&other| other != job),
                Decision::Grow { attempt } => self.end_at(attempt, self.now + self.workload.grace, Ending::Preempted),
                Decision::Reserve { .. } | Decision::Unreserve { .. } => {}
            }
        }
        self.begin_attempts();
        self.report_due_events();
    }

    /// Records the attempts that the state has begun, and sets their ends.
    fn begin_attempts(&mut self) {
        for id in std::mem::take(&mut self.claimed) {
            let Some(job) = self.state.jobs().get(&id).cloned() else { continue };
            let Some(attempt) = job.current() else {
                self.claimed.extend(self.state.claims().contains_key(&id).then_some(id));
                continue;
            };
            let blocks = attempt
                .ranks
                .iter()
                .map(|rank| (rank.block.node.as_str().parse().expect("named by its index"), rank.block.gpus));
            let run =
                Run { blocks: blocks.collect(), start: self.now, end: self.workload.end, ended_by: Ending::Running };
            if let Some(name) = job.service() {
                let services = &self.workload.manifest.services;
                let service = services.iter().position(|spec| spec.name == *name).expect("the workload made it");
                self.owners.insert(id, Owner::Replica { service, run: self.schedule.services[service].len() });
                self.schedule.services[service].push(run);
                if attempt.ranks.len() > 1 {
                    self.report(attempt.id, Observed::Running { ready: false });
                }
                self.events.push(Reverse((self.now + services[service].warmup, attempt.id, Event::Ready)));
            } else if let Owner::Job(index) = self.owners[&id] {
                self.schedule.jobs[index].push(run);
                let end = self.now + self.time_needed(index, self.schedule.jobs[index].len() - 1);
                if attempt.ranks.len() > 1 {
                    self.report(attempt.id, Observed::Running { ready: false });
                }
                if end <= self.workload.end {
                    self.end_at(attempt.id, end, Ending::Finished);
                }
            }
        }
    }

    fn run_mut(&mut self, attempt: AttemptId) -> Option<&mut Run> {
        match *self.owners.get(&attempt.job)? {
            Owner::Job(index) => self.schedule.jobs[index].get_mut(attempt.number as usize - 1),
            Owner::Replica { service, run } => self.schedule.services[service].get_mut(run),
        }
    }

    fn end_at(&mut self, attempt: AttemptId, end: Timestamp, ended_by: Ending) {
        let run = self.run_mut(attempt).expect("it has begun");
        (run.end, run.ended_by) = (end, ended_by);
        self.events.push(Reverse((end, attempt, Event::Exit)));
    }

    fn report_due_events(&mut self) {
        while let Some(&Reverse((at, attempt, event))) = self.events.peek().filter(|Reverse((at, ..))| *at <= self.now)
        {
            self.events.pop();
            if event == Event::Ready {
                self.report(attempt, Observed::Running { ready: true });
            } else if let Some(run) = self.run_mut(attempt).filter(|run| run.end == at) {
                let exit = if run.ended_by == Ending::Finished { Exit::SUCCESS } else { Exit::Stopped { code: 143 } };
                self.report(attempt, Observed::Ended { exit, ago: Span::ZERO, epilog_failure: None });
                self.begin_attempts();
            }
        }
    }

    /// Has every node of an attempt say the same of it.
    fn report(&mut self, id: AttemptId, observed: Observed) {
        let ranks = self.state.attempt(id).into_iter().flat_map(|attempt| &attempt.ranks);
        for node in ranks.map(|rank| rank.block.node.clone()).collect::<Vec<_>>() {
            let report = Report { attempts: vec![(id, observed.clone())], ..Report::default() };
            self.apply(Author::Scheduler, Command::Report { node, agent: AGENT, report }).expect("the node has joined");
        }
    }
}
