//! Listing jobs, and changing many at once.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, Query},
};
use serde::{Deserialize, de::value::StrDeserializer};
use slotwise_api as api;
use slotwise_model::{JobId, JobState};
use slotwise_state::{Command, Job, Refusal, State};

use crate::{
    http::{body::Body, caller::Caller, error::Answer, job_views, parameters::Numbered},
    leader::{handles::ApiHandles, planner::Plans, waiters::Awaited},
};

/// Each task repeats its array's spec, so a page of large ones ends early.
const PAGE_TEXT_BYTES_MAX: usize = 16 << 20;

pub(crate) fn page_size(asked: Option<usize>, default: usize) -> Result<usize, Refusal> {
    let size = Some(asked.unwrap_or(default)).filter(|size| (1..=api::PAGE_MAX).contains(size));
    size.ok_or_else(|| Refusal::invalid("limit", format_args!("ask for 1 to {}", api::PAGE_MAX)))
}

pub(crate) async fn list(caller: Caller, Query(filter): Query<api::JobFilter>) -> Answer<Vec<api::Job>> {
    page(caller, filter, job_views::view).await
}

pub(crate) async fn summaries(caller: Caller, Query(filter): Query<api::JobFilter>) -> Answer<Vec<api::JobSummary>> {
    page(caller, filter, job_views::summary).await
}

async fn page<T: Send + 'static>(
    caller: Caller,
    filter: api::JobFilter,
    view: fn(&ApiHandles, &State, &Plans, &Job) -> T,
) -> Answer<Vec<T>> {
    let state = caller.leader.leadership.read().await?;
    let plans = caller.leader.plans.borrow().clone();
    let limit = page_size(filter.limit, api::PAGE_MAX)?;
    let named = filter.state.iter().flat_map(|names| names.split(','));
    let states = named.map(|name| JobState::deserialize(StrDeserializer::<serde::de::value::Error>::new(name)));
    let states: Vec<_> = states.collect::<Result<_, _>>().map_err(|error| Refusal::invalid("state", error))?;
    filter.array.map(|id| state.members(id).map(drop)).transpose()?;
    let listing = caller.compute(move |leader| {
        let members = |id| state.arrays().get(&id).map_or(id..=id, |array| array.task_ids());
        let (first, last) = filter.array.map_or(JobId(0)..=JobId(u64::MAX), members).into_inner();
        let mut first = first.max(filter.after.map_or(first, |it| JobId(it.0.saturating_add(1))));
        if filter.latest {
            let newest = state.jobs().range(..=last).rev().filter(|(_, job)| is_wanted(&filter, &states, job));
            first = newest.take(limit).last().map_or(first, |(&id, _)| id.max(first));
        }
        let later = state.jobs().range(first..);
        let later = later.take_while(|&(&id, _)| id <= last);
        let wanted = later.map(|(_, job)| job).filter(|job| is_wanted(&filter, &states, job)).take(limit);
        let mut bytes = 0;
        let page = wanted.take_while(|job| {
            let so_far = bytes;
            bytes += job.spec.bytes();
            so_far < PAGE_TEXT_BYTES_MAX
        });
        page.map(|job| view(leader, &state, &plans, job)).collect()
    });
    Ok(Json(listing.await?))
}

fn is_wanted(filter: &api::JobFilter, states: &[JobState], job: &Arc<Job>) -> bool {
    let in_state = if states.is_empty() { filter.all || !job.state.has_ended() } else { states.contains(&job.state) };
    let budget = job.spec.budget.as_ref();
    in_state
        && job.service() == filter.service.as_ref()
        && filter.user.as_ref().is_none_or(|user| job.owner == *user)
        && filter.budget.as_ref().is_none_or(|above| budget.is_some_and(|own| above.covers(own)))
        && filter.name.as_ref().is_none_or(|part| job.spec.name.contains(part))
        && filter.node.as_ref().is_none_or(|node| job.attempts.last().is_some_and(|last| last.rank_on(node).is_some()))
        && filter.index.is_none_or(|index| job.task.is_some_and(|task| task.index == index))
        && filter.since.is_none_or(|since| job.ended_at.is_none_or(|end| end >= since))
        && (!filter.held || (job.hold.is_some() && !job.state.has_ended()))
}

pub(crate) async fn array(
    Caller { leader, .. }: Caller,
    Path(Numbered { id }): Path<Numbered>,
    Query(query): Query<api::ArrayWait>,
) -> Answer<api::Array> {
    let has_come = |state: &State| !query.wait || state.arrays().get(&id).is_none_or(|array| array.unfinished == 0);
    let state = leader.waiters.poll(Awaited::Job(id), has_come).await?;
    let array = state.arrays().get(&id).ok_or_else(|| Refusal::unknown("array", id, state.arrays().keys()))?;
    let &slotwise_state::Array { tasks, cap, unfinished, unsuccessful, .. } = array;
    Ok(Json(api::Array { id, tasks, cap, unfinished, unsuccessful }))
}

pub(crate) async fn cancel(caller: Caller, Body(cancellation): Body<api::Cancellation>) -> Answer<api::Done> {
    caller.order(Command::Cancel { jobs: cancellation.jobs }).await
}

pub(crate) async fn kill(caller: Caller, Body(cancellation): Body<api::Cancellation>) -> Answer<api::Done> {
    caller.order(Command::Kill { jobs: cancellation.jobs }).await
}

pub(crate) async fn hold(caller: Caller, Body(api::Hold { jobs, note }): Body<api::Hold>) -> Answer<api::Done> {
    caller.order(Command::Hold { jobs, note }).await
}

pub(crate) async fn release(caller: Caller, Body(release): Body<api::Release>) -> Answer<api::Done> {
    caller.order(Command::Release { jobs: release.jobs }).await
}

pub(crate) async fn prioritize(caller: Caller, Body(change): Body<api::Prioritization>) -> Answer<api::Done> {
    caller.order(Command::Prioritize { jobs: change.jobs, to: change.priority }).await
}
