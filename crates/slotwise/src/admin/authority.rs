//! `slotwise authority`: showing the certificate authority, and replacing it while jobs run.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use slotwise_api::{self as api, Node, NodeState, Status};
use slotwise_certificates::{Authority, fingerprint};
use slotwise_client::{Client, with_client, write_private};

use crate::{
    admin::init::read_authority,
    terminal::{self, joined},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the certificates to trust, which are no secret
    Show,
    /// Put a new authority into the file, beside the old one. Then restart each replica with that file
    Replace(File),
    /// Take the old authority out of the file, once all have the new one. Then restart each replica again
    Retire {
        #[command(flatten)]
        file: File,
        /// Even though some nodes lack the new one. They will need new join tokens
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct File {
    /// The file that the replicas run with
    #[arg(long, default_value = "authority.pem", value_name = "FILE")]
    authority: PathBuf,
}

pub fn run(command: Command) -> anyhow::Result<()> {
    with_client(async |client| match command {
        Command::Show => Ok(terminal::print(client.get::<api::Authority>("authority").await?.pem)?),
        Command::Replace(File { authority: path }) => {
            let authority = read_authority(&path)?;
            ensure!(
                authority.trusted().len() == 1,
                "a replacement is under way: run `slotwise authority retire` first"
            );
            require_on_replicas(&client, &authority).await?;
            write_private(&path, &authority.replaced()?.to_pem())?;
            eprintln!("Copy {} to each replica, and restart them one at a time.", path.display());
            eprintln!("Then run `slotwise authority retire`. Until then the old authority is trusted too.");
            Ok(())
        }
        Command::Retire { file: File { authority: path }, force } => {
            let authority = read_authority(&path)?;
            ensure!(authority.trusted().len() > 1, "there is no old authority: run `slotwise authority replace` first");
            require_on_replicas(&client, &authority).await?;
            let (nodes, own): (Vec<Node>, _) = (client.get("nodes").await?, Some(known_as(&authority)));
            let behind = nodes.iter().filter(|node| node.state != NodeState::Revoked && node.authority != own);
            let behind = Vec::from_iter(behind.map(|node| &node.name));
            ensure!(
                force || behind.is_empty(),
                "these nodes have not been heard with the new authority: {}. Wait for them, or give --force",
                joined(behind)
            );
            write_private(&path, &authority.without_previous().to_pem())?;
            eprintln!("Copy {} to each replica, and restart them one at a time.", path.display());
            Ok(())
        }
    })
}

fn known_as(authority: &Authority) -> String {
    format!("{:032x}", fingerprint(&authority.trusted()))
}

/// A replica that is two steps behind could not talk to the others.
async fn require_on_replicas(client: &Client, authority: &Authority) -> anyhow::Result<()> {
    for replica in client.get::<Status>("status").await?.replicas {
        let health = client.health(&replica.api).await;
        let health = health.with_context(|| format!("start {}, or remove it: it does not answer", replica.name))?;
        let cure = "copy the file there, and restart it";
        ensure!(health.authority == known_as(authority), "{} does not run with this file: {cure}", replica.name);
    }
    Ok(())
}
