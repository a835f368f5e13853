//! A job as the API shows it. Why one waits is slow to find out, so that is for [`crate::http::caller::Caller::compute`].

use std::borrow::Cow;

use slotwise_api as api;
use slotwise_model::{Exit, JobState, Span};
use slotwise_protocol::Activity;
use slotwise_scheduler::Waiting;
use slotwise_state::{Attempt, Job, Presence, State, StopCause};

use crate::{
    http::predictions,
    leader::{handles::ApiHandles, planner::Plans},
};

pub(crate) fn summary(leader: &ApiHandles, state: &State, plans: &Plans, job: &Job) -> api::JobSummary {
    let activity = job.current().and_then(|attempt| leader.contacts.activity_of(attempt));
    api::JobSummary {
        id: job.id,
        name: job.spec.name.clone(),
        user: job.owner.clone(),
        budget: job.spec.budget.clone(),
        state: job.state,
        array: job.task.map(|task| task.array),
        index: job.task.map(|task| task.index),
        nodes: job.spec.shape.nodes,
        gpus: job.spec.shape.gpus,
        ran: job.ran(leader.leadership.now()),
        node: job.attempts.last().map(|attempt| attempt.ranks[0].block.node.clone()),
        reason: reason(state, job, waiting(state, plans, job).as_deref()),
        idle_for: idle_for(state, activity),
        submitted_at: job.submitted_at,
    }
}

pub(crate) fn view(leader: &ApiHandles, state: &State, plans: &Plans, job: &Job) -> api::Job {
    let (spec, waiting) = (&job.spec, waiting(state, plans, job));
    let activity = job.current().and_then(|attempt| leader.contacts.activity_of(attempt));
    api::Job {
        id: job.id,
        options: api::JobOptions::of(spec),
        state: job.state,
        attempt: job.attempts.len().max(1) as u32,
        exit_code: job.exit_code(),
        reason: reason(state, job, waiting.as_deref()),
        waiting: waiting.map(|waiting| serde_json::json!(waiting)),
        estimate: None,
        user: job.owner.clone(),
        service: job.service().cloned(),
        array: job.task.map(|task| task.array),
        index: job.task.map(|task| task.index),
        held_by: job.hold.as_ref().filter(|_| !job.state.has_ended()).map(|hold| hold.by.clone()),
        cancelled_by: job.cancelled_by().filter(|_| job.state != JobState::Pending).cloned(),
        clusters: job.clusters.clone(),
        priority: job.priority,
        protection: state.protection(job),
        gpu_utilization_percent: activity.and_then(|activity| activity.utilization_percent),
        idle_for: idle_for(state, activity),
        used: used(leader, job),
        submitted_at: job.submitted_at,
        ended_at: job.ended_at,
        trace_id: state.trace_of(job).to_string(),
        attempts: job.attempts.iter().map(|attempt| view_attempt(state, job, attempt)).collect(),
    }
}

fn used(leader: &ApiHandles, job: &Job) -> api::Used {
    let now = leader.leadership.now();
    let gpu_seconds = job
        .attempts
        .iter()
        .map(|it| f64::from(it.gpus()) * it.ended_at.unwrap_or(now).since(it.started_at).as_secs_f64());
    let running =
        job.current().and_then(|attempt| leader.contacts.activity_of(attempt)).map(|activity| activity.consumption);
    let all = job.attempts.iter().fold(running.unwrap_or_default(), |sum, attempt| sum + attempt.consumption);
    let [peak_gpu_memory_mib, peak_memory_mib] =
        [all.peak_gpu_memory, all.peak_memory].map(|peak| Some(peak.0).filter(|&mib| mib > 0));
    api::Used {
        gpu_hours: gpu_seconds.fold(0.0, |sum, seconds| sum + seconds) / 3600.0,
        gpu_utilization_percent: all.gpu_utilization_percent(),
        peak_gpu_memory_mib,
        cpu_seconds: all.cpu_time.as_secs_f64(),
        peak_memory_mib,
    }
}

fn waiting<'a>(state: &State, plans: &'a Plans, job: &Job) -> Option<Cow<'a, Waiting>> {
    (job.state == JobState::Pending).then_some(())?;
    Waiting::of_blocked(state, job).map(Cow::Owned).or_else(|| predictions::waiting(plans, job).map(Cow::Borrowed))
}

fn reason(state: &State, job: &Job, waiting: Option<&Waiting>) -> Option<String> {
    match job.current() {
        Some(attempt) => remark(state, attempt),
        None => match (waiting, state.why_avoided(job)) {
            (Some(waiting), Some(avoided)) => Some(format!("{waiting}; {avoided}")),
            _ => waiting.map(Waiting::to_string).or_else(|| job.end_reason()),
        },
    }
}

fn idle_for(state: &State, activity: Option<Activity>) -> Option<Span> {
    activity.map(|activity| activity.idle_for).filter(|&idle| idle > state.policy().idle_after())
}

fn remark(state: &State, last: &Attempt) -> Option<String> {
    let waited_for = last.ranks.iter().filter(|rank| rank.exit.is_none()).map(|rank| &state.nodes()[&rank.block.node]);
    let absent = waited_for.filter(|node| node.presence != Presence::Up).map(|node| format!("{} is silent", node.name));
    let stopping = last.stop_reason().map(|why| format!("stopping: {why}"));
    stopping
        .or_else(|| last.ended_ranks())
        .into_iter()
        .chain(absent.take(1))
        .reduce(|first, second| format!("{first}; {second}"))
}

fn cause(attempt: &Attempt) -> Option<api::Cause> {
    use StopCause::*;
    Some(match attempt.cause()? {
        CommandEnded => return None,
        Cancelled { .. } | Dependency { .. } | Retired => api::Cause::Cancelled,
        Requeued { .. } | Growing | Superseded => api::Cause::Requeued,
        Preempted { .. } | Drained { .. } | Maintenance { .. } => api::Cause::Preempted,
        TimeLimit => api::Cause::TimeLimit,
        Hung { .. } => api::Cause::Hung,
        Evacuated { .. } | NodeLost { .. } | StartTimeout { .. } | GpuFault { .. } => api::Cause::NodeFailed,
        RankFailed { rank } => match attempt.ranks[*rank as usize].exit()? {
            Exit::OutOfMemory { .. } => api::Cause::OutOfMemory,
            Exit::Finished { .. } | Exit::LaunchFailed { .. } => api::Cause::CommandFailed,
            _ => api::Cause::NodeFailed,
        },
    })
}

fn view_attempt(state: &State, job: &Job, attempt: &Attempt) -> api::Attempt {
    let ranks = attempt.ranks.iter().map(|rank| {
        let held = state.nodes().get(&rank.block.node).map(|node| node.spec.allot(&job.spec.shape, rank.block.gpus));
        api::Rank {
            node: rank.block.node.clone(),
            gpus: rank.block.gpus.iter().collect(),
            cpus: held.map(|held| held.cpus),
            memory: held.map(|held| held.memory),
            exit_code: rank.exit().and_then(|exit| exit.code()),
            ended_at: rank.exit.as_ref().map(|(at, _)| *at),
        }
    });
    api::Attempt {
        number: attempt.id.number,
        cluster: attempt.account.cluster.clone(),
        started_at: attempt.started_at,
        protected_until: state.protected_until(attempt),
        saved_at: attempt.saved_at,
        ended_at: attempt.ended_at,
        exit_code: attempt.exit_code(),
        reason: attempt.stop_reason(),
        cause: cause(attempt),
        port: attempt.port,
        ranks: ranks.collect(),
    }
}
