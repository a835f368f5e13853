//! An operator's part in replacing replicas and their authority, as `docs/replicas.md` has it.

use std::process::Stdio;

use rustix::process::Signal;
use slotwise_api as api;
use slotwise_client::Client;
use slotwise_local::sandbox::{AUTHORITY, REPLICAS, Sandbox, replica_name};
use tokio::process::Command;

use crate::{
    traffic::CLUSTERS,
    witness::{until, until_replicated},
};

pub async fn until_moved(client: &Client, rpc: &str) -> anyhow::Result<()> {
    until(async || {
        let replicas = client.get::<api::Status>("status").await?.replicas;
        let Some(moved) = replicas.iter().find(|replica| replica.rpc == rpc) else { return Ok(false) };
        Ok(client.health(&moved.api).await.is_ok_and(|health| health.nodes_linked >= CLUSTERS.len()))
    })
    .await?;
    until_replicated(client).await
}

pub async fn replace_authority(sandbox: &Sandbox, client: &Client) -> anyhow::Result<()> {
    let config = sandbox.home("operator.toml");
    client.config_with(client.in_use().1).write(&config)?;
    for step in ["replace", "retire"] {
        // It is refused until everyone is ready for it.
        until(async || {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["authority", step, "--authority"]).arg(sandbox.home(AUTHORITY));
            Ok(command.env("SLOTWISE_CONFIG", &config).stderr(Stdio::null()).status().await?.success())
        })
        .await?;
        for name in (0..REPLICAS).map(replica_name) {
            let old = sandbox.signal(&name, Signal::TERM);
            until(async || Ok(sandbox.pid(&name).is_some_and(|pid| Some(pid) != old))).await?;
            until_replicated(client).await?;
        }
    }
    Ok(())
}
