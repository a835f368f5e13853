//! The subcommands. Each lives in its own file, with a clap `Args` and a `run`.

mod forecast;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Forecast the next day of demand from its history
    Forecast(forecast::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Forecast(args) => forecast::run(args),
        }
    }
}
