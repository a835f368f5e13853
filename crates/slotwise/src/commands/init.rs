//! `slotwise init`: founds a control plane.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use slotwise_consensus::Genesis;
use slotwise_model::{ControlPlaneId, UserName};
use slotwise_server::Token;

use crate::config::{Config, host_and_port};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of the first replica. The others start with empty folders, and join it
    #[arg(long)]
    dir: PathBuf,
    /// The API address that each replica will have
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',', value_parser = host_and_port)]
    api: Vec<String>,
    /// Where to write the first admin's token, with those addresses
    #[arg(long, default_value = "client.toml", value_name = "FILE")]
    config: PathBuf,
    /// The first admin [default: $USER]
    #[arg(long)]
    user: Option<UserName>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.config.display();
    ensure!(!args.config.exists(), "{config} exists, and may hold a token that is still needed: give another --config");
    Config::new(found(&args.dir, args.user)?, args.api).write(&args.config)?;
    eprintln!("Wrote {config}. Now start `slotwise server --dir {}`, and then the other replicas.", args.dir.display());
    Ok(())
}

/// Licenses `folder` to begin a control plane, and returns its first admin's token.
pub fn found(folder: &Path, founder: Option<UserName>) -> anyhow::Result<Token> {
    let founder = founder.or_else(|| std::env::var("USER").ok()?.parse().ok()).unwrap_or("admin".parse()?);
    let token = Token::generate()?;
    Genesis { id: ControlPlaneId(getrandom::u64()?), founder, token: token.digest() }.write(folder)?;
    Ok(token)
}
