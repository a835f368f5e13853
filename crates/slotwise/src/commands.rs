//! The subcommands. Each lives in its own file, with a clap `Args` and a `run`.

mod estimate;
mod forecast;
mod import;
mod plan;
mod simulate;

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
    /// Run a workload through the scheduler on a virtual clock
    Simulate(simulate::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Forecast(args) => forecast::run(args),
            Self::Estimate(args) => estimate::run(*args),
            Self::Import(args) => import::run(args),
            Self::Plan(args) => plan::run(args),
            Self::Simulate(args) => simulate::run(args),
        }
    }
}
