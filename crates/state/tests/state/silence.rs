//! Silence is never an order to stop, with one exception.

use slotwise_model::{AttemptId, Exit, JobState, Manifest, NodeSpec, Observed, Policy, Report, Span, Timestamp};
use slotwise_state::{
    Command, Target,
    testing::{AGENT, World, block, job, node, node_spec, parse},
};

/// A resumable job on each node, of which the first `silent` have just fallen silent.
fn world(nodes: usize, silent: usize) -> (World, Vec<AttemptId>) {
    let (mut world, mut spec) = (World::new(nodes, 1), job(1, 1));
    spec.contract.resumable = true;
    let attempts = (0..nodes).map(|on| world.start(spec.clone(), &[block(on, 0, 1)])).collect();
    world.run(Command::Silence { nodes: (0..silent).map(node).collect() });
    (world, attempts)
}

fn requeued(world: &World, attempts: &[AttemptId]) -> usize {
    attempts.iter().filter(|attempt| world.job(attempt.job).state == JobState::Pending).count()
}

#[test]
fn a_new_leader_restarts_a_silent_nodes_timer() {
    let (mut world, attempts) = world(2, 1);
    let leading_since = world.now + Span::from_mins(9);
    assert_eq!(world.state.next_deadline(leading_since), Timestamp::EPOCH + Span::from_mins(19));
    for (minute, expected) in [(18, 0), (19, 1)] {
        world.now = Timestamp::EPOCH + Span::from_mins(minute);
        world.run(Command::Tick { leading_since });
        assert_eq!(requeued(&world, &attempts), expected);
    }
}

#[test]
fn lost_after_can_be_never() {
    let (mut world, attempts) = world(2, 1);
    world.configure(Manifest {
        policy: Policy { lost_after: Some(Span::FOREVER), ..Policy::default() },
        ..Manifest::default()
    });
    world.wait(Span::from_days(1000));
    assert_eq!(requeued(&world, &attempts), 0);
}

#[test]
fn none_is_lost_while_more_than_two_nodes_and_a_third_are_silent() {
    for (nodes, silent, lost) in [(2, 2, 2), (9, 3, 3), (8, 3, 0), (8, 8, 0)] {
        let (mut world, attempts) = world(nodes, silent);
        world.wait(Span::from_hours(1));
        assert_eq!(requeued(&world, &attempts), lost, "{silent} of {nodes}");
    }
}

#[test]
fn the_last_nodes_back_from_a_long_partition_get_their_full_time() {
    let (mut world, attempts) = world(4, 4);
    world.wait(Span::from_hours(1));
    (0..2).for_each(|back| world.report(&node(back), Vec::new()));
    world.wait(Span::from_mins(9));
    assert_eq!(requeued(&world, &attempts), 0);
    world.wait(Span::from_mins(1));
    assert_eq!(requeued(&world, &attempts), 2);
}

#[test]
fn an_outage_that_spreads_counts_the_nodes_that_are_lost_already() {
    let (mut world, attempts) = world(6, 2);
    world.wait(Span::from_mins(10));
    world.run(Command::Silence { nodes: vec![node(2)] });
    world.wait(Span::from_hours(1));
    assert_eq!(requeued(&world, &attempts), 2);
}

#[test]
fn a_requeued_job_that_turns_out_to_have_finished_does_not_run_again() {
    let (mut world, attempts) = world(1, 1);
    world.wait(Span::from_mins(10));
    world.exit(&node(0), attempts[0], Exit::SUCCESS);
    assert_eq!(world.job(attempts[0].job).state, JobState::Succeeded);
}

#[test]
fn a_deleted_node_that_returns_with_a_job_offers_no_gpu_until_that_has_gone() {
    let (mut world, attempts) = world(1, 1);
    world.wait(Span::from_mins(10));
    world.run(Command::Delete(Target::Node(node(0))));
    world.run(Command::Join { node: node(0), agent: AGENT, spec: node_spec(1) });
    let unusable = |observed| {
        let report = Report { attempts: vec![(attempts[0], observed)], ..Report::default() };
        world.state.news(&world.state.nodes()[&node(0)], &report).unwrap().unusable.len()
    };
    assert_eq!(unusable(Observed::Running { ready: false }), 1);
    assert_eq!(unusable(Observed::Ended { exit: Exit::Vanished, ago: Span::ZERO, epilog_failure: None }), 0);
}

#[test]
fn a_node_that_returns_with_fewer_gpus_is_drained_and_its_exits_still_count() {
    let mut world = World::new(1, 4);
    let attempt = world.start(job(1, 1), &[block(0, 3, 1)]);
    world.run(Command::Join { node: node(0), agent: AGENT, spec: node_spec(3) });
    world.exit(&node(0), attempt, Exit::SUCCESS);
    assert!(world.job(attempt.job).state == JobState::Succeeded && !world.state.nodes()[&node(0)].takes_work());
}

fn gang_with_a_failed_rank() -> (World, AttemptId) {
    let (mut world, mut spec) = (World::current(3, 1), job(2, 1));
    spec.contract.resumable = true;
    let gang = world.start(spec, &[block(0, 0, 1), block(1, 0, 1)]);
    world.exit(&node(1), gang, Exit::Finished { code: 1 });
    world.run(Command::Silence { nodes: vec![node(0)] });
    (world, gang)
}

#[test]
fn a_rank_that_died_of_another_nodes_death_does_not_fail_its_gang() {
    for (exit, expected) in [(Exit::Vanished, JobState::Pending), (Exit::Stopped { code: 143 }, JobState::Failed)] {
        let (mut world, gang) = gang_with_a_failed_rank();
        world.exit(&node(0), gang, exit);
        assert_eq!(world.job(gang.job).state, expected);
    }
    let (mut world, gang) = gang_with_a_failed_rank();
    let since = world.now;
    world.wait(Span::from_days(1));
    assert_eq!(world.job(gang.job).state, JobState::Running, "time alone is no proof that it has stopped");
    world.run(Command::Fenced { node: node(0), since });
    assert_eq!(world.job(gang.job).state, JobState::Pending);
}

#[test]
fn witnesses_are_of_a_nodes_own_cluster_and_each_in_another_rack() {
    let mut world = World::default();
    for index in 0..64 {
        let (cluster, rack) = (parse(&format!("c{}", index % 2)), Some(parse(&format!("r{}", index / 8))));
        world.add_node(NodeSpec { cluster, rack, port: 7402, ..node_spec(1) });
    }
    for own in world.state.nodes().values() {
        let witnesses = world.state.lease_for(own, Span::ZERO).witnesses;
        let specs = || witnesses.iter().map(|witness| &world.state.nodes()[&witness.node].spec).chain([&own.spec]);
        assert_eq!(std::collections::BTreeSet::from_iter(specs().map(|spec| &spec.rack)).len(), 6);
        assert!(specs().all(|spec| spec.cluster == own.spec.cluster));
    }
}

#[test]
fn a_node_whose_agent_is_upgraded_is_not_silent_until_its_first_report() {
    let mut world = World::new(1, 1);
    let spec = NodeSpec { protocol: 2, port: 7402, ..node_spec(1) };
    world.run(Command::Join { node: node(0), agent: AGENT, spec });
    assert_eq!(world.state.nodes()[&node(0)].presence, slotwise_state::Presence::Up);
}
