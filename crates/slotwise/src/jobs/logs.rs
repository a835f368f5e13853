//! `slotwise logs`: a job's output, from every attempt and every node.

use std::io::{self, Write};

use anyhow::ensure;
use futures::future::{OptionFuture, try_join_all};
use reqwest::StatusCode;
use slotwise_api::{Attempt, Job, OutputQuery};
use slotwise_client::{Client, ClientError, Output};
use slotwise_model::{JobId, Runs, Stream};
use tokio::sync::Semaphore;

use crate::terminal::{self, safe};

/// A progress bar may never end its line.
const HELD_BYTES_MAX: usize = 64 << 10;
/// The most that one call gives.
const READ_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A job, or an array: its tasks in turn or, with --follow, all at once and labelled
    pub id: JobId,
    /// Go on until the job ends
    #[arg(short, long)]
    pub follow: bool,
    /// Only this attempt, from 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub attempt: Option<u32>,
    /// Only this node of a gang, from 0
    #[arg(long, value_name = "N")]
    pub rank: Option<u32>,
    /// Begin this many lines before the end of the latest attempt
    #[arg(long, short = 'n', value_name = "LINES")]
    pub tail: Option<usize>,
}

/// How one job's output is kept apart from others' that comes at the same time.
#[derive(Clone, Copy, Default)]
pub struct Among<'a> {
    /// Goes before each line.
    pub label: &'a str,
    /// A turn is taken for each call, so that many readers do not crowd the leader.
    pub turns: Option<&'a Semaphore>,
}

pub async fn show(client: &Client, args: &Args) -> anyhow::Result<()> {
    show_job(client, args, client.job(args.id).await?, Among::default()).await
}

pub async fn show_job(client: &Client, args: &Args, mut job: Job, among: Among<'_>) -> anyhow::Result<()> {
    let nodes = job.options.max_nodes.unwrap_or(job.options.nodes);
    ensure!(args.rank.is_none_or(|rank| rank < nodes), "--rank: job {} has ranks 0 to {}", job.id, nodes - 1);
    // Every attempt appends to a file of the job's own choosing, so the latest shows them all.
    let first =
        args.attempt.unwrap_or(if job.options.output.is_some() || args.tail.is_some() { job.attempt } else { 1 });
    for number in first..=args.attempt.unwrap_or(u32::MAX) {
        if args.follow && job.attempts.len() < number as usize {
            job = client.wait_for(job.id, Some(number)).await?;
        }
        let Some(attempt) = job.attempts.get(number as usize - 1) else {
            ensure!(args.attempt.is_none(), "--attempt: job {} has made {} so far", job.id, job.attempts.len());
            if number == 1 && !args.follow {
                eprintln!("job {} is {}, and has no output", job.id, job.state);
            }
            break;
        };
        if number > first {
            let why = job.attempts[number as usize - 2].reason.as_deref().unwrap_or_default();
            eprintln!("{}--- attempt {number}; the last one ended: {}", among.label, safe(why));
        }
        show_attempt(client, args, &job, attempt, among).await?;
    }
    Ok(())
}

async fn show_attempt(
    client: &Client,
    args: &Args,
    job: &Job,
    attempt: &Attempt,
    among: Among<'_>,
) -> anyhow::Result<()> {
    let with_output = if job.options.runs == Runs::OnEveryNode { attempt.ranks.len() as u32 } else { 1 };
    let ranks = args.rank.map_or(0..with_output, |rank| rank..(rank + 1).min(attempt.ranks.len() as u32));
    let streams = if job.options.split_stderr { &[Stream::Stdout, Stream::Stderr][..] } else { &[Stream::Stdout] };
    let query =
        |rank, stream| OutputQuery { attempt: Some(attempt.number), rank, stream, offset: 0, wait: args.follow };
    let queries = ranks.clone().flat_map(|rank| streams.iter().map(move |&stream| query(rank, stream)));
    let copy = async |mut query: OutputQuery, whole_lines| {
        if let Some(lines) = args.tail {
            query.offset = tail_start(client, job.id, &query, lines).await?;
        }
        copy_among(client, job.id, query, whole_lines, among).await
    };
    if args.follow {
        return try_join_all(queries.map(|query| copy(query, ranks.len() > 1 || !among.label.is_empty())))
            .await
            .map(drop);
    }
    for query in queries {
        if ranks.len() > 1 && query.stream == Stream::Stdout {
            eprintln!("--- rank {} on {}", query.rank, attempt.ranks[query.rank as usize].node);
        }
        copy(query, false).await?;
    }
    Ok(())
}

/// Where the last `lines` begin, within the last two reads' worth. The end is found by doubling and halving.
async fn tail_start(client: &Client, id: JobId, query: &OutputQuery, lines: usize) -> anyhow::Result<u64> {
    let read = async |offset| client.output(id, &OutputQuery { offset, wait: false, ..query.clone() }).await;
    let (mut inside, mut stride) = (read(0).await?.offset, READ_BYTES);
    while !read(inside + stride).await?.bytes.is_empty() {
        (inside, stride) = (inside + stride, 2 * stride);
    }
    while stride > READ_BYTES {
        stride /= 2;
        inside += if read(inside + stride).await?.bytes.is_empty() { 0 } else { stride };
    }
    let mut last = read(inside.saturating_sub(READ_BYTES)).await?;
    last.bytes.extend(read(last.offset + last.bytes.len() as u64).await?.bytes);
    let kept: usize = last.bytes.split_inclusive(|&byte| byte == b'\n').rev().take(lines).map(<[u8]>::len).sum();
    Ok(last.offset + (last.bytes.len() - kept) as u64)
}

/// `whole_lines` keeps the ranks of a gang from cutting into each other's lines.
pub async fn copy(client: &Client, id: JobId, query: OutputQuery, whole_lines: bool) -> anyhow::Result<()> {
    copy_among(client, id, query, whole_lines, Among::default()).await
}

async fn copy_among(
    client: &Client,
    id: JobId,
    mut query: OutputQuery,
    whole_lines: bool,
    among: Among<'_>,
) -> anyhow::Result<()> {
    let (mut held, mut warned) = (Vec::new(), false);
    loop {
        let _turn = OptionFuture::from(among.turns.map(Semaphore::acquire)).await;
        let Output { offset, bytes, complete } = match client.output(id, &query).await {
            Err(ClientError::Refused { status: StatusCode::BAD_GATEWAY, message, .. }) if query.wait => {
                if !std::mem::replace(&mut warned, true) {
                    eprintln!("warning: {}", safe(&message));
                }
                let attempts = client.job(id).await?.attempts;
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                let complete =
                    attempts.iter().any(|attempt| Some(attempt.number) == query.attempt && attempt.ended_at.is_some());
                Output { offset: query.offset, bytes: Vec::new(), complete }
            }
            answer => answer?,
        };
        let last = complete || (bytes.is_empty() && !query.wait);
        if offset > query.offset {
            eprintln!(
                "--- {} bytes were dropped: the node keeps only the latest; --output keeps all",
                offset - query.offset
            );
        }
        query.offset = offset + bytes.len() as u64;
        held.extend(bytes);
        let line_end = held.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let ready =
            held.drain(..if whole_lines && !last && held.len() < HELD_BYTES_MAX { line_end } else { held.len() });
        let mut text = Vec::new();
        for line in ready.as_slice().split_inclusive(|&byte| byte == b'\n') {
            text.extend(among.label.as_bytes().iter().chain(line));
            text.extend((!among.label.is_empty() && !line.ends_with(b"\n")).then_some(b'\n'));
        }
        match query.stream {
            Stream::Stdout => terminal::write(|out| out.write_all(&text))?,
            Stream::Stderr => io::stderr().write_all(&text)?,
        }
        if last {
            return Ok(());
        }
    }
}
