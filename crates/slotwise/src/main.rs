//! The one binary: arguments in, output out.

mod commands;
pub mod terminal;

use clap::Parser;

/// A GPU scheduler and control plane whose failovers never stop a job.
#[derive(Parser)]
#[command(version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<commands::Command>,
}

fn main() -> anyhow::Result<()> {
    Cli::parse().command.map_or(Ok(()), commands::Command::run)
}
