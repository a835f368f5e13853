//! `slotwise simulate`: what the scheduler would do with a workload, on a virtual clock.

use std::{
    fmt,
    fs::{self, File},
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use slotwise_files::is_same_file;
use slotwise_model::{Span, Timestamp};
use slotwise_sim::{Failures, Figures, Outcome, Strategy, Workload, report, simulate};

use crate::terminal::{self, Table};

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file of nodes, budgets and services, which names a CSV file of jobs
    workload: PathBuf,
    /// Who plans
    #[arg(long, value_enum, ignore_case = true, default_value_t = Policy::Horizon)]
    policy: Policy,
    /// Run Slotwise and its rivals, and set their figures beside it
    #[arg(long)]
    compare: bool,
    /// The run times that the planner goes by
    #[arg(long, value_enum, ignore_case = true, default_value_t = Estimates::Learned)]
    estimates: Estimates,
    /// Fail each node at random, this long apart on average, like 30d
    #[arg(long, value_name = "DURATION", value_parser = at_least_a_minute)]
    fail_nodes_every: Option<Span>,
    /// How long a failed node is out of service
    #[arg(long, value_name = "DURATION", default_value = "1h", requires = "fail_nodes_every")]
    repair_time: Span,
    /// How often a resumable job saves the work that a failure would lose
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = at_least_a_minute, requires = "fail_nodes_every")]
    checkpoint_every: Span,
    /// Let each resumable gang run on as few as half its nodes, at that part of its speed
    #[arg(long)]
    flexible_gangs: bool,
    /// Write what ran where and when under `--policy`
    #[arg(long, value_name = "FILE.csv")]
    schedule: Option<PathBuf>,
    /// Write a self-contained page with the GPU timeline, utilization and waits
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Policy {
    /// Slotwise's own
    Horizon,
    /// The same without its search over the horizon
    Line,
    /// A model of a well-tuned Slurm, with an autoscaler that reacts to demand
    Tuned,
    /// Fair share, reservations and backfill, with no preemption; each service keeps its peak
    Backfill,
    /// Order of arrival with no overtaking; each service keeps its peak
    Fifo,
}

fn at_least_a_minute(text: &str) -> Result<Span, &'static str> {
    text.parse().ok().filter(|&span| span >= Span::from_mins(1)).ok_or("give a minute or more, like 12h or 30d")
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Estimates {
    /// Only limits and contracts
    None,
    /// What it learns from the jobs that have ended, as on a live control plane
    Learned,
    /// The true durations, which no real scheduler knows
    Perfect,
}

#[derive(Serialize)]
struct Json<'a> {
    version: u32,
    policy: Strategy,
    #[serde(flatten)]
    figures: &'a Figures,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    compared: Vec<Json<'a>>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let estimates = match args.estimates {
        Estimates::None => slotwise_sim::Estimates::None,
        Estimates::Learned => slotwise_sim::Estimates::Learned,
        Estimates::Perfect => slotwise_sim::Estimates::Perfect,
    };
    let failures = args.fail_nodes_every.map(|every| Failures {
        every,
        repair: args.repair_time,
        checkpoint_every: args.checkpoint_every,
    });
    let workload =
        Workload { estimates, failures, flexible_gangs: args.flexible_gangs, ..Workload::read(&args.workload)? };
    for path in [&args.schedule, &args.report].into_iter().flatten() {
        check_output(path, &workload).with_context(|| cannot_write(path))?;
    }
    if let (Some(schedule), Some(report)) = (&args.schedule, &args.report) {
        ensure!(!is_same_file(schedule, report), "give --schedule and --report different files");
    }

    let chosen = match args.policy {
        Policy::Horizon => Strategy::Horizon,
        Policy::Line => Strategy::Line,
        Policy::Tuned => Strategy::Tuned,
        Policy::Backfill => Strategy::Backfill,
        Policy::Fifo => Strategy::Fifo,
    };
    let others = [Strategy::Horizon, Strategy::Tuned, Strategy::Backfill, Strategy::Fifo].into_iter();
    let policies = [chosen].into_iter().chain(others.filter(|&other| args.compare && other != chosen));
    let outcomes = policies.map(|policy| simulate_in_view(&workload, policy)).collect::<anyhow::Result<Vec<_>>>()?;

    if let Some(path) = &args.schedule {
        let written =
            File::create(path).and_then(|file| outcomes[0].schedule.write_csv(&workload, BufWriter::new(file)));
        written.with_context(|| cannot_write(path))?;
    }
    if let Some(path) = &args.report {
        let title = args.workload.file_stem().unwrap_or_default().to_string_lossy();
        fs::write(path, report::html(&title, &workload, &outcomes)).with_context(|| cannot_write(path))?;
    }
    if args.json {
        let mut each = outcomes.iter().map(|Outcome { policy, figures, .. }| Json {
            version: 1,
            policy: *policy,
            figures,
            compared: Vec::new(),
        });
        let first = each.next().expect("one policy was chosen");
        return Ok(terminal::print_json(&Json { compared: each.collect(), ..first })?);
    }
    let (jobs, gpus) = (workload.jobs.len(), workload.gpus());
    let length = workload.end.since(Timestamp::EPOCH);
    Ok(terminal::print(format_args!("{jobs} jobs on {gpus} simulated GPUs, over {length}\n\n{}", table(&outcomes)))?)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Fails before the wait rather than after it, and empties nothing yet.
fn check_output(path: &Path, workload: &Workload) -> anyhow::Result<()> {
    File::options().create(true).append(true).open(path)?;
    let is_input = workload.sources.iter().any(|source| is_same_file(source, path));
    ensure!(!is_input, "it is one of the workload's own files: choose another name");
    Ok(())
}

/// The bar shows only on a terminal.
fn simulate_in_view(workload: &Workload, policy: Strategy) -> anyhow::Result<Outcome> {
    let style = ProgressStyle::with_template("{prefix:>8} {wide_bar} {percent:>3}%  {eta} left")?;
    let bar =
        ProgressBar::new(workload.end.as_millis().unsigned_abs()).with_style(style).with_prefix(policy.to_string());
    let outcome = simulate(workload, policy, |now| bar.set_position(now.as_millis().unsigned_abs()));
    bar.finish_and_clear();
    Ok(outcome?)
}

fn table(outcomes: &[Outcome]) -> Table {
    let names: Vec<String> = outcomes.iter().map(|outcome| outcome.policy.to_string().to_uppercase()).collect();
    let mut table = Table::new(&["FIGURE"].into_iter().chain(names.iter().map(String::as_str)).collect::<Vec<_>>());
    for (figure, values) in Figures::side_by_side(outcomes.iter().map(|outcome| &outcome.figures)) {
        let values = values.iter().map(|value| value as &dyn fmt::Display);
        table.row(&[&figure as &dyn fmt::Display].into_iter().chain(values).collect::<Vec<_>>());
    }
    table
}
