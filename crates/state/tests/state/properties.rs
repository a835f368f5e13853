//! Any commands in any order, sensible or not.

use std::collections::BTreeSet;

use proptest::prelude::*;
use slotwise_model::{Span, Timestamp};
use slotwise_state::{Author, Command, Entry, StopCause, testing::World};

use crate::histories::{Dice, NODES, author, command};

fn histories() -> impl Strategy<Value = Vec<(Dice, i64)>> {
    // A proposer's clock may run backwards.
    prop::collection::vec((prop::array::uniform6(0..960usize), -30..120i64), 0..300)
}

/// The layout lists every command, so a new one fails this until the histories draw it.
#[test]
fn the_histories_draw_every_command_in_a_form_that_is_accepted() {
    let layout = std::fs::read_to_string(format!("../codec/layouts/{}.txt", slotwise_codec::VERSION)).unwrap();
    let commands = layout.lines().find_map(|line| line.strip_prefix("Command ")).unwrap();
    let commands: serde_json::Value = serde_json::from_str(commands).unwrap();
    let names = commands["ENUM"].as_object().unwrap().values().flat_map(|variant| variant.as_object().unwrap().keys());
    let (mut missing, mut random) = (BTreeSet::from_iter(names.map(String::as_str)), fastrand::Rng::with_seed(1));
    for _ in 0..60 {
        let mut world = World::new(NODES, 4);
        for _ in 0..300 {
            let command = command(&world.state, [(); 6].map(|()| random.usize(..960)));
            let name = format!("{command:?}").split([' ', '(']).next().unwrap().to_owned();
            world.now = world.now + Span::from_secs(10);
            if world.apply(Author::Scheduler, command).is_ok() {
                missing.remove(name.as_str());
            }
        }
    }
    assert_eq!(missing, BTreeSet::new());
}

proptest! {
    #[test]
    fn no_history_breaks_a_promise(history in histories()) {
        let mut world = World::new(NODES, 4);
        for (dice, seconds) in history {
            let before = world.state.clone();
            let command = command(&before, dice);
            let is_tick = matches!(command, Command::Tick { .. });
            let is_retry = matches!(command, Command::Retry { .. });
            world.now = Timestamp::from_millis(world.now.as_millis() + 1000 * seconds);
            let refused = world.apply(author(dice), command).is_err();
            let after = &world.state;

            prop_assert!(after.now() >= before.now());
            prop_assert!(!refused || (after.jobs(), after.nodes()) == (before.jobs(), before.nodes()));
            if is_tick && after.next_deadline(Timestamp::EPOCH) <= after.now() {
                // What a tick starts may itself be due to move, as a replica on a node that is about to close.
                let mut again = world.clone();
                again.wait(Span::ZERO);
                prop_assert!(again.state.next_deadline(Timestamp::EPOCH) > again.state.now(), "ticks go on for ever");
            }
            for job in after.jobs().values() {
                let earlier = before.jobs().get(&job.id);
                prop_assert!(is_retry || earlier.is_none_or(|earlier| !earlier.state.has_ended() || earlier.state == job.state));
                for attempt in &job.attempts {
                    let stop = attempt.stop.as_ref().filter(|stop| matches!(stop.cause, StopCause::Preempted { .. } | StopCause::Drained { .. }));
                    prop_assert!(stop.is_none_or(|stop| stop.at >= attempt.protected_until));
                    // An exit is final. Its rank may move up, as a restored gang finds its lower ranks.
                    let ranks_before = before.attempt(attempt.id).into_iter().flat_map(|attempt| &attempt.ranks);
                    for was in ranks_before.filter(|was| was.exit.is_some()) {
                        prop_assert!(attempt.ranks.iter().any(|is| (&is.block, &is.exit) == (&was.block, &was.exit)));
                    }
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
            log.push(Entry { at, author: author(dice), command: command(&original, dice) });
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
