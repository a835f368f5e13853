//! `slotwise jobs`, `cancel` and `protect`: the queue.

use std::time::SystemTime;

use slotwise_model::{JobId, ServiceName, Span, Timestamp, UserName};
use slotwise_server::json::{Cancellation, Job, JobFilter, Protection};

use crate::{
    client::with_client,
    terminal::{Format, Table, or_dash},
};

#[derive(clap::Args)]
pub struct Args {
    /// Jobs that have ended too
    #[arg(long)]
    all: bool,
    /// Only this user's
    #[arg(long)]
    user: Option<UserName>,
    /// The replicas of this service
    #[arg(long)]
    service: Option<ServiceName>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let filter = JobFilter { all: args.all, user: args.user, service: args.service };
    let jobs: Vec<Job> = with_client(async |client| Ok(client.query("jobs", &filter).await?))?;
    args.format.print(&jobs, || {
        let now = Timestamp::from(SystemTime::now());
        let mut table = Table::new(&["ID", "NAME", "USER", "BUDGET", "STATE", "GPUS", "TIME", "WHERE OR WHY"]);
        for job in &jobs {
            let ran = job.attempts.iter().map(|attempt| attempt.ended_at.unwrap_or(now).since(attempt.started_at));
            let ran = ran.fold(Span::ZERO, |sum, span| sum + span).rough();
            let nodes = job.attempts.last().filter(|_| job.state != slotwise_model::JobState::Pending).map(|attempt| {
                let more =
                    Some(attempt.ranks.len() - 1).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
                format!("{}{}", attempt.ranks[0].node, more.unwrap_or_default())
            });
            let (budget, place) = (or_dash(&job.budget), job.reason.clone().or(nodes).unwrap_or_default());
            let idle = job.idle_for.map(|span| format!("; its GPUs have been idle for {}", span.rough()));
            let place = place + &idle.unwrap_or_default();
            table.row(&[&job.id, &job.name, &job.user, &budget, &job.state, &(job.nodes * job.gpus), &ran, &place]);
        }
        table
    })
}

#[derive(clap::Args)]
pub struct CancelArgs {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<JobId>,
}

pub fn cancel(args: CancelArgs) -> anyhow::Result<()> {
    with_client(async |client| client.order("jobs/cancel", &Cancellation { jobs: args.ids }).await)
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
