//! Random commands of every kind, from every kind of author.

use slotwise_model::*;
use slotwise_state::{
    testing::{World, block, job, node, node_spec, parse, user},
    *,
};

pub const NODES: usize = 3;

/// Small numbers that [`command`] reads against the state as it then is, so that most commands mean something.
pub type Dice = [usize; 6];

/// Mostly the scheduler, which may do anything.
pub fn author([_, a, b, ..]: Dice) -> Author {
    if (a + b) % 11 == 0 { user(["ann", "bob"][a % 2]) } else { Author::Scheduler }
}

pub fn command(state: &State, dice @ [kind, a, b, c, d, e]: Dice) -> Command {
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
        let period = here.map_or(0, |node| node.health.period);
        let health = HealthReport {
            check_failure: (d % 40 == 0)
                .then(|| CheckFailure { reason: "the check failed".into(), period: Some(period) }),
            repair: (d % 4 == 1)
                .then(|| RepairOutcome { period, failure: (e % 4 == 0).then(|| "the hook failed".into()) }),
            ..HealthReport::default()
        };
        Command::Report { node: on.clone(), agent, report: Report { unusable, attempts, health, ..Report::default() } }
    };
    if e % 2 == 0
        && let Some(cure) = cure(state, &on, dice)
    {
        return cure;
    }
    match kind % 48 {
        0..=4 => {
            let mut spec = job(1 + a as u32 % 2, b as u32 % 3);
            spec.contract.min_runtime = [None, Some(Span::ZERO), Some(Span::from_mins(5))][c % 3];
            spec.contract.resumable = d % 2 == 0;
            spec.contract.progress_timeout = Some(Span::from_mins(1));
            spec.budget = (e % 4 == 0).then(|| parse("team"));
            spec.contract.retries = a as u32 % 3;
            spec.array = [None, None, Some("0-2"), Some("0-3%2")][c % 4].map(parse);
            let (job, on) = (
                if d % 3 == 0 { any_submission } else { any_job },
                [End::Ok, End::Failed, End::Any, End::Started, End::Each][e % 5],
            );
            spec.after.extend((d % 5 < 2).then_some(Dependency { job, on }));
            (spec.singleton, spec.held) = (a % 7 == 0, b % 13 == 0);
            spec.start_time = (c % 9 == 0).then_some(StartTime::After(Span::from_mins(2)));
            spec.program.runs = [Runs::OnEveryNode, Runs::OnFirstNode][a / 2 % 2];
            Command::Submit(Box::new(Submission { key: Some(e.to_string()), spec, environment: Default::default() }))
        }
        5..=12 => {
            let job = state.pending().iter().nth(b % state.pending().len().max(1)).copied().unwrap_or(any_job);
            let shape = state.jobs().get(&job).map(|job| job.spec.shape.clone()).unwrap_or_default();
            let first_free = |on| state.nodes().get(&node(on)).and_then(|node| node.free().gpus.iter().next());
            let first = |on| first_free(on).filter(|_| c % 3 > 0).unwrap_or(c as u32 / 3 % 3);
            let blocks =
                (a..a + shape.nodes as usize).map(|on| block(on % NODES, first(on % NODES), shape.gpus)).collect();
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
        24 => Command::Join {
            node: on,
            agent: AgentId(b as u128 % 2),
            spec: NodeSpec { protocol: 2, ..node_spec(3 + c as u32 % 2) },
        },
        25 => Command::Delete(
            [Target::Node(on), Target::Service(parse("chat")), Target::Budget(parse("team"))][b % 3].clone(),
        ),
        26 => {
            let (nodes_per_replica, canary) = (Some(1 + u32::from(c % 5 == 0)), c % 3 == 0);
            let chat = ServiceSpec {
                command: vec![(b % 3).to_string()],
                nodes_per_replica,
                canary,
                ..ServiceSpec::new(parse("chat"), 3)
            };
            let policy = Policy {
                keep_jobs: Some(Span::from_mins(c as i64 % 30)),
                fence: Some(d % 3 == 0),
                ..Policy::default()
            };
            let budgets = Vec::from_iter(
                (e % 2 == 0)
                    .then(|| serde_json::from_str(r#"{"name": "team", "share": 1, "max_gpus_per_user": 4}"#).unwrap()),
            );
            Command::Configure(Box::new(Manifest { policy, services: vec![chat], budgets }))
        }
        27 => Command::Decide(vec![Decision::AddReplica {
            service: parse("chat"),
            blocks: Vec::from_iter(
                (0..=usize::from(e % 5 == 0)).map(|rank| block((a + rank) % NODES, c as u32 % 4, 1)),
            ),
            evict,
            is_trial: b % 4 == 0,
        }]),
        28 => Command::Decide(vec![Decision::RemoveReplica { job: any_job }]),
        29 => Command::Inject { node: on, gpu: b as u32 % 4, fault: Fault::Xid([43, 94, 48, 79][c % 4]) },
        30 if !held.is_empty() => Command::Hung { attempt: held[0] },
        31 => Command::Hold { jobs: vec![[any_job, any_submission][c % 2]], note: String::new() },
        32..=34 => Command::Release { jobs: vec![[any_job, any_submission][c % 2]] },
        35..=37 => Command::Tick { leading_since: Timestamp::EPOCH },
        40 if !held.is_empty() => Command::Requeue { attempt: held[0], held: c % 3 == 0 },
        41 if !held.is_empty() && d % 2 == 0 => Command::Checkpoint { attempt: held[0], loaded: c % 3 == 0 },
        42 if d % 2 == 0 => {
            let (service, from) = (parse("chat"), state.now());
            let revision = state.services().get(&service).map_or(0, |it| it.revision) + u32::from(b % 5 == 0);
            match c % 4 {
                0 => Command::Promote { service, revision },
                1 => Command::Undo { service, revision },
                2 => Command::Expect {
                    service,
                    demand: slotwise_model::ExpectedDemand { from, until: from + Span::from_mins(9), gpus: 2.0 },
                },
                _ => Command::RecordDelivery { service, step: from, delivery: Default::default() },
            }
        }
        43 if d % 2 == 0 => {
            let changes = slotwise_model::Changes {
                time_limit: (c % 2 == 0).then(|| Span::from_mins(e as i64)),
                gpus: (c % 3 == 0).then_some(e as u32 % 4),
                nodes: (c % 5 == 0).then_some(1),
                max_nodes: Some(2),
                resumable: (c % 5 == 0).then_some(true),
                budget: (c % 7 == 0).then(|| parse("team")),
                array_cap: (c % 4 == 1).then_some(e as u32 % 3),
                ..Default::default()
            };
            Command::Update { job: [any_job, any_submission][b % 2], changes: Box::new(changes) }
        }
        44 if d % 2 == 0 => {
            Command::Retry { job: [any_job, any_submission][b % 2], only_failed: c % 2 == 0, key: e.to_string() }
        }
        45 if d % 4 == 0 && !held.is_empty() => match c % 3 {
            0 => Command::Idle { attempt: held[0] },
            1 => Command::ClearNotices { numbers: vec![1] },
            _ => Command::Decide(vec![Decision::Grow { attempt: held[0] }]),
        },
        46 => operators_command(state, on, agent, any_job, dice),
        38..=39 => {
            Command::Adopt { found: here.map_or(Vec::new(), |node| orphans(state, node, dice)), node: on, agent }
        }
        _ => rarer_command(state, on, agent, any_job, dice),
    }
}

/// Without these, a history soon has no node that takes work, and starts nothing more.
fn cure(state: &State, name: &NodeName, dice: Dice) -> Option<Command> {
    let join = |agent| Command::Join { node: name.clone(), agent, spec: NodeSpec { protocol: 2, ..node_spec(4) } };
    let Some(known) = state.nodes().get(name) else { return Some(join(AgentId(1))) };
    let (node, agent, held) = (name.clone(), known.agent, Vec::from_iter(state.held_by_restore()));
    Some(match () {
        () if state.is_revoked(name, agent) => join(AgentId(agent.0 + 1)),
        () if state.awaits_adoption(known) => Command::Adopt { node, agent, found: orphans(state, known, dice) },
        () if known.presence != Presence::Up && dice[1].is_multiple_of(2) => {
            Command::Report { node, agent, report: Report::default() }
        }
        () if known.drain.is_some() || known.health.cannot_launch => Command::Undrain { node },
        () if !state.pauses().is_empty() => Command::Resume { cluster: parse("main") },
        () if state.is_access_suspended() => Command::ResumeAccess,
        () if !held.is_empty() => Command::Release { jobs: held },
        () => return None,
    })
}

fn rarer_command(state: &State, node: NodeName, agent: AgentId, job: JobId, [kind, a, b, c, d, e]: Dice) -> Command {
    let (token, user) = (Digest::of([[(b % 2) as u8]]), parse(["ann", "bob"][c % 2]));
    let permission = [Permission::Join(None), Permission::Act(Role::User)][b % 2].clone();
    let grant = NewGrant { token, user, name: parse(["one", "two"][b % 2]), permission, life: Span::from_hours(1) };
    let in_minutes = |minutes: usize| state.now() + Span::from_mins(minutes as i64);
    let (cluster, name) = (parse("main"), parse(["short", "long"][c % 2]));
    match (kind / 48 + e / 7) % 23 {
        0 => Command::Found { id: ControlPlaneId(7), founder: grant },
        1 | 2 => Command::AddToken(grant),
        3 => Command::RevokeTokens { user: grant.user, name: (d % 2 == 0).then_some(grant.name) },
        4 => Command::Enrol { token, node, agent: AgentId(d as u128 % 2), spec: node_spec(4) },
        5 => Command::RevokeNode { node },
        6 => Command::SetLoginNode { node, is_login_node: d % 4 > 0 },
        7 => Command::Login(Login {
            node,
            agent,
            user: grant.user,
            groups: [parse("@lab")].into(),
            token: Digest::of(["login"]),
        }),
        8 => Command::Prioritize { jobs: vec![job], to: parse(&(1 + d % 10).to_string()) },
        9 => Command::Protect { job, up_to: Span::from_mins(d as i64 % 20) },
        10 => match state.nodes().get(&node).map(|node| node.presence) {
            Some(Presence::Silent { since }) => Command::Fenced { node, since },
            _ => Command::Fenced { node, since: state.now() },
        },
        11 => Command::Pause { cluster, reason: "test".into() },
        12 | 13 => Command::Resume { cluster },
        14 | 15 => {
            let (clusters, nodes) = if d % 4 == 0 { ([cluster].into(), [].into()) } else { ([].into(), [node].into()) };
            let (from, until) = (in_minutes(d % 20), in_minutes(d % 20 + a % 10));
            Command::SetWindow { name, window: Window { reason: "test".into(), from, until, clusters, nodes } }
        }
        16 => Command::RemoveWindow { name },
        17 => Command::NoteBackup,
        18 => Command::Restore { backup_at: state.now(), suspends_access: d % 4 == 0 },
        19 => Command::HandOver { to: parse("replica-1") },
        20 => Command::RemoveReplica { name: parse("replica-1"), folders: [d as u64].into() },
        21 => Command::RecordDemand { service: parse("chat"), samples: vec![(in_minutes(0), d as f32 % 5.0)] },
        _ if d % 4 == 0 => Command::Decide(vec![Decision::Unreserve { job }]),
        _ => {
            let reservation =
                Reservation { blocks: vec![block(a % NODES, 0, 1)], at: in_minutes(d % 9), incumbents: Vec::new() };
            Command::Decide(vec![Decision::Reserve { job, reservation }])
        }
    }
}

fn operators_command(state: &State, node: NodeName, agent: AgentId, job: JobId, [_, a, b, c, d, e]: Dice) -> Command {
    let user: UserName = parse(["ann", "bob"][c % 2]);
    match (b + e) % 12 {
        0 => Command::Upgrade { rules: 2 },
        1 => Command::Kill { jobs: vec![job] },
        2 => Command::MoveBudget { from: parse(["team", "crew"][d % 2]), to: parse(["crew", "team"][d % 2]) },
        3 => Command::DisableUser { user, reason: "left".into(), heir: (a % 2 == 0).then(|| parse("cy")) },
        4 | 5 => Command::EnableUser { user },
        6 => Command::SignOn(ProviderLogin {
            user,
            subject: (d % 2).to_string(),
            groups: [parse("@lab")].into(),
            token: Digest::of(["sign-on"]),
        }),
        7 => Command::UpdateGroups { node, agent, users: vec![(user, (d % 2 == 0).then(Default::default))] },
        8 => Command::Note(Access::Read { job, part: "output".into() }),
        9 => Command::Archived { up_to: state.accounting().forgotten() + d as u64 },
        10 => Command::UseSecret { id: d as u64 },
        _ => {
            let plain = Environment::default();
            Command::Seal { environments: vec![(plain.digest(), plain.sealed_as("sealed".into()))] }
        }
    }
}

/// Most of what the backup knew of a node, and perhaps an attempt that began after it: of a known job, or of a new one.
fn orphans(state: &State, node: &Node, [_, a, b, c, d, e]: Dice) -> Vec<OrphanedAttempt> {
    let mut lost = World::new(1, 4);
    lost.start(job(1, 1), &[block(0, 0, 1)]);
    let Order::Run(launch) = lost.state.assignments(&lost.state.nodes()[&self::node(0)]).attempts.remove(0).order
    else {
        panic!("it has just started")
    };
    let orphan = |attempt, launch| OrphanedAttempt { attempt, launch, age: Span::from_secs(e as i64) };
    let known = node.holdings.keys().skip(b % 4 / 3).map(|&attempt| orphan(attempt, (*launch).clone()));
    let later = node.free().gpus.iter().next().map(|gpu| {
        let job = state.jobs().keys().rev().nth(c % 8).copied().unwrap_or(JobId(1000 + c as u64 % 2));
        let ranks = state.jobs().get(&job).map_or(1 + d as u32 % 2, |job| job.spec.shape.nodes);
        let resources = Resources { gpus: GpuSet::block(gpu, 1), ..Resources::default() };
        let launch =
            Launch { resources, ranks, rank: a as u32 % ranks, port: state.revision() as u16, ..(*launch).clone() };
        orphan(AttemptId { job, number: 1 + d as u32 / 2 % 3 }, launch)
    });
    known.chain(later).collect()
}
