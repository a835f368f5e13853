//! `slotwise rollout`: following and steering the change from one version of a service to the next.

use std::time::Duration;

use anyhow::{Context, bail};
use slotwise_api::{AtRevision, Rollout, RolloutState, Service};
use slotwise_client::{Client, with_client};
use slotwise_model::ServiceName;

use crate::terminal::{Format, safe};

const LOOK_INTERVAL: Duration = Duration::from_millis(300);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say how many replicas are updated, and what the rollout waits for
    Status {
        service: ServiceName,
        #[command(flatten)]
        format: Format,
    },
    /// Wait until it is done or paused, and fail if it does
    Wait { service: ServiceName },
    /// Go on with one that has paused at its canary
    Promote { service: ServiceName },
    /// Go back to the last good version
    Undo { service: ServiceName },
}

pub fn run(command: Command) -> anyhow::Result<()> {
    with_client(async |client| {
        let steer = async |name: &ServiceName, verb: &str| {
            let revision = look_up(&client, name).await?.revision;
            client.order(&format!("services/{name}/{verb}"), &AtRevision { revision }).await
        };
        match &command {
            Command::Status { service, format } => {
                let rollout = look_up(&client, service).await?.rollout;
                format.print(&rollout, || describe(&rollout))
            }
            Command::Wait { service } => wait(&client.patient(), service).await,
            Command::Promote { service } => steer(service, "promote").await,
            Command::Undo { service } => steer(service, "undo").await,
        }
    })
}

async fn look_up(client: &Client, name: &ServiceName) -> anyhow::Result<Service> {
    let mut services = client.get::<Vec<Service>>("services").await?.into_iter();
    services
        .find(|service| service.name == *name)
        .with_context(|| format!("there is no service named {name}: see `slotwise services`"))
}

pub async fn wait(client: &Client, name: &ServiceName) -> anyhow::Result<()> {
    let mut told = String::new();
    loop {
        let Service { rollout, error, .. } = look_up(client, name).await?;
        let words = describe(&rollout) + &error.map(|error| format!("{}\n", safe(&error))).unwrap_or_default();
        if rollout.state == RolloutState::Failed {
            bail!("the rollout of {name} {}", words.trim_end());
        } else if words != told {
            eprint!("{name}: {words}");
        }
        if matches!(rollout.state, RolloutState::Done | RolloutState::Paused) {
            return Ok(());
        }
        told = words;
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

pub fn describe(Rollout { state, updated, outdated, reason, canary }: &Rollout) -> String {
    let reason = reason.as_ref().map(|reason| format!("; {}", safe(reason))).unwrap_or_default();
    let canary =
        canary.as_ref().map(|it| format!("Try the new version at http://{}\n", safe(&it.address))).unwrap_or_default();
    format!("{state}, with {updated} updated and {outdated} outdated{reason}\n{canary}")
}
