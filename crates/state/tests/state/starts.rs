//! Whatever a planner proposes, a GPU has one owner and a protected job is never preempted.

use slotwise_model::{
    AttemptId, Exit, JobId, JobSpec, JobState, Manifest, Observed, Policy, ServiceSpec, Span, Timestamp,
};
use slotwise_state::{
    Block, Command, Decision, Refusal,
    testing::{World, block, job, node, node_spec, parse},
};

const STOPPED: Exit = Exit::Stopped { code: 143 };

fn protected_for(minutes: i64, gpus: u32) -> JobSpec {
    let mut spec = job(1, gpus);
    (spec.contract.min_runtime, spec.contract.resumable) = (Some(Span::from_mins(minutes)), true);
    spec
}

fn start(world: &mut World, job: JobId, blocks: &[Block], evict: &[AttemptId]) -> Result<(), Refusal> {
    world.decide(Decision::Start { job, blocks: blocks.into(), evict: evict.into() })
}

#[test]
fn a_gpu_is_given_out_again_only_when_its_agent_says_that_the_last_owner_is_gone() {
    let mut world = World::new(1, 2);
    let (first, second) = (world.start(job(1, 2), &[block(0, 0, 2)]), world.submit(job(1, 1)));
    assert_eq!(start(&mut world, second, &[block(0, 1, 1)], &[]), Err(Refusal::NoRoom(node(0))));
    world.run(Command::Cancel { jobs: vec![first.job] });
    start(&mut world, second, &[block(0, 1, 1)], &[]).unwrap();
    assert_eq!(world.job(second).state, JobState::Pending);
    world.exit(&node(0), first, STOPPED);
    assert_eq!(world.job(second).state, JobState::Running);
}

#[test]
fn a_gang_is_refused_unless_it_is_whole_even_and_of_one_kind() {
    let mut world = World::new(2, 4);
    world.add_node(slotwise_model::NodeSpec { gpu_type: Some(parse("a100")), ..node_spec(4) });
    let gang = world.submit(job(2, 2));
    let scattered = Block { node: node(1), gpus: [0, 2].into_iter().collect() };
    for second in
        [None, Some(block(0, 2, 2)), Some(block(1, 0, 1)), Some(block(1, 3, 2)), Some(block(2, 0, 2)), Some(scattered)]
    {
        let blocks: Vec<_> = [block(0, 0, 2)].into_iter().chain(second).collect();
        assert_eq!(start(&mut world, gang, &blocks, &[]), Err(Refusal::BadPlacement), "{blocks:?}");
    }
    assert!(world.state.nodes().values().all(|node| node.free().gpus.len() == 4));
}

#[test]
fn an_eviction_needs_a_spent_contract_and_a_start_that_is_valid() {
    let mut world = World::new(1, 2);
    let (victim, bystander) =
        (world.start(protected_for(10, 1), &[block(0, 0, 1)]), world.start(job(1, 1), &[block(0, 1, 1)]));
    let (small, large) = (world.submit(job(1, 1)), world.submit(job(1, 2)));
    world.wait(Span::from_mins(10) - Span::from_millis(1));
    assert_eq!(start(&mut world, small, &[block(0, 0, 1)], &[victim]), Err(Refusal::NotEvictable(victim)));
    world.wait(Span::from_millis(1));
    assert_eq!(start(&mut world, large, &[block(0, 0, 2)], &[victim]), Err(Refusal::NoRoom(node(0))));
    assert_eq!(
        start(&mut world, large, &[block(0, 0, 2)], &[victim, bystander]),
        Err(Refusal::NotEvictable(bystander))
    );
    assert_eq!(world.state.attempt(victim).unwrap().stop, None);

    let mut without_preemption = world.clone();
    without_preemption
        .configure(Manifest { policy: Policy { preemption: Some(false), ..Policy::default() }, ..Manifest::default() });
    assert_eq!(start(&mut without_preemption, small, &[block(0, 0, 1)], &[victim]), Err(Refusal::NotEvictable(victim)));
    assert_eq!(start(&mut world, small, &[block(0, 0, 1)], &[victim]), Ok(()));
}

#[test]
fn the_hold_on_victims_gpus_lapses_if_the_start_is_cancelled_or_times_out() {
    let mut world = World::new(1, 2);
    let victims = [0, 1].map(|gpu| world.start(protected_for(0, 1), &[block(0, gpu, 1)]));
    let (preemptor, other) = (world.submit(job(1, 2)), world.submit(job(1, 1)));
    start(&mut world, preemptor, &[block(0, 0, 2)], &victims).unwrap();
    world.exit(&node(0), victims[0], STOPPED);
    assert_eq!(start(&mut world, other, &[block(0, 0, 1)], &[]), Err(Refusal::NoRoom(node(0))));

    let (mut cancelled, mut timed_out) = (world.clone(), world);
    cancelled.run(Command::Cancel { jobs: vec![preemptor] });
    timed_out.wait(Span::from_mins(3));
    for mut world in [cancelled, timed_out] {
        start(&mut world, other, &[block(0, 0, 1)], &[]).unwrap();
        assert_eq!(world.job(other).state, JobState::Running);
    }
}

#[test]
fn a_service_cannot_swap_past_its_cap_but_restarts_a_dead_replica_for_nothing() {
    let mut world = World::new(1, 4);
    let chat = ServiceSpec { max_swaps: Some(2), ..ServiceSpec::new(parse("chat"), 4) };
    world.configure(Manifest { services: vec![chat], ..Manifest::default() });
    let add = |world: &mut World, gpu| {
        world.decide(Decision::AddReplica {
            service: parse("chat"),
            blocks: vec![block(0, gpu, 1)],
            evict: Vec::new(),
            is_trial: false,
        })
    };
    assert_eq!([0, 1, 2].map(|gpu| add(&mut world, gpu).is_ok()), [true, true, false]);

    world.exit(&node(0), AttemptId { job: JobId(1), number: 1 }, Exit::Finished { code: 1 });
    world.wait(Span::from_secs(1));
    assert_eq!(world.job(JobId(1)).current().map(|attempt| attempt.id.number), Some(2));
    world.wait(Span::from_mins(10) - Span::from_secs(1));
    assert_eq!(add(&mut world, 2), Ok(()));
}

#[test]
fn protection_counts_from_when_the_node_confirms_the_start() {
    let mut world = World::new(1, 1);
    let id = world.submit(protected_for(10, 1));
    start(&mut world, id, &[block(0, 0, 1)], &[]).unwrap();
    for _ in 0..2 {
        world.wait(Span::from_mins(3));
        world.report(&node(0), vec![(AttemptId { job: id, number: 1 }, Observed::Running { ready: false })]);
    }
    assert_eq!(world.job(id).attempts[0].protected_until, Timestamp::EPOCH + Span::from_mins(13));
}
