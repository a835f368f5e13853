//! `slotwise submit`: queues a job.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use slotwise_files::runs::read_job_file;
use slotwise_model::{BudgetPath, ClusterName, Cpus, GpuType, Memory, Priority, Span, work::WorkForm};
use slotwise_server::json::{NewJob, Submitted};

use super::{estimate::described_by_flags, show::describe_estimate};
use crate::{
    client::{Client, ClientError, new_key, with_client},
    terminal::{self, safe},
};

#[derive(clap::Args)]
pub struct Args {
    /// On each node, in one block; 0 for none [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = count)]
    gpus: Option<u32>,
    /// A gang: the command runs once on each node [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = count)]
    nodes: Option<u32>,
    /// On each node [default: in proportion to the GPUs]
    #[arg(long, value_name = "N")]
    cpus: Option<Cpus>,
    /// On each node, like 64G [default: in proportion to the GPUs]
    #[arg(long, visible_alias = "mem", value_name = "SIZE")]
    memory: Option<Memory>,
    /// The GPU types that will do [default: any]
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    gpu_type: Vec<GpuType>,
    /// The clusters that will do, or `any`. It starts in whichever can start it first [default: yours]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    cluster: Vec<ClusterName>,
    /// [default: the program's]
    #[arg(long)]
    name: Option<String>,
    /// Who pays. Where budgets exist, a job with none is free and unprotected
    #[arg(long, value_name = "NAME")]
    budget: Option<BudgetPath>,
    /// From 1 to 10; higher goes first within its budget [default: 5]
    #[arg(long, value_name = "N")]
    priority: Option<Priority>,
    /// Of each attempt, like 90s, 2h or 14d. A job with one can start sooner [default: none]
    #[arg(long, value_name = "DURATION")]
    time_limit: Option<Span>,
    /// How long each attempt is safe from preemption; 0 is free of charge [default: all of it]
    #[arg(long, value_name = "DURATION")]
    min_runtime: Option<Span>,
    /// Requeue it after a preemption or the loss of a node
    #[arg(long)]
    resumable: bool,
    /// From SIGTERM to SIGKILL [default: 2m]
    #[arg(long, value_name = "DURATION")]
    grace: Option<Span>,
    /// Stop it as hung once no rank has written any output for this long; requeue it if --resumable
    #[arg(long, value_name = "DURATION")]
    progress_timeout: Option<Span>,
    /// Append the output to this file; %j is the job, %N the node, %u the user [default: the agent keeps it]
    #[arg(long, value_name = "FILE")]
    output: Option<String>,
    /// Run in this container image
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// A folder of the node that the container needs, at the same path
    #[arg(long, value_name = "PATH", requires = "image")]
    mount: Vec<String>,
    /// Submitting again with the same key, within a day, makes no second job
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
    /// The program and its arguments. It runs in this folder, with this environment
    #[arg(required_unless_present = "file", trailing_var_arg = true)]
    command: Vec<String>,
    /// A job file, as `slotwise estimate` reads. Flags override it
    #[arg(long, value_name = "FILE.toml", conflicts_with = "WorkForm")]
    file: Option<PathBuf>,
    #[command(flatten)]
    work: WorkForm,
}

fn count(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|&count| count <= 1_000_000).ok_or("write a whole number from 0 to 1000000")
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let key = args.idempotency_key.clone();
    let job = NewJob { predict: true, ..new_job(args)? };
    let Submitted { id, expected_wait, estimate, .. } = with_client(async |client| submit(&client, &job, key).await)?;
    terminal::print(format_args!("{id}\n"))?;
    if let Some(estimate) = estimate {
        let start = match expected_wait {
            Some(wait) if wait < Span::from_secs(1) => "starts now".into(),
            Some(wait) => format!("should start in {}", wait.rough()),
            None => "is queued".to_string(),
        };
        eprintln!("job {id} {start}; it should run for {}", safe(&describe_estimate(&estimate)));
    }
    Ok(())
}

/// Fills in what the flags leave open from the job file.
fn read_file(path: &Path, args: &mut Args) -> anyhow::Result<()> {
    let (file, work) = read_job_file(path)?;
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    let (place, nodes) = (path.display(), args.nodes.unwrap_or(1).max(1));
    if let (None, Some(total)) = (args.gpus, file.gpus) {
        ensure!(total.is_multiple_of(nodes), "{place}: its {total} GPUs do not divide among {nodes} nodes");
        args.gpus = Some(total / nodes);
    }
    if args.gpu_type.is_empty() {
        args.gpu_type
            .extend(given(file.gpu_type).map(|name| name.parse::<GpuType>()).transpose().context(place.to_string())?);
    }
    if args.command.is_empty() {
        let script =
            given(file.command).with_context(|| format!("{place} has no `command`: add one, or give it after --"))?;
        args.command = vec!["sh".into(), "-c".into(), script];
    }
    (args.name, args.time_limit, args.work) =
        (args.name.take().or(given(file.name)), args.time_limit.or(file.time_limit), work);
    Ok(())
}

pub fn new_job(mut args: Args) -> anyhow::Result<NewJob> {
    described_by_flags(&args.work)?;
    if let Some(path) = args.file.take() {
        read_file(&path, &mut args)?;
    }
    let folder = std::env::current_dir().context("cannot tell the current folder: has it been removed?")?;
    let folder = folder
        .into_os_string()
        .into_string()
        .map_err(|path| anyhow!("the name of the folder {path:?} is not UTF-8"))?;
    let env = std::env::vars_os().filter_map(|(name, value)| {
        let variable = name.to_str().zip(value.to_str()).map(|(name, value)| (name.into(), value.into()));
        if variable.is_none() {
            eprintln!("warning: the job will not have the variable {name:?}, which is not UTF-8");
        }
        variable
    });
    Ok(NewJob {
        command: args.command,
        name: args.name,
        folder: Some(folder),
        env: env.collect(),

        output: args.output,
        image: args.image,
        mounts: args.mount,
        nodes: args.nodes,
        gpus: args.gpus,
        cpus: args.cpus,
        memory: args.memory,
        gpu_types: args.gpu_type,
        clusters: args.cluster,
        priority: args.priority,
        time_limit: args.time_limit,
        min_runtime: args.min_runtime,
        resumable: args.resumable,
        grace: args.grace,
        progress_timeout: args.progress_timeout,
        budget: args.budget,
        work: args.work,
        ..NewJob::default()
    })
}

pub async fn submit(client: &Client, job: &NewJob, key: Option<String>) -> anyhow::Result<Submitted> {
    let key = key.map_or_else(new_key, Ok)?;
    let submitted = client.submit(job, &key).await.map_err(|error| match error {
        ClientError::Unreachable { .. } => {
            anyhow!(
                "{error}.\nThe job may have been accepted. To be sure of just one, repeat with --idempotency-key {key}"
            )
        }
        other => other.into(),
    })?;
    submitted.warnings.iter().for_each(|warning| eprintln!("warning: {}", safe(warning)));
    Ok(submitted)
}
