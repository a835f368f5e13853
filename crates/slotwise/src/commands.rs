//! The subcommands. Each lives in its own file, with a clap `Args` and a `run`.

mod estimate;
mod forecast;
mod import;
mod plan;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Forecast the next day of demand from its history
    Forecast(forecast::Args),
    /// Estimate how long jobs will run
    Estimate(Box<estimate::Args>),
    /// Turn Slurm's accounting into a workload to simulate
    Import(import::Args),
    /// Lay a problem file's jobs and services over its horizon
    Plan(plan::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Forecast(args) => forecast::run(args),
            Self::Estimate(args) => estimate::run(*args),
            Self::Import(args) => import::run(args),
            Self::Plan(args) => plan::run(args),
        }
    }
}
