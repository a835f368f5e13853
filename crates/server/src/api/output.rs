//! A job's output, fetched from its node. None of it passes through the log.

use std::time::Duration;

use axum::{
    extract::{Path, Query},
    http::header,
    response::{IntoResponse, Response},
};
use slotwise_model::{JobId, NodeName, Role};
use slotwise_rpc::{Chunk, LONG_POLL, OUTPUT_CHUNK_BYTES, OutputRange, within};
use slotwise_state::{Refusal, State};
use tokio::time::timeout;

use super::{ApiError, Caller};
use crate::{json, office::Office};

/// Long enough for an agent to restart, or to find a new leader.
const NODE_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn read(
    caller: Caller,
    Path(id): Path<JobId>,
    Query(query): Query<json::OutputQuery>,
) -> Result<Response, ApiError> {
    let (office, state) = (&caller.office, caller.office.read().await?);
    let job = state.job(id)?;
    caller.author.require_owner(&job.owner, Role::Admin, format_args!("the output of job {id}"))?;
    let number = query.attempt.unwrap_or(job.attempts.len().max(1) as u32);
    let attempt = job.attempt(number).ok_or_else(|| Refusal::unknown("attempt", number, 1..=job.attempts.len()))?;
    let rank = query.rank as usize;
    let node =
        &attempt.ranks.get(rank).ok_or_else(|| Refusal::unknown("rank", rank, 0..attempt.ranks.len()))?.block.node;

    let is_over = |state: &State| {
        state.attempt(attempt.id).is_none_or(|attempt| attempt.ranks[rank].exit.is_some() || attempt.ended_at.is_some())
    };
    let fetch = |wait| {
        fetch(
            office,
            node,
            OutputRange {
                attempt: attempt.id,
                owner: job.owner.clone(),
                stream: query.stream,
                offset: query.offset,
                wait,
            },
        )
    };
    // Only a read that begins after the end is sure to see the last byte.
    let (Chunk { offset, bytes }, over) = match query.wait && !is_over(&state) {
        false => (fetch(Duration::ZERO).await?, is_over(&state)),
        true => tokio::select! {
            chunk = fetch(LONG_POLL) => (chunk?, false),
            ended = office.until(is_over) => (async { ended?; fetch(Duration::ZERO).await }.await?, true),
        },
    };
    let complete = (over && bytes.len() < OUTPUT_CHUNK_BYTES).to_string();
    let headers = [
        (header::CONTENT_TYPE.as_str(), "application/octet-stream"),
        (json::OUTPUT_COMPLETE, &complete),
        (json::OUTPUT_OFFSET, &offset.to_string()),
    ];
    Ok((headers, bytes).into_response())
}

async fn fetch(office: &Office, node: &NodeName, range: OutputRange) -> Result<Chunk, ApiError> {
    let (mut lines, mut patience) = (office.output_lines.subscribe(), None);
    loop {
        let line = lines.borrow_and_update().get(node).cloned();
        if let Some(line) = line
            && let Ok(answer) = line.read(within(range.wait + NODE_PATIENCE), range.clone()).await
        {
            return answer.map_err(ApiError::Node);
        }
        let deadline = *patience.get_or_insert_with(|| std::time::Instant::now() + NODE_PATIENCE);
        if timeout(deadline.saturating_duration_since(std::time::Instant::now()), lines.changed()).await.is_err() {
            return Err(ApiError::Node(format!(
                "the output is on {node}, whose agent is not connected: try again later"
            )));
        }
    }
}
