//! `slotwise token`: lets another user in.

use std::path::PathBuf;

use anyhow::ensure;
use slotwise_model::UserName;
use slotwise_server::json::{IssuedToken, NewToken};

use crate::{client::with_client, config::Config, terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token for a user, and print it
    Create {
        user: UserName,
        /// Let them do everything
        #[arg(long)]
        admin: bool,
        /// Write a whole client.toml for them instead
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
}

pub fn run(Command::Create { user, admin, config }: Command) -> anyhow::Result<()> {
    if let Some(path) = &config {
        ensure!(!path.exists(), "{} exists, and may hold a token that is still needed: give another", path.display());
    }
    with_client(async |client| {
        let IssuedToken { token } = client.post("tokens", &NewToken { user, admin }).await?;
        match config {
            Some(path) => Config::new(token, client.config().replicas.clone()).write(&path),
            None => Ok(terminal::print(format_args!("{}\n", token.0))?),
        }
    })
}
