//! `slotwise run`: submits a job, shows its output, and exits as it does.

use std::{convert::Infallible, time::Duration};

use rustix::fs::FileType;
use slotwise_steps::Allocation;

use anyhow::ensure;
use slotwise_api::{Cancellation, Job, NewJob};
use slotwise_client::{Client, with_client};
use slotwise_model::{JobId, JobState};

use crate::{
    daemon::termination,
    jobs::{
        attach, explain, job_file, logs,
        submit::{new_job, submit},
        wait::{exit_code, outcome},
    },
    terminal::fail_if_output_is_cut,
};

#[derive(clap::Args)]
#[group(id = "run")]
pub struct Args {
    #[command(flatten)]
    job: super::submit::Args,
    /// Leave standard input alone. Otherwise a pipe or a file goes to the command
    #[arg(long, short = 'n')]
    no_input: bool,
}

/// A job that starts sooner than this needs no explanation.
const EXPLAIN_WAIT_AFTER: Duration = Duration::from_secs(1);
/// As a shell gives for SIGINT.
const INTERRUPTED: i32 = 130;

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { job: args, no_input } =
        args.job.file.clone().map_or(Ok(args), |path| job_file::arguments_with(&path))?;
    // The job has not been seen to succeed.
    fail_if_output_is_cut(true);
    let code = with_client(async |client| {
        let (client, key) = (client.patient(), args.idempotency_key.clone());
        let job = new_job(&client, args).await?;
        ensure!(job.array.is_none(), "`run` follows one job: for an array use `submit`, then `logs -f` and `wait`");
        let takes_input = !no_input && !job.pty && has_input();
        let job = NewJob { takes_input, split_stderr: job.output.is_none() && !job.pty, ..job };
        // From before the job exists, or an early Ctrl-C would leave it behind.
        let interrupted = termination()?;
        let id = submit(&client, &job, key).await?.id;
        let mut following = Box::pin(async {
            await_start(&client, id).await?;
            if job.pty {
                return Ok(None);
            }
            tokio::select! {
                ended = follow(&client, id) => ended.map(Some),
                never = send_input(&client, id), if takes_input => match never {},
            }
        });
        tokio::select! {
            ended = &mut following => return match ended? {
                Some(job) => Ok(exit_code(&job)),
                None => attach::session(&client, id, 1, false).await,
            },
            () = interrupted => eprintln!("cancelling job {id}; Ctrl-C again leaves it to stop by itself"),
        }
        client.order("jobs/cancel", &Cancellation { jobs: vec![id] }).await?;
        tokio::select! {
            job = following => job.map(|_| INTERRUPTED),
            () = termination()? => Ok(INTERRUPTED),
        }
    })?;
    std::process::exit(code)
}

/// A terminal is left alone, or a job in the background would be suspended for reading it.
fn has_input() -> bool {
    let kind = rustix::fs::fstat(std::io::stdin()).map(|stat| FileType::from_raw_mode(stat.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::RegularFile | FileType::Socket))
}

async fn send_input(client: &Client, id: JobId) -> Infallible {
    let sent = async { anyhow::Ok(Allocation::new(client.access(id).await?)?.feed(tokio::io::stdin()).await?) };
    if let Err(why) = sent.await
        // A command that reads nothing may have ended meanwhile.
        && tokio::time::timeout(EXPLAIN_WAIT_AFTER, client.wait_for(id, None)).await.is_err()
    {
        eprintln!("warning: job {id} gets no input: {why:#}");
    }
    std::future::pending().await
}

async fn await_start(client: &Client, id: JobId) -> anyhow::Result<()> {
    if tokio::time::timeout(EXPLAIN_WAIT_AFTER, client.wait_for(id, Some(1))).await.is_err() {
        eprint!("{}", explain::lines(&client.get(&format!("jobs/{id}/explanation")).await?));
        client.wait_for(id, Some(1)).await?;
    }
    Ok(())
}

async fn follow(client: &Client, id: JobId) -> anyhow::Result<Job> {
    logs::show(client, &logs::Args { id, follow: true, attempt: None, rank: None, tail: None }).await?;
    let job = client.wait_for(id, None).await?;
    // A command that simply failed has said so itself.
    let code_says_it_all =
        job.state == JobState::Failed && job.options.nodes == 1 && job.exit_code.is_some_and(|code| code != 127);
    if job.state != JobState::Succeeded && !code_says_it_all {
        eprintln!("{}", outcome(&job));
    }
    Ok(job)
}
