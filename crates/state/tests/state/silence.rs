//! Silence is never an order to stop, with one exception.

use slotwise_model::{AttemptId, JobState, Manifest, Policy, Span, Timestamp};
use slotwise_state::{
    Command,
    testing::{World, block, job, node},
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
