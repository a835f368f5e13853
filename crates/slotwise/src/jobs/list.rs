//! `slotwise jobs`: the queue.

use slotwise_api::{JobFilter, JobSummary};
use slotwise_client::{Client, with_client};
use slotwise_model::{BudgetPath, JobId, JobState, NodeName, ServiceName, UserName};

use crate::terminal::{self, Format, Table, or_dash};

#[derive(clap::Args)]
pub struct Args {
    /// Jobs that have ended too
    #[arg(long)]
    all: bool,
    /// Only those in these states, like `failed,timed-out`
    #[arg(long, value_name = "STATES")]
    state: Option<String>,
    /// Only this user's
    #[arg(long)]
    user: Option<UserName>,
    /// Only those of this budget, and of those below it
    #[arg(long)]
    budget: Option<BudgetPath>,
    /// Only those with this in their name
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Only those whose latest attempt is on this node
    #[arg(long)]
    node: Option<NodeName>,
    /// This array's tasks, a row for each
    #[arg(long, value_name = "ID")]
    array: Option<JobId>,
    /// Only those that are held
    #[arg(long)]
    held: bool,
    /// The replicas of this service
    #[arg(long)]
    service: Option<ServiceName>,
    /// Only those with a higher id
    #[arg(long, value_name = "ID")]
    after: Option<JobId>,
    /// Those that have ended since then too: a date, a time, or how long ago, like 2d
    #[arg(long, value_name = "WHEN", value_parser = terminal::moment)]
    since: Option<slotwise_model::Timestamp>,
    /// At most this many: the latest or, with --after, the next
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print only their ids
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { all, state, user, budget, name, node, array, held, service, after, since, limit, quiet, format } = args;
    let filter = JobFilter {
        index: None,
        since,
        latest: after.is_none() && limit.is_some_and(|limit| limit <= slotwise_api::PAGE_MAX),
        all: all || since.is_some(),
        state,
        user,
        budget,
        name,
        node,
        array,
        held,
        service,
        after,
        limit,
    };
    with_client(async |client| list(&client, filter, format, quiet).await)
}

pub async fn list(client: &Client, filter: JobFilter, format: Format, quiet: bool) -> anyhow::Result<()> {
    if format.json {
        return Ok(terminal::print_json(&client.jobs(filter).await?)?);
    }
    let (folded, jobs) = (filter.array.is_none(), client.summaries(filter).await?);
    if quiet {
        return Ok(terminal::print(jobs.iter().map(|job| format!("{}\n", job.id)).collect::<String>())?);
    }
    Ok(terminal::print(table(&jobs, folded))?)
}

/// With `folded`, an array has one row for each state of its tasks, under its own id.
fn table(jobs: &[JobSummary], folded: bool) -> Table {
    let mut table = Table::new(&["ID", "NAME", "USER", "BUDGET", "STATE", "GPUS", "SUBMITTED", "TIME", "WHERE OR WHY"]);
    for array in jobs.chunk_by(|one, next| folded && one.array.is_some() && one.array == next.array) {
        let mut tasks: Vec<_> = array.iter().collect();
        tasks.sort_by_key(|task| task.state);
        for alike in tasks.chunk_by(|one, next| one.state == next.state) {
            let (job, count) = (alike[0], alike.len());
            let (id, name) = match job.array.zip(job.index) {
                Some((array, _)) if count > 1 => (array, format!("{} ({count} tasks)", job.name)),
                Some((_, index)) => (job.id, format!("{}[{index}]", job.name)),
                None => (job.id, job.name.clone()),
            };
            let ran = alike.iter().map(|job| job.ran).max().unwrap_or_default().rough();
            let place = if count > 1 && job.state != JobState::Pending {
                job.reason.clone().unwrap_or_default()
            } else {
                where_or_why(job)
            };
            table.row(&[
                &id,
                &name,
                &job.user,
                &or_dash(&job.budget),
                &job.state,
                &(job.nodes * job.gpus),
                &format!("{}Z", &job.submitted_at.to_string()[..16]),
                &ran,
                &place,
            ]);
        }
    }
    table
}

fn where_or_why(job: &JobSummary) -> String {
    let nodes = job.node.as_ref().filter(|_| job.state != JobState::Pending).map(|first| match job.nodes - 1 {
        0 => first.to_string(),
        more => format!("{first} and {more} more"),
    });
    let idle = job.idle_for.map(|span| format!("; its GPUs have been idle for {}", span.rough()));
    job.reason.clone().or(nodes).unwrap_or_default() + &idle.unwrap_or_default()
}
