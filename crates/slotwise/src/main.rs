//! The one binary: arguments in, output out.

use clap::Parser;

/// A GPU scheduler and control plane whose failovers never stop a job.
#[derive(Parser)]
#[command(version)]
struct Cli {}

fn main() -> anyhow::Result<()> {
    Cli::parse();
    Ok(())
}
