//! `slotwise logs` of what may be an array. It costs what its tasks that have run cost, however many wait.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, channel::mpsc};
use slotwise_api::{Array, Event, EventQuery, JobFilter};
use slotwise_client::{Client, with_client};
use slotwise_model::{JobId, JobState};
use tokio::sync::Semaphore;

use crate::jobs::logs::{Among, Args, show_job};

/// Past this many running tasks, each waits its turn to be read.
const CALLS_AT_ONCE: usize = 64;
const TASKS_AT_ONCE: usize = 2000;
const PAGE: usize = 500;
const HAVE_RUN: &str = "running,succeeded,failed,cancelled,preempted,timed-out";

pub fn run(args: Args) -> anyhow::Result<()> {
    with_client(async |client| {
        let client = if args.follow { client.patient() } else { client };
        match client.job_unless_array(args.id).await? {
            Some(job) => show_job(&client, &args, job, Among::default()).await,
            None if args.follow => follow(&client, &args).await,
            None => in_turn(&client, &args).await,
        }
    })
}

async fn in_turn(client: &Client, args: &Args) -> anyhow::Result<()> {
    let (mut after, mut has_output) = (None, false);
    loop {
        let tasks = client
            .jobs(JobFilter { all: true, array: Some(args.id), after, limit: Some(PAGE), ..JobFilter::default() })
            .await?;
        let Some(last) = tasks.last() else { break };
        after = Some(last.id);
        for task in tasks.into_iter().filter(|task| task.attempts.len() >= args.attempt.unwrap_or(1) as usize) {
            eprintln!("--- task {} (job {})", task.index.unwrap_or_default(), task.id);
            show_job(client, args, task, Among::default()).await?;
            has_output = true;
        }
    }
    if !has_output {
        eprintln!("no task of array {} has any output", args.id);
    }
    Ok(())
}

async fn follow(client: &Client, args: &Args) -> anyhow::Result<()> {
    let ((found, tasks), turns) = (mpsc::unbounded(), Semaphore::new(CALLS_AT_ONCE));
    let show = async |id| {
        let task = {
            let _turn = turns.acquire().await;
            client.job(id).await?
        };
        let label = &format!("[{}] ", task.index.unwrap_or_default());
        let has_output = task.attempts.len() >= args.attempt.unwrap_or(1) as usize || !task.state.has_ended();
        if has_output { show_job(client, args, task, Among { label, turns: Some(&turns) }).await } else { Ok(()) }
    };
    tokio::try_join!(find_tasks(client, args.id, found), tasks.map(Ok).try_for_each_concurrent(TASKS_AT_ONCE, &show))
        .map(drop)
}

/// Those that have run, and then each as it starts, until the array has ended.
async fn find_tasks(client: &Client, array: JobId, found: mpsc::UnboundedSender<JobId>) -> anyhow::Result<()> {
    let latest: Vec<Event> = client.query("events", &EventQuery { limit: Some(1), ..EventQuery::default() }).await?;
    let mut query = EventQuery {
        after: Some(latest.last().map_or(0, |event| event.number)),
        job: Some(array),
        ..EventQuery::default()
    };
    let mut tasks = client
        .summaries(JobFilter { array: Some(array), state: Some(HAVE_RUN.into()), ..JobFilter::default() })
        .await?;
    tasks.retain(|task| task.node.is_some());
    tasks.sort_by_key(|task| task.state != JobState::Running);
    let mut seen = BTreeSet::new();
    let mut tell = |id| if seen.insert(id) { found.unbounded_send(id) } else { Ok(()) };
    tasks.into_iter().try_for_each(|task| tell(task.id))?;
    loop {
        query.wait = client.get::<Array>(&format!("arrays/{array}")).await?.unfinished > 0;
        let events: Vec<Event> = client.query("events", &query).await?;
        if events.is_empty() && !query.wait {
            return Ok(());
        }
        query.after = events.last().map(|event| event.number).or(query.after);
        events
            .into_iter()
            .filter(|event| event.kind == "started")
            .filter_map(|event| event.job)
            .try_for_each(&mut tell)?;
    }
}
