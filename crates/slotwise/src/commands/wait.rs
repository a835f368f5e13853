//! `slotwise wait`: returns when jobs have ended.

use anyhow::ensure;
use slotwise_model::{JobId, JobState};
use slotwise_server::json::Job;

use crate::{client::with_client, terminal::safe};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<JobId>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    with_client(async |client| {
        let (client, mut jobs) = (client.patient(), Vec::new());
        // A mistyped id is refused now, not after hours of waiting for the others.
        for &id in &args.ids {
            jobs.push(client.job(id).await?);
        }
        let mut unsuccessful = 0;
        for job in jobs {
            let job = if job.state.has_ended() { job } else { client.wait_for(job.id, None).await? };
            if job.state != JobState::Succeeded {
                eprintln!("{}", outcome(&job));
                unsuccessful += 1;
            }
        }
        ensure!(unsuccessful == 0, "{unsuccessful} of {} did not succeed", args.ids.len());
        Ok(())
    })
}

pub fn outcome(job: &Job) -> String {
    let why = job.reason.as_ref().map(|reason| format!(": {}", safe(reason))).unwrap_or_default();
    format!("job {} ended as {}{why}", job.id, job.state)
}
