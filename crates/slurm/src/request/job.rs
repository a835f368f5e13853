//! The job that some options ask for.

use std::{collections::BTreeMap, path::Path};

use anyhow::bail;
use rustix::process::Signal;
use slotwise_api::NewJob;
use slotwise_client::Client;
use slotwise_model::{ArraySpec, Memory, Runs, StartTime, Warning, node_list};
use slotwise_steps::signal_named;

use crate::{
    getopt::Options,
    queue::ids::Selector,
    request::{
        mail,
        shape::{Gpus, Shape, node_names},
        site::Site,
        variables::{LABEL_PREFIX, export},
    },
    text::{parse_moment, time_limit},
};

/// Fills in what `job` leaves open. It has its folder, its variables and where it runs.
pub async fn fill(client: &Client, options: &mut Options, job: &mut NewJob) -> anyhow::Result<()> {
    let mut gpus = Gpus::of(options)?;
    if !gpus.others.is_empty() {
        options.warn("gres", format!("{} is not honoured: only GPUs are counted", gpus.others.join(",")));
    }
    if let Some(nodes) = job.nodes {
        options.set("nodes", nodes);
    }
    job.name = job.name.take().or(options.text("job-name").map(Into::into));
    job.time_limit = job.time_limit.or(options.parse("time", time_limit)?);
    job.whole_nodes |= options.has("exclusive") && options.text("exclusive").is_none_or(|it| it.parse::<u8>().is_ok());
    job.held |= options.has("hold");
    let is_counted = job.gpus.is_none() && gpus.per_node.or(gpus.per_task).or(gpus.total).is_some();
    let (site, was_resumable) = (Site(client.get("catalog").await?), job.resumable);
    site.apply(client, options, gpus.kind.take(), job).await?;
    job.resumable =
        was_resumable || options.last_of(&["requeue", "no-requeue"]).map_or(job.resumable, |it| it == "requeue");
    mail::fill(options, &site.0.mail_domains, job);
    job.resumable &= job.runs != Some(Runs::AtSubmitter);
    if !is_counted {
        gpus = Gpus { per_node: job.gpus, ..Gpus::default() };
    }

    let shape = Shape::of(options, &gpus, &site.kinds_for(job))?;
    if gpus.total.is_some_and(|total| total != shape.gpus.saturating_mul(shape.nodes)) {
        options.warn(
            "gpus",
            format!("every node of a job has as many, so it gets {} on each of {}", shape.gpus, shape.nodes),
        );
    }
    (job.nodes, job.gpus, job.cpus, job.memory) =
        (Some(shape.nodes), Some(shape.gpus), job.cpus.or(shape.cpus), job.memory.or(shape.memory));
    if shape.gpus == 0 && !job.whole_nodes {
        job.features.extend(
            Some(Vec::from_iter(job.gpu_types.drain(..).map(|it| it.to_string())).join("|"))
                .filter(|it| !it.is_empty()),
        );
    }
    let [among, except] = [node_names(options, "nodelist")?, node_names(options, "exclude")?];
    if (1..shape.nodes as usize).contains(&among.len()) {
        return Err(options.error("nodelist", format!("name all {} nodes, or more to choose from", shape.nodes)));
    }
    let listed = |names: Vec<String>| (!names.is_empty()).then(|| node_list::compress(&names));
    (job.on_nodes, job.exclude_nodes) =
        (job.on_nodes.take().or(listed(among)), job.exclude_nodes.take().or(listed(except)));
    let begin = options.parse("begin", |text| parse_moment(text, true))?;
    job.start_time = job.start_time.take().or(begin.map(|time| StartTime::At(time).to_string()));
    job.signal = job.signal.take().or(options.parse("signal", warning)?.map(|it| it.to_string()));
    job.array = job.array.take().or(options.get::<ArraySpec>("array")?.map(|it| it.to_string()));
    if job.after.is_empty() {
        depend(client, options.text("dependency").unwrap_or_default(), job)
            .await
            .map_err(|error| options.error("dependency", error))?;
    }

    let here = job.folder.clone().unwrap_or_default();
    job.folder =
        Some(options.text("chdir").map_or(here.clone(), |to| Path::new(&here).join(to).to_string_lossy().into()));
    let partition =
        options.text("partition").or(job.clusters.first().or(site.0.default_cluster.as_ref()).map(|it| it.as_str()));
    let mut notes = notes(options, &shape, job)?;
    notes.extend(partition.map(|name| ("JOB_PARTITION", name.into())).into_iter().chain([("SUBMIT_DIR", here)]));
    export(options.text("export"), &mut job.env);
    job.env.extend(notes.iter().map(|(name, value)| (format!("SLURM_{name}"), value.clone())));
    job.labels.extend(notes.iter().map(|(name, value)| format!("{LABEL_PREFIX}{name}={value}")));
    job.labels.extend(options.text("comment").map(|comment| format!("comment={comment}")));
    Ok(())
}

/// What only Slurm knows of the job. Each is a label, and a variable after `SLURM_`.
fn notes(options: &Options, shape: &Shape, job: &NewJob) -> anyhow::Result<BTreeMap<&'static str, String>> {
    let as_given = [
        ("JOB_ACCOUNT", "account"),
        ("JOB_QOS", "qos"),
        ("JOB_DEPENDENCY", "dependency"),
        ("NTASKS_PER_NODE", "ntasks-per-node"),
        ("NTASKS_PER_GPU", "ntasks-per-gpu"),
        ("CPUS_PER_TASK", "cpus-per-task"),
        ("CPUS_PER_GPU", "cpus-per-gpu"),
        ("GPUS", "gpus"),
        ("GPUS_PER_NODE", "gpus-per-node"),
        ("GPUS_PER_TASK", "gpus-per-task"),
        ("GPU_BIND", "gpu-bind"),
        ("DISTRIBUTION", "distribution"),
        ("OPEN_MODE", "open-mode"),
    ];
    let mut notes: BTreeMap<_, _> =
        as_given.into_iter().filter_map(|(name, option)| Some((name, options.text(option)?.into()))).collect();
    let memory = match options.last_of(&["mem", "mem-per-cpu", "mem-per-gpu"]) {
        Some("mem") => job.memory.map(|it| ("MEM_PER_NODE", it.0)),
        Some(name) => options
            .get::<Memory>(name)
            .unwrap_or_default()
            .map(|it| (if name == "mem-per-cpu" { "MEM_PER_CPU" } else { "MEM_PER_GPU" }, it.0)),
        None => None,
    };
    // With a count of tasks Lightning expects `srun` to start them, which a script on every node does not call.
    let tasks = shape.tasks.filter(|_| job.runs != Some(Runs::OnEveryNode)).into_iter();
    let mut numbers =
        Vec::from_iter(tasks.flat_map(|tasks| [("NTASKS", tasks.into()), ("NPROCS", tasks.into())]).chain(memory));
    numbers.extend(options.has("overcommit").then_some(("OVERCOMMIT", 1)));
    if let Some(array) = job.array.as_ref().and_then(|text| text.parse::<ArraySpec>().ok()) {
        let mut indexes = Vec::from_iter(array.indexes().map(u64::from));
        indexes.sort();
        let mut gaps = indexes.windows(2).map(|pair| pair[1] - pair[0]);
        let step = gaps.next().filter(|&first| gaps.all(|gap| gap == first)).unwrap_or(1);
        let values = [indexes[0], indexes[indexes.len() - 1], indexes.len() as u64, step];
        numbers.extend(
            ["ARRAY_TASK_MIN", "ARRAY_TASK_MAX", "ARRAY_TASK_COUNT", "ARRAY_TASK_STEP"].into_iter().zip(values),
        );
    }
    notes.extend(numbers.into_iter().map(|(name, number)| (name, number.to_string())));
    notes.extend(job.name.clone().map(|name| ("JOB_NAME", name)));
    notes.extend(
        options
            .text("export")
            .filter(|it| !it.contains('=') && !it.starts_with("ALL"))
            .map(|it| ("EXPORT_ENV", it.into())),
    );
    notes.insert("SUBMIT_HOST", rustix::system::uname().nodename().to_string_lossy().into());
    Ok(notes)
}

/// `afterok:12:13_4,singleton`.
async fn depend(client: &Client, text: &str, job: &mut NewJob) -> anyhow::Result<()> {
    if text.contains(['?', '+']) {
        bail!("a job waits for all that it names, with no delay: use commas, and --begin");
    }
    for group in text.split(',').filter(|group| !group.is_empty()) {
        let (kind, ids) = group.split_once(':').unwrap_or(("afterany", group));
        let end = match &*kind.to_lowercase() {
            _ if group.eq_ignore_ascii_case("singleton") => {
                job.singleton = true;
                continue;
            }
            "afterok" => "ok",
            "afternotok" => "failed",
            "afterany" => "any",
            "after" => "started",
            "aftercorr" => "each",
            _ => bail!("{kind:?} is not after, afterany, afterok, afternotok, aftercorr or singleton"),
        };
        for id in ids.split(':') {
            let ids = Selector::parse(id)?.ids(client).await?;
            anyhow::ensure!(!ids.is_empty(), "there is no job {id}");
            job.after.extend(ids.iter().map(|id| format!("{end}:{id}")));
        }
    }
    Ok(())
}

/// `USR1@120` is for the steps, and `B:USR1@120` for the script.
fn warning(text: &str) -> anyhow::Result<Warning> {
    let (flags, rest) = text.rsplit_once(':').unwrap_or(("", text));
    let (signal, secs) = rest.split_once('@').unwrap_or((rest, "60"));
    let names = [
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::TERM, "TERM"),
    ];
    let name = names.into_iter().find(|(known, _)| signal_named(signal) == Ok(*known)).map_or(signal, |(_, name)| name);
    Ok(Warning { steps: !flags.contains(['B', 'b']), ..format!("{name}@{secs}s").parse()? })
}
