//! Any commands in any order, sensible or not.

use proptest::prelude::*;
use slotwise_model::{
    AgentId, AttemptId, Dependency, End, Exit, Fault, GpuSet, JobId, Manifest, Observed, Policy, Report, ServiceSpec,
    Span, Timestamp,
};
use slotwise_state::{
    Author, Command, Decision, Entry, State, StopCause, Submission, Target,
    testing::{World, block, job, node, node_spec, parse},
};

const NODES: usize = 3;

/// Small numbers that [`command`] reads against the state as it then is, so that most commands mean something.
type Dice = [usize; 6];

fn command(state: &State, [kind, a, b, c, d, e]: Dice) -> Command {
    let on = node(a % NODES);
    let here = state.nodes().get(&on);
    let held: Vec<AttemptId> = here.iter().flat_map(|node| node.holdings.keys().copied()).collect();
    let agent = here.map_or(AgentId(1), |node| node.agent);
    let any_job = state.jobs().keys().rev().nth(b % 6).copied().unwrap_or(JobId(1));
    let any_submission = state.jobs().get(&any_job).map_or(any_job, |job| job.submitted_as());
    let evict = if d % 2 == 0 { held.iter().copied().skip(e % 3).collect() } else { Vec::new() };
    let report = |observed: Observed| {
        let attempts = held.get(b % 3).map(|&attempt| (attempt, observed)).into_iter().collect();
        let unusable = if e % 16 == 0 { GpuSet::block(0, 1) } else { GpuSet::EMPTY };
        Command::Report { node: on.clone(), agent, report: Report { unusable, attempts, ..Report::default() } }
    };
    match kind % 38 {
        0..=4 => {
            let mut spec = job(1 + a as u32 % 2, b as u32 % 3);
            spec.contract.min_runtime = [None, Some(Span::ZERO), Some(Span::from_mins(5))][c % 3];
            spec.contract.resumable = d % 2 == 0;
            spec.contract.progress_timeout = Some(Span::from_mins(1));
            spec.contract.retries = a as u32 % 3;
            spec.array = [None, None, Some("0-2"), Some("0-3%2")][c % 4].map(parse);
            let (job, on) =
                (if d % 3 == 0 { any_submission } else { any_job }, [End::Ok, End::Failed, End::Any][e % 3]);
            spec.after.extend((d % 5 < 2).then_some(Dependency { job, on }));
            Command::Submit(Box::new(Submission { key: Some(e.to_string()), spec, environment: Default::default() }))
        }
        5..=12 => {
            let job = state.pending().iter().nth(b % state.pending().len().max(1)).copied().unwrap_or(any_job);
            let shape = state.jobs().get(&job).map(|job| job.spec.shape.clone()).unwrap_or_default();
            let blocks =
                (0..shape.nodes as usize).map(|rank| block((a + rank) % NODES, c as u32 % 3, shape.gpus)).collect();
            Command::Decide(vec![Decision::Start { job, blocks, evict }])
        }
        13..=14 => report(Observed::Running { ready: c % 2 == 0 }),
        15..=19 => {
            let exits = [
                Exit::SUCCESS,
                Exit::Finished { code: 1 },
                Exit::Stopped { code: 143 },
                Exit::TimedOut { code: 137 },
                Exit::NeverRan,
                Exit::Vanished,
                Exit::LaunchFailed { reason: "no such program".into() },
                Exit::NodeFault { reason: "the prolog failed".into() },
            ];
            let epilog_failure = (e % 15 == 0).then(|| "the epilog failed".into());
            report(Observed::Ended {
                exit: exits[c % exits.len()].clone(),
                ago: Span::from_secs(d as i64),
                epilog_failure,
            })
        }
        20 => Command::Cancel { jobs: vec![[any_job, any_submission][c % 2]] },
        21 => Command::Silence { nodes: vec![on] },
        22 => Command::DeclareLost { node: on },
        23 if b % 3 == 0 => Command::Drain { node: on, reason: "test".into(), within: Span::from_mins(c as i64 % 8) },
        23 => Command::Undrain { node: on },
        24 => Command::Join { node: on, agent: AgentId(b as u128 % 2), spec: node_spec(3 + c as u32 % 2) },
        25 => Command::Delete(if b % 2 == 0 { Target::Node(on) } else { Target::Service(parse("chat")) }),
        26 => {
            let chat = ServiceSpec { command: vec![(b % 2).to_string()], ..ServiceSpec::new(parse("chat"), 3) };
            let policy = Policy { keep_jobs: Some(Span::from_mins(c as i64 % 30)), ..Policy::default() };
            Command::Configure(Box::new(Manifest { policy, services: vec![chat], ..Manifest::default() }))
        }
        27 => Command::Decide(vec![Decision::AddReplica {
            service: parse("chat"),
            block: block(a % NODES, c as u32 % 4, 1),
            evict,
        }]),
        28 => Command::Decide(vec![Decision::RemoveReplica { job: any_job }]),
        29 => Command::Inject { node: on, gpu: b as u32 % 4, fault: Fault::Xid([43, 94, 48, 79][c % 4]) },
        30 if !held.is_empty() => Command::Hung { attempt: held[0] },
        31 => Command::Hold { jobs: vec![[any_job, any_submission][c % 2]], note: String::new() },
        32..=34 => Command::Release { jobs: vec![[any_job, any_submission][c % 2]] },
        _ => Command::Tick { leading_since: Timestamp::EPOCH },
    }
}

fn histories() -> impl Strategy<Value = Vec<(Dice, i64)>> {
    // A proposer's clock may run backwards.
    prop::collection::vec((prop::array::uniform6(0..960usize), -30..120i64), 0..300)
}

proptest! {
    #[test]
    fn no_history_breaks_a_promise(history in histories()) {
        let mut world = World::new(NODES, 4);
        for (dice, seconds) in history {
            let before = world.state.clone();
            let command = command(&before, dice);
            let is_tick = matches!(command, Command::Tick { .. });
            world.now = Timestamp::from_millis(world.now.as_millis() + 1000 * seconds);
            let refused = world.apply(Author::Scheduler, command).is_err();
            let after = &world.state;

            prop_assert!(after.now() >= before.now());
            prop_assert!(!refused || (after.jobs(), after.nodes()) == (before.jobs(), before.nodes()));
            prop_assert!(!is_tick || after.next_deadline(Timestamp::EPOCH) > after.now(), "a tick left something due");
            for job in after.jobs().values() {
                let earlier = before.jobs().get(&job.id);
                prop_assert!(earlier.is_none_or(|earlier| !earlier.state.has_ended() || earlier.state == job.state));
                for attempt in &job.attempts {
                    let stop = attempt.stop.as_ref().filter(|stop| matches!(stop.cause, StopCause::Preempted { .. } | StopCause::Drained { .. }));
                    prop_assert!(stop.is_none_or(|stop| stop.at >= attempt.protected_until));
                    let exits_before = before.attempt(attempt.id).into_iter().flat_map(|attempt| &attempt.ranks);
                    prop_assert!(exits_before.zip(&attempt.ranks).all(|(was, is)| was.exit.is_none() || was.exit == is.exit));
                }
            }
            // Every node can be told what to run.
            prop_assert!(after.nodes().values().all(|node| after.assignments(node).attempts.len() == node.holdings.len()));
        }
    }

    /// The time of each replay is its own, and the last is on a thread whose hash seeds are too.
    #[test]
    fn one_log_gives_one_state(history in histories()) {
        let (start, mut log) = (World::new(NODES, 4).state, Vec::new());
        let mut original = start.clone();
        for (dice, seconds) in history {
            let at = Timestamp::from_millis(original.now().as_millis() + 1000 * seconds);
            log.push(Entry { at, author: Author::Scheduler, command: command(&original, dice) });
            let _ = original.apply(&log[log.len() - 1]);
        }
        let replay = || log.iter().fold(start.clone(), |mut state, entry| {
            let _ = state.apply(entry);
            state
        });
        prop_assert_eq!(&replay(), &original);
        prop_assert_eq!(&std::thread::scope(|scope| scope.spawn(replay).join().unwrap()), &original);
    }
}
