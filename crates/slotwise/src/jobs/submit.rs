//! `slotwise submit`: queues a job.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use slotwise_api::{NewJob, Script, Submitted};
use slotwise_client::{Client, ClientError, new_key, own_folder, own_umask, variables_for_new_job, with_client};
use slotwise_files::Source;
use slotwise_model::{NodeRange, Span};
use slotwise_slurm::{BatchScript, is_batch_script};

use crate::{
    jobs::{explain, job_file, show::describe_estimate},
    offline::estimate::described_by_flags,
    terminal::{Format, safe},
};

#[derive(clap::Args)]
pub struct SubmitArgs {
    #[command(flatten)]
    job: Args,
    /// Submit nothing, and say when it would start, and what would start it sooner
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: NewJob,
    /// Submitting again with the same key, within a day, makes no second job
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
    /// A gang: the command runs once on each node. With a range like 2-8, a --resumable one takes what it can get [default: 1]
    #[arg(long = "nodes", value_name = "N", allow_negative_numbers = true)]
    node_range: Option<NodeRange>,
    /// The folder to run in [default: this one]
    #[arg(long, value_name = "FOLDER")]
    chdir: Option<String>,
    /// Set a variable, or with NAME alone pass yours on
    #[arg(long = "env", value_name = "NAME=VALUE")]
    variables: Vec<String>,
    /// Pass on none of your variables, but for those of --env
    #[arg(long)]
    clean_env: bool,
    /// A TOML file whose keys are these flags, and `command`. Flags override it
    #[arg(long, value_name = "FILE.toml")]
    pub file: Option<PathBuf>,
    /// The command is a script, in the language of its #! line. It is copied now, so later changes do not reach the job
    #[arg(long = "script")]
    copy: bool,
}

pub fn run(args: SubmitArgs) -> anyhow::Result<()> {
    let SubmitArgs { job: args, dry_run, format } =
        args.job.file.clone().map_or(Ok(args), |path| job_file::arguments_with(&path))?;
    with_client(async |client| {
        let key = args.idempotency_key.clone();
        let job = NewJob { predict: true, ..new_job(&client, args).await? };
        if dry_run {
            return explain::print(&client.post("jobs/preview", &job).await?, format);
        }
        let submitted = submit(&client, &job, key).await?;
        format.print(&submitted, || format!("{}\n", submitted.id))?;
        ensure!(
            !submitted.cannot_run,
            "job {} cannot run: {}",
            submitted.id,
            safe(submitted.reason.as_deref().unwrap_or_default())
        );
        prospects(&submitted).inspect(|prospects| eprintln!("{}", safe(prospects)));
        Ok(())
    })
}

fn prospects(Submitted { id, tasks, reason, expected_wait, estimate, .. }: &Submitted) -> Option<String> {
    let subject =
        tasks.map_or(format!("job {id}"), |tasks| format!("job {id} is an array of {tasks}, whose first task"));
    if let Some(reason) = reason {
        return Some(format!("{subject} is not in line: {reason}"));
    }
    let start = match expected_wait {
        Some(wait) if *wait < Span::from_secs(1) => "starts now".into(),
        Some(wait) => format!("should start in {} (see `slotwise explain {id}`)", wait.rough()),
        None => format!("is queued (see `slotwise explain {id}`)"),
    };
    Some(format!("{subject} {start}; it should run for {}", describe_estimate(estimate.as_ref()?)))
}

pub async fn new_job(
    client: &Client,
    Args { job: mut args, node_range, chdir, variables, clean_env, copy, .. }: Args,
) -> anyhow::Result<NewJob> {
    described_by_flags(&args.work)?;
    (args.nodes, args.max_nodes) =
        (node_range.map(|range| range.least), node_range.filter(|it| it.most > it.least).map(|it| it.most));
    let mut env = if clean_env { [own_umask()].into() } else { variables_for_new_job() };
    for variable in variables {
        let own = || {
            std::env::var(&variable)
                .with_context(|| format!("--env {variable}: it is not set here, so give NAME=VALUE"))
        };
        let (name, value) = variable
            .split_once('=')
            .map_or_else(|| own().map(|value| (&*variable, value)), |(name, value)| Ok((name, value.into())))?;
        env.insert(name.into(), value);
    }
    let folder = match chdir {
        Some(folder) if folder.starts_with('/') => folder,
        Some(folder) => format!("{}/{folder}", own_folder()?.trim_end_matches('/')),
        None => own_folder()?,
    };
    if args.command.is_empty() {
        args.command.push(std::env::var("SHELL").unwrap_or("sh".into()));
    }
    let path = PathBuf::from(&args.command[0]);
    let mut job = NewJob { folder: Some(folder), env, ..args };
    if is_batch_script(&path) {
        job.command.remove(0);
        let warnings = BatchScript::read(&path)?.fill(client, &mut job).await?;
        warnings.iter().for_each(|warning| eprintln!("warning: {}", safe(warning)));
    } else if copy {
        let (name, text) =
            (path.file_name().unwrap_or_default().to_string_lossy().into(), Source::read(&path, 1)?.text().into());
        let script = job.script.insert(Script { name, text });
        job.name.get_or_insert_with(|| script.name.chars().take(64).collect());
        job.command.splice(..1, script.command());
    }
    Ok(job)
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
