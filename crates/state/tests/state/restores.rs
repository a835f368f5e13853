//! A backup is a state of the past. Its nodes have gone on under a control plane that is now lost.

use slotwise_model::{AttemptId, Exit, JobId, JobSpec, JobState, Observed, Order, OrphanedAttempt, Span};
use slotwise_state::{
    Command, Decision,
    testing::{AGENT, World, block, job, node},
};

/// The backup, restored an hour after the last thing that `lost` did.
fn restore(mut backup: World, lost: &World) -> World {
    let backup_at = backup.now;
    backup.now = lost.now + Span::from_hours(1);
    backup.run(Command::Restore { backup_at, suspends_access: false });
    backup
}

/// Starts a job, and returns what each of its nodes then has of it.
fn launch(world: &mut World, job: JobId, nodes: &[usize]) -> Vec<OrphanedAttempt> {
    let gpus = world.job(job).spec.shape.gpus;
    world
        .decide(Decision::Start { job, blocks: nodes.iter().map(|&on| block(on, 0, gpus)).collect(), evict: vec![] })
        .unwrap();
    let found = nodes.iter().map(|&on| {
        let assigned = world.state.assignments(&world.state.nodes()[&node(on)]).attempts.pop().unwrap();
        let Order::Run(launch) = assigned.order else { panic!("it is not to run") };
        OrphanedAttempt { attempt: assigned.attempt, launch: (*launch).clone(), age: Span::from_hours(1) }
    });
    found.collect()
}

fn adopt(world: &mut World, on: usize, found: &[OrphanedAttempt]) {
    world.run(Command::Adopt { node: node(on), agent: AGENT, found: found.to_vec() });
    world.report(&node(on), found.iter().map(|one| (one.attempt, Observed::Running { ready: true })).collect());
}

fn is_to_run(world: &World, on: usize, id: AttemptId) -> bool {
    let assigned = world.state.assignments(&world.state.nodes()[&node(on)]).attempts;
    assigned.iter().any(|one| one.attempt == id && one.confirmed && matches!(one.order, Order::Run(_)))
}

#[test]
fn an_unknown_gang_is_put_together_in_any_order_and_ends_only_with_its_last_rank() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let (backup, mut lost) = (World::new(3, 2), World::new(3, 2));
        let id = lost.submit(job(3, 2));
        let (found, mut world) = (launch(&mut lost, id, &[0, 1, 2]), restore(backup, &lost));
        for on in order {
            adopt(&mut world, on, &found[on..=on]);
            assert!(is_to_run(&world, on, found[0].attempt) && world.job(id).state == JobState::Running);
            world.exit(&node(on), found[0].attempt, Exit::SUCCESS);
        }
        let blocks =
            |world: &World| Vec::from_iter(world.job(id).attempts[0].ranks.iter().map(|rank| rank.block.clone()));
        assert_eq!((world.job(id).exit_code(), blocks(&world)), (Some(0), blocks(&lost)));
        assert!(world.state.ledger().accounts().values().all(|meter| meter.level() == 0));
    }
}

#[test]
fn a_gang_whose_first_rank_had_finished_goes_on_and_succeeds() {
    for knows_it in [false, true] {
        let mut lost = World::new(2, 1);
        let (before, id) = (lost.clone(), lost.submit(job(2, 1)));
        let found = launch(&mut lost, id, &[0, 1]);
        let mut world = restore(if knows_it { lost.clone() } else { before }, &lost);
        adopt(&mut world, 0, &[]);
        adopt(&mut world, 1, &found[1..]);
        assert!(is_to_run(&world, 1, found[1].attempt));
        world.exit(&node(1), found[1].attempt, Exit::SUCCESS);
        assert_eq!(world.job(id).state, JobState::Succeeded);
    }
}

#[test]
fn a_later_attempt_takes_the_place_of_the_one_in_the_backup_whichever_node_is_heard_first() {
    for order in [[0, 1], [1, 0]] {
        let (mut lost, mut spec) = (World::new(2, 1), job(1, 1));
        spec.contract.resumable = true;
        let id = lost.submit(spec);
        let (first, backup) = (launch(&mut lost, id, &[0]), lost.clone());
        lost.exit(&node(0), first[0].attempt, Exit::Vanished);
        let second = launch(&mut lost, id, &[0]);
        lost.exit(&node(0), second[0].attempt, Exit::Vanished);
        let (third, mut world) = (launch(&mut lost, id, &[1]), restore(backup, &lost));
        order.into_iter().for_each(|on| adopt(&mut world, on, if on == 1 { &third } else { &[] }));
        assert!(is_to_run(&world, 1, AttemptId { job: id, number: 3 }) && world.job(id).hold.is_none());
        assert!(world.state.nodes()[&node(0)].holdings.is_empty());
    }
}

#[test]
fn a_job_that_no_node_has_is_held_and_is_not_launched_again() {
    let mut backup = World::new(1, 1);
    let (sent, waiting) = (backup.submit(job(1, 1)), backup.submit(job(1, 1)));
    launch(&mut backup, sent, &[0]);
    let mut world = restore(backup.clone(), &backup);
    adopt(&mut world, 0, &[]);
    assert_eq!(Vec::from_iter(world.state.held_by_restore()), [sent, waiting]);
    assert!(world.decide(Decision::Start { job: waiting, blocks: vec![block(0, 0, 1)], evict: vec![] }).is_err());
}

#[test]
fn what_a_node_hands_in_is_believed_once_and_never_runs_anywhere_else() {
    let (backup, mut lost) = (World::new(2, 2), World::new(2, 2));
    let [one, other] = [0, 1].map(|on| {
        let id = lost.submit(job(1, 1));
        launch(&mut lost, id, &[on])
    });
    let mut world = restore(backup, &lost);
    let new = world.submit(job(1, 1));
    let claimed = OrphanedAttempt { attempt: AttemptId { job: new, number: 1 }, ..one[0].clone() };
    adopt(&mut world, 0, &[one[0].clone(), claimed]);
    adopt(&mut world, 0, &other);
    assert!(world.job(new).attempts.is_empty() && world.state.job(other[0].attempt.job).is_err());
    world.exit(&node(0), one[0].attempt, Exit::NeverRan);
    assert_eq!(world.job(one[0].attempt.job).state, JobState::Failed);
}

#[test]
fn a_drain_that_was_ended_after_the_backup_stops_nothing() {
    let mut lost = World::new(1, 1);
    lost.run(Command::Drain { node: node(0), reason: "fan".into(), within: Span::ZERO });
    let backup = lost.clone();
    lost.run(Command::Undrain { node: node(0) });
    let id = lost.submit(job(1, 1));
    let (found, mut world) = (launch(&mut lost, id, &[0]), restore(backup, &lost));
    adopt(&mut world, 0, &found);
    world.wait(Span::from_secs(1));
    assert!(is_to_run(&world, 0, found[0].attempt));
}

#[test]
fn an_adopted_job_no_longer_depends_on_what_it_waited_for_in_the_backup() {
    let mut lost = World::new(1, 1);
    let first = lost.start(job(1, 1), &[block(0, 0, 1)]);
    let second = lost.submit(JobSpec { after: vec![first.job.to_string().parse().unwrap()], ..job(1, 1) });
    let backup = lost.clone();
    lost.exit(&node(0), first, Exit::SUCCESS);
    let (found, mut world) = (launch(&mut lost, second, &[0]), restore(backup, &lost));
    adopt(&mut world, 0, &found);
    world.run(Command::Cancel { jobs: vec![first.job] });
    assert!(is_to_run(&world, 0, found[0].attempt));
}

#[test]
fn an_adopted_gang_waits_for_a_rank_whose_node_is_silent_for_long() {
    let (backup, mut lost) = (World::new(2, 1), World::new(2, 1));
    let id = lost.submit(job(2, 1));
    let (found, mut world) = (launch(&mut lost, id, &[0, 1]), restore(backup, &lost));
    adopt(&mut world, 0, &found[..1]);
    world.exit(&node(0), found[0].attempt, Exit::SUCCESS);
    world.wait(Span::from_hours(1));
    adopt(&mut world, 1, &found[1..]);
    assert!(is_to_run(&world, 1, found[1].attempt));
}
