//! The one binary: arguments in, output out.

mod commands;
pub mod terminal;
mod timeline;

use std::process::ExitCode;

use clap::Parser;

/// A GPU scheduler and control plane whose failovers never stop a job.
#[derive(Parser)]
#[command(version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<commands::Command>,
}

fn main() -> ExitCode {
    let Err(error) = Cli::parse().command.map_or(Ok(()), commands::Command::run) else { return ExitCode::SUCCESS };
    // A refusal is one message, with no backtrace even where RUST_BACKTRACE is set.
    format!("error: {error:#}").lines().for_each(|line| eprintln!("{}", terminal::safe(line)));
    ExitCode::FAILURE
}
