//! Submitting a job, and describing one.

use std::{fmt::Display, str::FromStr, sync::Arc};

use axum::{
    Json,
    extract::{Path, Query},
    http::HeaderMap,
};
use slotwise_model::{Clusters, Contract, Environment, Image, JobId, JobSpec, JobState, Program, Shape, Span};
use slotwise_planner::live::Waiting;
use slotwise_rpc::LONG_POLL;
use slotwise_state::{Attempt, Command, Job, Outcome, Presence, Refusal, State, Submission};
use tokio::time::timeout;

use super::{Answer, Caller, body::Body, predictions};
use crate::{
    bells::Subject,
    json,
    office::{Office, Plans},
};

pub(super) async fn submit(
    caller: Caller,
    headers: HeaderMap,
    Body(new): Body<json::NewJob>,
) -> Answer<json::Submitted> {
    let key = headers.get(json::IDEMPOTENCY_KEY).map(|key| String::from_utf8_lossy(key.as_bytes()).into());
    let predict = new.predict;
    let Outcome::Submitted(id) = caller.propose(Command::Submit(Box::new(submission(new, key)?))).await? else {
        unreachable!("a submission that is not refused makes a job")
    };
    let state = caller.office.consensus.state();
    let tasks = state.arrays().get(&id).map(|array| array.tasks);
    let mut submitted =
        json::Submitted { id, tasks, warnings: Vec::new(), reason: None, expected_wait: None, estimate: None };
    // The answer to a late retry may name a job that has ended, or been forgotten.
    let Some(job) = state.members(id).into_iter().flatten().next() else { return Ok(Json(submitted)) };
    tracing::info!(job = id.0, trace_id = %state.trace_of(job), user = %job.owner, "took a job");
    submitted.reason = job.account_of_end().or_else(|| Waiting::of_blocked(&state, job).map(|why| why.to_string()));
    if !job.state.has_ended() {
        submitted.warnings = warnings(&state, job);
        if predict && submitted.reason.is_none() {
            submitted.expected_wait = predictions::expected_wait(&caller, &state, job).await;
            submitted.estimate = predictions::run_time(&caller.office, &state, job);
        }
    }
    Ok(Json(submitted))
}

pub(super) fn warnings(state: &State, job: &Job) -> Vec<String> {
    protection_warning(state, job).into_iter().chain(predictions::memory_warning(state, job)).collect()
}

pub(super) fn parsed<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|error| Refusal::invalid(field, error))
}

pub(super) fn submission(new: json::NewJob, key: Option<String>) -> Result<Submission, Refusal> {
    if new.image.is_none() && !new.mounts.is_empty() {
        return Err(Refusal::invalid("mounts", "they are for a container: give an `image` too"));
    }
    let (shape, contract) = (Shape::default(), Contract::default());
    let program_name = new.command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    let spec = JobSpec {
        name: new.name.unwrap_or_else(|| program_name.chars().take(64).collect()),
        program: Program {
            command: new.command,
            folder: new.folder.unwrap_or_else(|| "/".into()),
            output: new.output,
            split_stderr: new.split_stderr || new.error.is_some(),
            error: new.error,
            pty: new.pty,
            image: new.image.map(|name| Image { name, mounts: new.mounts }),
        },
        shape: Shape {
            nodes: new.nodes.unwrap_or(shape.nodes),
            gpus: new.gpus.unwrap_or(shape.gpus),
            cpus: new.cpus,
            memory: new.memory,
            gpu_types: new.gpu_types,
        },
        clusters: match new.clusters {
            named if named.is_empty() => Clusters::Default,
            named if named.iter().any(|name| name.as_str() == json::ANY_CLUSTER) => Clusters::Any,
            named => Clusters::Named(named),
        },
        priority: new.priority.unwrap_or_default(),
        contract: Contract {
            time_limit: new.time_limit.unwrap_or(contract.time_limit),
            min_runtime: new.min_runtime,
            resumable: new.resumable,
            grace: new.grace.unwrap_or(contract.grace),
            progress_timeout: new.progress_timeout,
            retries: new.retries,
            warning: new.signal.map(|text| parsed("signal", &text)).transpose()?,
        },
        array: new.array.map(|text| parsed("array", &text)).transpose()?,
        after: new.after.iter().map(|text| parsed("after", text)).collect::<Result<_, _>>()?,
        budget: new.budget,
        work: new
            .work
            .check()
            .map_err(|error| Refusal::invalid(format_args!("work.{}", error.field), error.problem))?,
    };
    Ok(Submission { key, spec, environment: Arc::new(Environment(new.env)) })
}

/// For a job that is protected for less than it asked, or for less than it may run.
fn protection_warning(state: &State, job: &Job) -> Option<String> {
    let (contract, protection) = (job.spec.contract, state.protection(job));
    let then = if contract.resumable { "it is requeued" } else { "it ends, since it is not --resumable" };
    if protection >= contract.time_limit {
        None
    } else if job.spec.budget.is_none() && !state.budgets().is_empty() {
        Some(format!("the job has no --budget, so it is unprotected: it may be preempted at any time, and then {then}"))
    } else if protection == Span::ZERO {
        Some(format!("the job is free and unprotected: it may be preempted at any time, and then {then}"))
    } else if protection < contract.min_runtime.unwrap_or(Span::FOREVER) {
        Some(format!(
            "max_min_runtime lets the job be protected for only {protection}: if it is preempted after that, {then}"
        ))
    } else {
        Some(format!(
            "the job is protected for {protection}, less than its time limit: if it is preempted after that, {then}"
        ))
    }
}

pub(super) async fn show(
    caller: Caller,
    Path(id): Path<JobId>,
    Query(wait): Query<json::JobWait>,
) -> Answer<json::Job> {
    let office = &caller.office;
    let mut state = office.read().await?;
    let has_come = |state: &State| {
        let started = |job: &Job| wait.attempt.is_some_and(|number| job.attempt(number).is_some());
        !wait.wait || state.jobs().get(&id).is_none_or(|job| job.state.has_ended() || started(job))
    };
    if !has_come(&state) {
        drop(state);
        state = timeout(LONG_POLL, office.until(Subject::Job(id), has_come))
            .await
            .unwrap_or_else(|_| Ok(office.consensus.state()))?;
    }
    let (job, plans) = (state.job(id)?.clone(), office.plans.borrow().clone());
    let (estimate, is_pending) = (predictions::run_time(office, &state, &job), job.state == JobState::Pending);
    let describe = move |office: &Office| json::Job { estimate, ..view(office, &state, &plans, &job) };
    Ok(Json(if is_pending { caller.compute(describe).await? } else { describe(office) }))
}

pub(super) async fn environment(caller: Caller, Path(id): Path<JobId>) -> Answer<Arc<Environment>> {
    let state = caller.office.read().await?;
    let job = state.members(id)?.next().expect("there is one");
    caller.require_inside(job, "environment")?;
    Ok(Json(state.environment(job).clone()))
}

pub(super) async fn protect(
    caller: Caller,
    Path(job): Path<JobId>,
    Body(protection): Body<json::Protection>,
) -> Answer<json::Done> {
    caller.order(Command::Protect { job, up_to: protection.up_to }).await
}

/// Slow for a job that is pending.
pub(super) fn view(office: &Office, state: &State, plans: &Plans, job: &Job) -> json::Job {
    let (spec, pending) = (&job.spec, job.state == JobState::Pending);
    let blocked = Waiting::of_blocked(state, job);
    let waiting = pending.then(|| blocked.as_ref().or_else(|| predictions::waiting(plans, job))).flatten();
    let activity = job.current().and_then(|attempt| office.activity_of(attempt));
    json::Job {
        id: job.id,
        name: spec.name.clone(),
        state: job.state,
        attempt: job.attempts.len().max(1) as u32,
        exit_code: job.exit_code(),
        reason: if pending {
            waiting.map(Waiting::to_string)
        } else {
            job.current().map_or_else(|| job.account_of_end(), |attempt| remark(state, attempt))
        },
        waiting: waiting.map(|waiting| serde_json::json!(waiting)),
        estimate: None,
        user: job.owner.clone(),
        budget: spec.budget.clone(),
        service: job.service().cloned(),
        array: job.task.map(|task| task.array),
        index: job.task.map(|task| task.index),
        after: spec.after.iter().map(ToString::to_string).collect(),
        held_by: job.hold.as_ref().filter(|_| !job.state.has_ended()).map(|hold| hold.by.clone()),
        error: spec.program.error.clone(),
        pty: spec.program.pty,
        retries: spec.contract.retries,
        signal: spec.contract.warning.map(|warning| warning.to_string()),
        command: spec.program.command.clone(),
        folder: spec.program.folder.clone(),
        output: spec.program.output.clone(),
        split_stderr: spec.program.split_stderr,
        image: spec.program.image.as_ref().map(|image| image.name.clone()),
        mounts: spec.program.image.iter().flat_map(|image| image.mounts.clone()).collect(),
        nodes: spec.shape.nodes,
        gpus: spec.shape.gpus,
        cpus: spec.shape.cpus,
        memory: spec.shape.memory,
        gpu_types: spec.shape.gpu_types.clone(),
        clusters: job.clusters.clone(),
        priority: job.priority,
        time_limit: spec.contract.time_limit,
        protection: state.protection(job),
        resumable: spec.contract.resumable,
        grace: spec.contract.grace,
        progress_timeout: spec.contract.progress_timeout,
        gpu_utilization_percent: activity.and_then(|activity| activity.utilization_percent),
        idle_for: activity.map(|activity| activity.idle_for).filter(|&idle| idle > state.policy().idle_after()),
        submitted_at: job.submitted_at,
        ended_at: job.ended_at,
        trace_id: state.trace_of(job).to_string(),
        attempts: job.attempts.iter().map(|attempt| view_attempt(state, attempt)).collect(),
    }
}

fn remark(state: &State, last: &Attempt) -> Option<String> {
    let waited_for = last.ranks.iter().filter(|rank| rank.exit.is_none()).map(|rank| &state.nodes()[&rank.block.node]);
    let absent = waited_for.filter(|node| node.presence != Presence::Up).map(|node| format!("{} is silent", node.name));
    let stopping = last.account_of_stop().map(|why| format!("stopping: {why}"));
    stopping.into_iter().chain(absent.take(1)).reduce(|first, second| format!("{first}; {second}"))
}

fn view_attempt(state: &State, attempt: &Attempt) -> json::Attempt {
    let ranks = attempt.ranks.iter().map(|rank| json::Rank {
        node: rank.block.node.clone(),
        gpus: rank.block.gpus.iter().collect(),
        exit_code: rank.exit().and_then(|exit| exit.code()),
    });
    json::Attempt {
        number: attempt.id.number,
        cluster: attempt.account.cluster.clone(),
        started_at: attempt.started_at,
        protected_until: state.protected_until(attempt),
        ended_at: attempt.ended_at,
        exit_code: attempt.exit_code(),
        reason: attempt.account_of_stop(),
        port: attempt.port,
        ranks: ranks.collect(),
    }
}
