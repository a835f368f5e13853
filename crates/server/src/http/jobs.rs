//! Submitting a job, and describing one.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, Query},
};
use slotwise_api as api;
use slotwise_model::{AttemptId, Changes, Environment, JobAccess, JobState, Span};
use slotwise_scheduler::Waiting;
use slotwise_state::{Command, Job, Outcome, Refusal, State, StopCause, Submission};

use crate::{
    http::{
        body::Body,
        caller::Caller,
        error::Answer,
        job_views::view,
        parameters::{IdempotencyKey, Numbered},
        predictions,
    },
    leader::{handles::ApiHandles, waiters::Awaited},
};

const BUDGETS_NAMED_MAX: usize = 8;

pub(crate) async fn submit(
    caller: Caller,
    IdempotencyKey(key): IdempotencyKey,
    Body(new): Body<api::NewJob>,
) -> Answer<api::Submitted> {
    let predict = new.predict;
    let Outcome::Submitted(id) = caller.propose(Command::Submit(Box::new(submission(&caller, new, key)?))).await?
    else {
        unreachable!("a submission that is not refused makes a job")
    };
    let state = caller.leader.leadership.state();
    let tasks = state.arrays().get(&id).map(|array| array.tasks);
    let mut submitted = api::Submitted {
        id,
        tasks,
        warnings: Vec::new(),
        reason: None,
        cannot_run: false,
        expected_wait: None,
        estimate: None,
    };
    // The answer to a late retry may name a job that has ended, or been forgotten.
    let Some(job) = state.members(id).into_iter().flatten().next() else { return Ok(Json(submitted)) };
    tracing::info!(job = id.0, trace_id = %state.trace_of(job), user = %job.owner, "took a job");
    submitted.reason = job.end_reason().or_else(|| Waiting::of_blocked(&state, job).map(|why| why.to_string()));
    submitted.cannot_run =
        state.members(id)?.all(|job| matches!(job.dropped.as_deref(), Some(StopCause::Dependency { .. })));
    if !job.state.has_ended() {
        submitted.warnings = warnings(&state, job);
        if predict && submitted.reason.is_none() {
            submitted.expected_wait = predictions::expected_wait(&caller, &state, job).await;
            submitted.estimate = predictions::run_time(&caller.leader, &state, job);
        }
    }
    Ok(Json(submitted))
}

pub(crate) fn warnings(state: &State, job: &Job) -> Vec<String> {
    protection_warning(state, job).into_iter().chain(predictions::memory_warning(state, job)).collect()
}

/// For a job that is protected for less than it asked, or for less than it may run.
fn protection_warning(state: &State, job: &Job) -> Option<String> {
    let (contract, protection) = (job.spec.contract, state.protection(job));
    let then = if contract.resumable { "it is requeued" } else { "it ends, since it is not --resumable" };
    if protection >= contract.time_limit {
        None
    } else if job.spec.budget.is_none() && !state.budgets().is_empty() {
        let own =
            Vec::from_iter(state.budgets_of(&job.owner).into_iter().take(BUDGETS_NAMED_MAX).map(|name| name.as_str()));
        let choice = if own.is_empty() { "you are in none".into() } else { format!("choose from {}", own.join(", ")) };
        Some(format!(
            "the job has no --budget ({choice}), so it is unprotected: it may be preempted at any time, and then {then}"
        ))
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

pub(crate) async fn show(
    caller: Caller,
    Path(Numbered { id }): Path<Numbered>,
    Query(wait): Query<api::JobWait>,
) -> Answer<api::Job> {
    let leader = &caller.leader;
    let has_come = |state: &State| {
        let started = |job: &Job| wait.attempt.is_some_and(|number| job.attempt(number).is_some());
        !wait.wait || state.jobs().get(&id).is_none_or(|job| job.state.has_ended() || started(job))
    };
    let state = leader.waiters.poll(Awaited::Job(id), has_come).await?;
    let (job, plans) = (state.job(id)?.clone(), leader.plans.borrow().clone());
    let (estimate, is_pending) = (predictions::run_time(leader, &state, &job), job.state == JobState::Pending);
    let describe = move |leader: &ApiHandles| api::Job { estimate, ..view(leader, &state, &plans, &job) };
    Ok(Json(if is_pending { caller.compute(describe).await? } else { describe(leader) }))
}

pub(crate) async fn environment(caller: Caller, Path(Numbered { id }): Path<Numbered>) -> Answer<Environment> {
    let state = caller.leader.leadership.read().await?;
    let job = state.members(id)?.next().expect("there is one");
    caller.require_inside(job, "environment").await?;
    Ok(Json(caller.replica.secrets(&state).unseal(state.environment(job))?))
}

pub(crate) async fn protect(
    caller: Caller,
    Path(Numbered { id: job }): Path<Numbered>,
    Body(protection): Body<api::Protection>,
) -> Answer<api::Done> {
    caller.order(Command::Protect { job, up_to: protection.up_to }).await
}

pub(crate) async fn access(caller: Caller, Path(Numbered { id }): Path<Numbered>) -> Answer<JobAccess> {
    let state = &caller.leader.leadership.read().await?;
    let job = state.job(id)?;
    caller.require_own(job)?;
    let attempt = job.current().ok_or(Refusal::WrongState { job: id, state: job.state })?;
    Ok(Json(caller.replica.secrets(state).access(
        &caller.replica.consensus,
        job,
        attempt.id.number,
        state.nodes_of(job, attempt),
    )))
}

pub(crate) async fn requeue(
    caller: Caller,
    Path(Numbered { id: job }): Path<Numbered>,
    Body(api::Requeue { attempt: number, held }): Body<api::Requeue>,
) -> Answer<api::Done> {
    caller.order(Command::Requeue { attempt: AttemptId { job, number }, held }).await
}

pub(crate) async fn update(
    caller: Caller,
    Path(Numbered { id: job }): Path<Numbered>,
    Body(changes): Body<Changes>,
) -> Answer<api::Done> {
    caller.order(Command::Update { job, changes: Box::new(changes) }).await
}

pub(crate) async fn retry(
    caller: Caller,
    Path(Numbered { id: job }): Path<Numbered>,
    IdempotencyKey(key): IdempotencyKey,
    Body(api::Retry { failed: only_failed }): Body<api::Retry>,
) -> Answer<api::Retried> {
    // A caller with no key gets one that no other call has.
    let key = key.unwrap_or_else(|| format!("{job} {}", caller.leader.leadership.state().revision()));
    let Outcome::Submitted(wait_for) = caller.propose(Command::Retry { job, only_failed, key }).await? else {
        unreachable!("a retry that is not refused names a job")
    };
    Ok(Json(api::Retried { wait_for }))
}

pub(crate) async fn checkpoint(
    caller: Caller,
    Path(Numbered { id: job }): Path<Numbered>,
    Body(api::Checkpoint { attempt: number, loaded }): Body<api::Checkpoint>,
) -> Answer<api::Done> {
    caller.order(Command::Checkpoint { attempt: AttemptId { job, number }, loaded }).await
}

pub(crate) fn submission(caller: &Caller, mut new: api::NewJob, key: Option<String>) -> Result<Submission, Refusal> {
    let state = caller.leader.leadership.state();
    for name in std::mem::take(&mut new.profiles) {
        let known = state.policy().profiles.as_ref();
        let unknown = || Refusal::unknown("profile", &name, known.into_iter().flat_map(|known| known.keys()));
        new.fill_from(known.and_then(|known| known.get(&name)).ok_or_else(unknown)?);
    }
    if new.budget.is_none()
        && !state.budgets().is_empty()
        && let [only] = state.budgets_of(&caller.author.name())[..]
    {
        new.budget = Some(only.clone());
    }
    new.time_limit.get_or_insert(state.policy().default_time_limit());
    let has_own_grace = new.grace.is_some();
    let (mut spec, environment) =
        new.into_spec().map_err(|api::BadField { field, problem }| Refusal::Invalid { field, problem })?;
    if !has_own_grace {
        spec.contract.grace = spec.contract.grace.min(state.grace_max(&spec));
    }
    if !spec.notify.on.is_empty() && spec.notify.to.is_empty() {
        spec.notify.to.extend(state.policy().mail_address_of(&caller.author.name()));
    }
    if spec.shape.whole {
        spec.shape.gpus = state.whole_node_gpus(&caller.author.name(), &spec)?;
    }
    let environment = Arc::new(caller.replica.secrets(&state).seal(&spec.program, &environment)?);
    Ok(Submission { key, spec, environment })
}
