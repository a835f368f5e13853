//! `slotwise update`, `retry`, `cancel` and their kin: changing jobs that have been submitted.

use slotwise_api::{Cancellation, Hold, Prioritization, Protection, Release, Requeue, Retry};
use slotwise_client::{new_key, with_client};
use slotwise_model::{Changes, JobId, NodeRange, Priority, Span};

#[derive(clap::Args)]
pub struct Ids {
    /// Jobs, or arrays
    #[arg(required = true, value_name = "ID")]
    pub ids: Vec<JobId>,
}

#[derive(clap::Args)]
pub struct CancelArgs {
    #[command(flatten)]
    jobs: Ids,
    /// Kill them, with no grace
    #[arg(long)]
    now: bool,
}

pub fn cancel(CancelArgs { jobs, now }: CancelArgs) -> anyhow::Result<()> {
    let path = if now { "jobs/kill" } else { "jobs/cancel" };
    with_client(async |client| client.order(path, &Cancellation { jobs: jobs.ids }).await)
}

#[derive(clap::Args)]
pub struct RequeueArgs {
    id: JobId,
    /// Keep it back until `slotwise release`
    #[arg(long)]
    held: bool,
}

pub fn requeue(RequeueArgs { id, held }: RequeueArgs) -> anyhow::Result<()> {
    with_client(async |client| {
        let attempt = client.job(id).await?.attempt;
        client.order(&format!("jobs/{id}/requeue"), &Requeue { attempt, held }).await
    })
}

#[derive(clap::Args)]
pub struct HoldArgs {
    #[command(flatten)]
    jobs: Ids,
    /// Why, for whoever asks
    #[arg(long, default_value = "", hide_default_value = true)]
    note: String,
}

pub fn hold(HoldArgs { jobs, note }: HoldArgs) -> anyhow::Result<()> {
    with_client(async |client| client.order("jobs/hold", &Hold { jobs: jobs.ids, note }).await)
}

pub fn release(Ids { ids }: Ids) -> anyhow::Result<()> {
    with_client(async |client| client.order("jobs/release", &Release { jobs: ids }).await)
}

#[derive(clap::Args)]
pub struct PrioritizeArgs {
    #[command(flatten)]
    jobs: Ids,
    /// From 1 to 10; higher goes first within its budget
    #[arg(long, value_name = "N")]
    priority: Priority,
}

pub fn prioritize(PrioritizeArgs { jobs, priority }: PrioritizeArgs) -> anyhow::Result<()> {
    with_client(async |client| client.order("jobs/prioritize", &Prioritization { jobs: jobs.ids, priority }).await)
}

#[derive(clap::Args)]
pub struct ProtectArgs {
    id: JobId,
    /// Replaces `max_min_runtime` for this job, like 3d or `never`
    #[arg(value_name = "DURATION")]
    up_to: Span,
}

pub fn protect(args: ProtectArgs) -> anyhow::Result<()> {
    with_client(async |client| {
        client.order(&format!("jobs/{}/protect", args.id), &Protection { up_to: args.up_to }).await
    })
}

#[derive(clap::Args)]
pub struct UpdateArgs {
    /// A job, or an array
    id: JobId,
    #[command(flatten)]
    changes: Changes,
    /// A number, or a range like 2-8
    #[arg(long = "nodes", value_name = "N")]
    node_range: Option<NodeRange>,
}

pub fn update(UpdateArgs { id, changes, node_range }: UpdateArgs) -> anyhow::Result<()> {
    let changes = Changes { nodes: node_range.map(|it| it.least), max_nodes: node_range.map(|it| it.most), ..changes };
    anyhow::ensure!(
        changes != Changes::default(),
        "say what to change, like --time-limit 4h: see `slotwise update --help`"
    );
    with_client(async |client| client.order(&format!("jobs/{id}/update"), &changes).await)
}

#[derive(clap::Args)]
pub struct RetryArgs {
    /// A job, or an array
    id: JobId,
    /// Only the tasks that did not succeed
    #[arg(long)]
    failed: bool,
}

pub fn retry(RetryArgs { id, failed }: RetryArgs) -> anyhow::Result<()> {
    let retried = with_client(async |client| Ok(client.retry(id, &Retry { failed }, &new_key()?).await?))?;
    Ok(crate::terminal::print(format_args!("{}\n", retried.wait_for))?)
}
