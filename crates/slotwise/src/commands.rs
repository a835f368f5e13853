//! The subcommands. Each lives in its own file, with a clap `Args` and a `run`.

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {}
    }
}
