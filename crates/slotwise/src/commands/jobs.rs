//! `slotwise jobs`: the queue.

use std::time::SystemTime;

use slotwise_model::{BudgetPath, JobId, JobState, NodeName, ServiceName, Span, Timestamp, UserName};
use slotwise_server::json::{Job, JobFilter};

use crate::{
    client::with_client,
    terminal::{self, Format, Table, or_dash},
};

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
    /// At most this many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print only their ids
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { all, state, user, budget, name, node, array, held, service, after, limit, quiet, format } = args;
    let filter = JobFilter { all, state, user, budget, name, node, array, held, service, after, limit };
    let jobs = with_client(async |client| Ok(client.jobs(filter).await?))?;
    if quiet {
        return Ok(terminal::print(jobs.iter().map(|job| format!("{}\n", job.id)).collect::<String>())?);
    }
    format.print(&jobs, || table(&jobs, array.is_none()))
}

/// With `folded`, an array has one row for each state of its tasks, under its own id.
pub fn table(jobs: &[Job], folded: bool) -> Table {
    let now = Timestamp::from(SystemTime::now());
    let mut table = Table::new(&["ID", "NAME", "USER", "BUDGET", "STATE", "GPUS", "TIME", "WHERE OR WHY"]);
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
            let ran = alike.iter().map(|job| ran(job, now)).max().unwrap_or_default().rough();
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
                &ran,
                &place,
            ]);
        }
    }
    table
}

fn ran(job: &Job, now: Timestamp) -> Span {
    let each = job.attempts.iter().map(|attempt| attempt.ended_at.unwrap_or(now).since(attempt.started_at));
    each.fold(Span::ZERO, |sum, span| sum + span)
}

fn where_or_why(job: &Job) -> String {
    let nodes = job.attempts.last().filter(|_| job.state != JobState::Pending).map(|attempt| {
        let more = Some(attempt.ranks.len() - 1).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
        format!("{}{}", attempt.ranks[0].node, more.unwrap_or_default())
    });
    let idle = job.idle_for.map(|span| format!("; its GPUs have been idle for {}", span.rough()));
    job.reason.clone().or(nodes).unwrap_or_default() + &idle.unwrap_or_default()
}
