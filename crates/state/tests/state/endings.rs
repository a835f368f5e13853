//! What becomes of a job.

use slotwise_model::{AttemptId, Exit, JobId, JobSpec, JobState, Span, Timestamp};
use slotwise_state::{
    Command, Decision, Refusal,
    testing::{World, block, job, node, user},
};

fn free(resumable: bool) -> JobSpec {
    let mut spec = job(1, 1);
    (spec.contract.min_runtime, spec.contract.resumable) = (Some(Span::ZERO), resumable);
    spec
}

#[test]
fn a_preempted_job_is_requeued_if_it_can_resume_or_never_ran_and_not_if_it_had_just_finished() {
    for (resumable, exit, state) in [
        (true, Exit::Stopped { code: 0 }, JobState::Pending),
        (false, Exit::Stopped { code: 0 }, JobState::Preempted),
        (false, Exit::NeverRan, JobState::Pending),
        (true, Exit::SUCCESS, JobState::Succeeded),
    ] {
        let mut world = World::new(1, 1);
        let (victim, preemptor) = (world.start(free(resumable), &[block(0, 0, 1)]), world.submit(job(1, 1)));
        world.decide(Decision::Start { job: preemptor, blocks: vec![block(0, 0, 1)], evict: vec![victim] }).unwrap();
        world.exit(&node(0), victim, exit.clone());
        assert_eq!(world.job(victim.job).state, state, "{exit:?}");
    }
}

#[test]
fn a_cancel_during_a_preemption_is_final() {
    let mut world = World::new(1, 1);
    let (victim, preemptor) = (world.start(free(true), &[block(0, 0, 1)]), world.submit(job(1, 1)));
    world.decide(Decision::Start { job: preemptor, blocks: vec![block(0, 0, 1)], evict: vec![victim] }).unwrap();
    world.run(Command::Cancel { jobs: vec![victim.job] });
    world.exit(&node(0), victim, Exit::Stopped { code: 143 });
    assert_eq!(world.job(victim.job).state, JobState::Cancelled);
}

#[test]
fn a_gang_succeeds_when_every_rank_has_and_the_first_word_on_each_exit_stands() {
    let mut world = World::new(2, 1);
    let gang = world.start(job(2, 1), &[block(0, 0, 1), block(1, 0, 1)]);
    world.exit(&node(0), gang, Exit::SUCCESS);
    world.exit(&node(0), gang, Exit::Vanished);
    assert_eq!(world.job(gang.job).state, JobState::Running);
    world.exit(&node(1), gang, Exit::SUCCESS);
    assert_eq!((world.job(gang.job).state, world.job(gang.job).exit_code()), (JobState::Succeeded, Some(0)));
}

#[test]
fn a_forgotten_job_leaves_its_usage_and_its_id_and_a_late_retry_makes_no_other() {
    let mut world = World::new(1, 2);
    let id = world.try_submit(user("ann"), Some("key"), job(1, 2)).unwrap();
    world.decide(Decision::Start { job: id, blocks: vec![block(0, 0, 2)], evict: Vec::new() }).unwrap();
    world.wait(Span::from_mins(90));
    world.exit(&node(0), world.job(id).attempts[0].id, Exit::SUCCESS);
    assert_eq!(world.try_submit(user("ann"), Some("key"), job(1, 2)), Ok(id));

    world.wait(Span::from_days(8));
    assert_eq!(world.state.job(id).err(), Some(Refusal::NoSuchJob(id)));
    assert!(world.submit(job(1, 1)) > id);
    let used = world.state.ledger().accounts().values().map(|meter| meter.hours(Timestamp::EPOCH, world.now));
    assert_eq!(used.sum::<f64>(), 3.0);
}

#[test]
fn a_job_that_keeps_vanishing_at_once_is_not_requeued_for_ever() {
    let mut world = World::new(1, 1);
    let id = world.submit(free(true));
    for _ in 0..6 {
        world.decide(Decision::Start { job: id, blocks: vec![block(0, 0, 1)], evict: Vec::new() }).unwrap();
        world.exit(&node(0), world.job(id).current().unwrap().id, Exit::Vanished);
    }
    assert_eq!(world.job(id).state, JobState::Failed);
}

#[test]
fn lost_work_is_what_came_after_the_last_checkpoint_and_before_the_next_was_loaded() {
    // An attempt runs for an hour, is preempted, and takes 6 minutes to leave.
    for (resumable, saves_after_mins, lost_mins) in [(false, None, 66.0), (true, None, 6.0), (true, Some(45), 21.0)] {
        let mut world = World::current(1, 1);
        let lost = |world: &World| {
            let (ledger, job) = (world.state.ledger(), world.job(JobId(1)));
            (60.0 * ledger.lost_hours(&job.attempts[0].account, Timestamp::EPOCH, world.now)).round()
        };
        let (attempt, next) = (world.start(free(resumable), &[block(0, 0, 1)]), world.submit(job(1, 1)));
        world.wait(Span::from_mins(saves_after_mins.unwrap_or(0)));
        saves_after_mins.iter().for_each(|_| drop(world.run(Command::Checkpoint { attempt, loaded: false })));
        world.wait(Span::from_mins(60 - saves_after_mins.unwrap_or(0)));
        world.decide(Decision::Start { job: next, blocks: vec![block(0, 0, 1)], evict: vec![attempt] }).unwrap();
        world.run(Command::Cancel { jobs: vec![next] });
        world.wait(Span::from_mins(6));
        world.exit(&node(0), attempt, Exit::Stopped { code: 143 });
        assert_eq!(lost(&world), lost_mins);

        if resumable {
            world
                .decide(Decision::Start { job: attempt.job, blocks: vec![block(0, 0, 1)], evict: Vec::new() })
                .unwrap();
            for _ in 0..2 {
                world.wait(Span::from_mins(3));
                world.run(Command::Checkpoint { attempt: AttemptId { number: 2, ..attempt }, loaded: true });
            }
            assert_eq!(lost(&world), lost_mins + 3.0);
        }
    }
}
