//! The one binary: arguments in, output out.

mod commands;
mod daemon;
mod terminal;
mod timeline;

use std::process::ExitCode;

use clap::Parser;
use slotwise_client::{client, config};

/// A GPU scheduler and control plane whose failovers never stop a job.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    slotwise_rpc::tls::install_provider();
    let Err(error) = Cli::parse().command.run() else { return ExitCode::SUCCESS };
    if daemon::logs_json() {
        tracing::error!("{error:#}");
        return ExitCode::FAILURE;
    }
    // A refusal is one message, with no backtrace even where RUST_BACKTRACE is set.
    format!("error: {error:#}").lines().for_each(|line| eprintln!("{}", terminal::safe(line)));
    ExitCode::FAILURE
}
