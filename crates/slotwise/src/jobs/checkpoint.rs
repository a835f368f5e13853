//! `slotwise checkpoint`: a job's word that its work is safe.

use std::time::Duration;

use anyhow::Context;
use slotwise_api::Checkpoint;
use slotwise_client::{Client, Config, block_on, own_job};

/// Training waits for this, and may be in its grace.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// It has loaded its checkpoint, and is at work again
    #[arg(long)]
    loaded: bool,
}

/// A failure of the control plane must not fail a script, so that is only a warning.
pub fn run(Args { loaded }: Args) -> anyhow::Result<()> {
    let own = own_job().context("this is not inside a job: call it from the job's own script")?;
    let (path, notice) = (format!("jobs/{}/checkpoint", own.job), Checkpoint { attempt: own.attempt, loaded });
    let client = Client::new(Config::of_session(own.session))?;
    let told = block_on(async { tokio::time::timeout(PATIENCE, client.order(&path, &notice)).await? });
    told.unwrap_or_else(|why| eprintln!("warning: the control plane was not told of the checkpoint: {why}"));
    Ok(())
}
