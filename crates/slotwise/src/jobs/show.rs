//! `slotwise show`: all about one job.

use slotwise_api::{Estimate, Job, Used};
use slotwise_client::with_client;
use slotwise_model::{Environment, GpuSet, JobId, Span};

use crate::{
    jobs::list,
    terminal::{Format, Table, fields, or_dash, safe},
};

#[derive(clap::Args)]
pub struct Args {
    /// A job, or an array
    id: JobId,
    /// Print its environment instead
    #[arg(long)]
    env: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if args.env {
        let environment: Environment =
            with_client(async |client| Ok(client.get(&format!("jobs/{}/environment", args.id)).await?))?;
        let lines = environment.0.iter().map(|(name, value)| format!("{}={}\n", safe(name), safe(value)));
        return args.format.print(&environment, || lines.collect::<String>());
    }
    with_client(async |client| match client.job_unless_array(args.id).await? {
        Some(job) => args.format.print(&job, || describe(&job) + &attempts(&job)),
        None => {
            let tasks = slotwise_api::JobFilter { all: true, array: Some(args.id), ..Default::default() };
            list::list(&client, tasks, args.format, false).await
        }
    })
}

fn describe(job: &Job) -> String {
    let listed = |names: Vec<String>| Some(names.join(", ")).filter(|list| !list.is_empty());
    let protection = match job.protection {
        Span::ZERO => "none: it is free, and fills idle GPUs".into(),
        span if span >= job.options.time_limit => "its whole run".into(),
        span => format!("{span} of each attempt"),
    };
    let quoted = |word: &String| {
        if word.contains(char::is_whitespace) || word.is_empty() { format!("{word:?}") } else { word.clone() }
    };
    fields(&[
        ("job", Some(format!("{} ({})", job.id, job.options.name))),
        ("task", job.array.zip(job.index).map(|(array, index)| format!("{index} of array {array}"))),
        ("state", Some(job.state.to_string())),
        ("reason", job.reason.clone()),
        ("exit code", job.exit_code.map(|code| code.to_string())),
        ("user", Some(job.user.to_string())),
        ("budget", job.options.budget.as_ref().map(ToString::to_string)),
        ("service", job.service.as_ref().map(ToString::to_string)),
        ("command", Some(job.options.command.iter().map(quoted).collect::<Vec<_>>().join(" "))),
        ("image", job.options.image.clone()),
        ("folder", Some(job.options.folder.clone())),
        ("output", job.options.output.clone()),
        ("errors", job.options.error.clone()),
        ("after", listed(job.options.after.clone())),
        (
            "GPUs",
            Some(if job.options.nodes > 1 {
                format!("{} on each of {} nodes", job.options.gpus, job.options.nodes)
            } else {
                job.options.gpus.to_string()
            }),
        ),
        ("nodes", job.options.min_nodes.zip(job.options.max_nodes).map(|(least, most)| format!("{least} to {most}"))),
        ("used", (!job.attempts.is_empty()).then(|| describe_use(&job.used))),
        ("notice of", listed(job.options.notify.iter().map(ToString::to_string).collect())),
        ("GPU use", job.gpu_utilization_percent.map(|percent| format!("{percent:.0}%"))),
        ("idle", job.idle_for.map(|span| format!("it has used none of its GPUs for {}", span.rough()))),
        ("GPU types", listed(job.options.gpu_types.iter().map(ToString::to_string).collect())),
        ("CPUs", job.options.cpus.map(|cpus| cpus.to_string())),
        ("memory", job.options.memory.map(|memory| memory.to_string())),
        ("clusters", listed(job.clusters.iter().map(ToString::to_string).collect()).or(Some("any".into()))),
        ("priority", Some(job.priority.to_string())),
        ("time limit", (job.options.time_limit != Span::FOREVER).then(|| job.options.time_limit.to_string())),
        ("warning", job.options.signal.clone()),
        ("retries", (job.options.retries > 0).then(|| job.options.retries.to_string())),
        ("hung after", job.options.progress_timeout.map(|span| format!("{span} with no output"))),
        ("estimate", job.estimate.as_ref().map(describe_estimate)),
        ("protection", Some(protection)),
        (
            "if stopped",
            Some(format!(
                "{} of grace, then {}",
                job.options.grace,
                if job.options.resumable { "requeued" } else { "it ends" }
            )),
        ),
        ("submitted", Some(job.submitted_at.to_string())),
        ("trace id", Some(job.trace_id.clone())),
    ])
}

fn describe_use(used: &Used) -> String {
    let size = |mib: u64| if mib < 1024 { format!("{mib}M") } else { format!("{:.1}G", mib as f64 / 1024.0) };
    let parts = [
        Some(format!("{:.2} GPU-hours", used.gpu_hours)),
        used.gpu_utilization_percent.map(|percent| format!("{percent:.0}% of them busy")),
        used.peak_gpu_memory_mib.map(|mib| format!("up to {} on a GPU", size(mib))),
        Some(format!("{} of CPU time", Span::from_secs_f64(used.cpu_seconds).rough())),
        used.peak_memory_mib.map(|mib| format!("up to {} of memory on a node", size(mib))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

pub fn describe_estimate(Estimate { p50, p90, basis }: &Estimate) -> String {
    format!("about {}, and under {} nine times in ten ({basis})", p50.rough(), p90.rough())
}

fn attempts(job: &Job) -> String {
    let mut table = Table::new(&["ATTEMPT", "STARTED", "RAN", "NODES AND GPUS", "EXIT", "REASON"]);
    for attempt in &job.attempts {
        let blocks =
            attempt.ranks.iter().map(|rank| format!("{}[{}]", rank.node, GpuSet::from_iter(rank.gpus.iter().copied())));
        let (blocks, ran) =
            (blocks.collect::<Vec<_>>().join(" "), attempt.ended_at.map(|end| end.since(attempt.started_at).rough()));
        let reason = attempt.reason.as_deref().unwrap_or_default();
        table.row(&[
            &attempt.number,
            &attempt.started_at,
            &or_dash(&ran),
            &blocks,
            &or_dash(&attempt.exit_code),
            &reason,
        ]);
    }
    if job.attempts.is_empty() { String::new() } else { format!("\n{table}") }
}
