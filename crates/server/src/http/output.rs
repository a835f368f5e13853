//! A job's output, fetched from its node, and what is typed at its terminal. None of it passes through the log.

use std::time::Duration;

use aide::UseApi;
use axum::{
    Json,
    extract::{Path, Query},
    http::header,
    response::{IntoResponse, Response},
};
use slotwise_api as api;
use slotwise_model::{INPUT_BYTES_MAX, NodeName};
use slotwise_protocol::{Chunk, Keystrokes, LONG_POLL, NodeOutputClient, OUTPUT_CHUNK_BYTES, OutputRange, within};
use slotwise_state::{Refusal, State};
use tarpc::client::RpcError;

use crate::{
    http::{
        body::Body,
        caller::Caller,
        error::{Answer, ApiError},
        parameters::Numbered,
    },
    leader::{handles::ApiHandles, output_connections::NODE_PATIENCE, waiters::Awaited},
};

/// It is described as plain bytes.
type WithHeaders = UseApi<Response, Vec<u8>>;

pub(crate) async fn read(
    caller: Caller,
    Path(Numbered { id }): Path<Numbered>,
    Query(query): Query<api::OutputQuery>,
) -> Result<WithHeaders, ApiError> {
    let (leader, state) = (&caller.leader, caller.leader.leadership.read().await?);
    let job = &state.job(id)?.clone();
    caller.require_inside(job, "output").await?;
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
            leader,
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
    let was_over = is_over(&state);
    drop(state);
    // Only a read that begins after the end is sure to see the last byte.
    let (Chunk { offset, bytes }, over) = match query.wait && !was_over {
        false => (fetch(Duration::ZERO).await?, was_over),
        true => tokio::select! {
            chunk = fetch(LONG_POLL) => (chunk?, false),
            ended = leader.waiters.until(Awaited::Job(id), is_over) => (async { ended?; fetch(Duration::ZERO).await }.await?, true),
        },
    };
    let complete = (over && bytes.len() < OUTPUT_CHUNK_BYTES).to_string();
    let headers = [
        (header::CONTENT_TYPE.as_str(), "application/octet-stream"),
        (api::OUTPUT_COMPLETE, &complete),
        (api::OUTPUT_OFFSET, &offset.to_string()),
    ];
    Ok(UseApi::from((headers, bytes).into_response()))
}

pub(crate) async fn write(
    caller: Caller,
    Path(Numbered { id }): Path<Numbered>,
    Body(input): Body<api::Input>,
) -> Answer<api::Done> {
    let api::Input { attempt: number, typist: client_id, number: serial, rows, columns, bytes } = input;
    let state = caller.leader.leadership.read().await?;
    let job = state.job(id)?;
    caller.require_own(job)?;
    if !job.spec.program.pty {
        return Err(Refusal::invalid(format_args!("job {id}"), "it has no terminal: start one with `run --pty`").into());
    } else if bytes.len() > INPUT_BYTES_MAX {
        return Err(Refusal::invalid("bytes", format_args!("send at most {INPUT_BYTES_MAX} at a time")).into());
    }
    let attempt = job.current().filter(|attempt| attempt.id.number == number);
    let attempt = attempt.ok_or(Refusal::WrongState { job: id, state: job.state })?;
    let keys = &Keystrokes { client_id, number: serial, rows, columns, bytes };
    let write =
        |line: NodeOutputClient| async move { line.write(within(NODE_PATIENCE), attempt.id, keys.clone()).await };
    ask(&caller.leader, &attempt.ranks[0].block.node, write).await.map(|()| Json(api::Done {}))
}

async fn fetch(leader: &ApiHandles, node: &NodeName, range: OutputRange) -> Result<Chunk, ApiError> {
    let range = &range;
    ask(leader, node, |line| async move { line.read(within(range.wait + NODE_PATIENCE), range.clone()).await }).await
}

async fn ask<T, Reply: Future<Output = Result<Result<T, String>, RpcError>>>(
    leader: &ApiHandles,
    node: &NodeName,
    call: impl Fn(NodeOutputClient) -> Reply,
) -> Result<T, ApiError> {
    let absent = || Err(format!("the output is on {node}, whose agent is not connected: try again later"));
    leader.outputs.ask_node(node, call).await.unwrap_or_else(absent).map_err(ApiError::Node)
}
