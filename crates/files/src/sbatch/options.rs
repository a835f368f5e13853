//! The options of `sbatch`, and what each becomes.

use std::{fmt::Display, str::FromStr};

use slotwise_model::{ArraySpec, Cpus, Dependency, GpuType, Memory, OutputNames, Span, Warning};

use crate::error::quoted;

#[rustfmt::skip]
const SHORT: [(char, &str); 19] = [
    ('A', "account"), ('a', "array"), ('b', "begin"), ('C', "constraint"), ('c', "cpus-per-task"), ('D', "chdir"),
    ('d', "dependency"), ('e', "error"), ('G', "gpus"), ('H', "hold"), ('J', "job-name"), ('N', "nodes"), ('n', "ntasks"),
    ('o', "output"), ('p', "partition"), ('q', "qos"), ('t', "time"), ('w', "nodelist"), ('x', "exclude"),
];

/// What a script asks for, in Slotwise's terms. Amounts are for each node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Request {
    pub name: Option<String>,
    pub nodes: Option<u32>,
    pub gpus: u32,
    pub gpu_type: Option<GpuType>,
    pub cpus: Option<Cpus>,
    pub cpus_per_task: Option<u32>,
    pub memory: Option<Memory>,
    pub time_limit: Option<Span>,
    pub output: Option<String>,
    pub error: Option<String>,
    pub folder: Option<String>,
    pub array: Option<ArraySpec>,
    pub after: Vec<Dependency>,
    pub signal: Option<Warning>,
    pub resumable: bool,
    /// These two count only where a budget or a cluster has the name.
    pub account: Option<String>,
    pub partition: Option<String>,
}

/// A request, with the amounts that cannot be shared out until every line has been read.
#[derive(Default)]
pub struct Options {
    request: Request,
    total_gpus: Option<u32>,
    gpus_per_task: Option<u32>,
    tasks: Option<u32>,
    tasks_per_node: Option<u32>,
    cpus_per_gpu: Option<u32>,
    memory_per_cpu: Option<Memory>,
    memory_per_gpu: Option<Memory>,
}

/// Advice on an option that is not honoured.
type Ignored = Option<&'static str>;

impl Options {
    /// Takes one line's options, and returns a warning for each that is not honoured.
    pub fn read(&mut self, line: &str) -> Result<Vec<String>, String> {
        // As pasted from a web page.
        let line = line.replace('\u{a0}', " ");
        let mut words = shlex::split(&line).ok_or("a quote is not closed")?.into_iter().peekable();
        let mut warnings = Vec::new();
        while let Some(word) = words.next() {
            let (name, joined) = split_option(&word).ok_or_else(|| {
                format!(
                    "{} is not an option: write it like --time=1:00:00, with a value that has spaces in quotes",
                    quoted(&word)
                )
            })?;
            let value = joined.map(Into::into).or_else(|| words.next_if(|next| !next.starts_with('-')));
            let ignored = self.take(name, value.as_deref()).map_err(|problem| format!("--{name}: {problem}"))?;
            warnings.extend(ignored.map(|advice| format!("{} is not honoured: {advice}", quoted(&word))));
        }
        Ok(warnings)
    }

    fn take(&mut self, name: &str, given: Option<&str>) -> Result<Ignored, String> {
        let (request, value) =
            (&mut self.request, || given.filter(|value| !value.is_empty()).ok_or("it needs a value"));
        let pattern =
            |text: &str| OutputNames::check(text).map(|()| Some(text.into())).map_err(|error| error.to_string());
        match name {
            "job-name" => request.name = Some(value()?.into()),
            // Of a range, the least.
            "nodes" => request.nodes = Some(count(value()?.split('-').next().unwrap_or_default())?),
            "ntasks" => self.tasks = Some(count(value()?)?),
            "ntasks-per-node" | "tasks-per-node" => self.tasks_per_node = Some(count(value()?)?),
            "cpus-per-task" => request.cpus_per_task = Some(count(value()?)?),
            "cpus-per-gpu" => self.cpus_per_gpu = Some(count(value()?)?),
            "gres" => return self.take_gres(value()?),
            "gpus-per-node" => self.request.gpus = self.typed_count(value()?)?,
            "gpus-per-task" => self.gpus_per_task = Some(self.typed_count(value()?)?),
            "gpus" => self.total_gpus = Some(self.typed_count(value()?)?),
            "mem" if value()? == "0" => {
                return Ok(Some("memory is in proportion to the GPUs, unless --mem gives an amount"));
            }
            "mem" => request.memory = Some(parsed(value()?)?),
            "mem-per-cpu" => self.memory_per_cpu = Some(parsed(value()?)?),
            "mem-per-gpu" => self.memory_per_gpu = Some(parsed(value()?)?),
            "time" => request.time_limit = Some(time_limit(value()?)?),
            "output" => request.output = pattern(value()?)?,
            "error" => request.error = pattern(value()?)?,
            "chdir" => request.folder = Some(value()?.into()),
            "array" => request.array = Some(parsed(value()?)?),
            "dependency" => request.after = dependencies(value()?)?,
            "signal" => match value()?.strip_prefix("B:") {
                Some(signal) => request.signal = Some(warning(signal)?),
                None => {
                    return Ok(Some(
                        "there are no steps to signal; write --signal=B:USR1@60, and trap it in the script",
                    ));
                }
            },
            "requeue" | "no-requeue" => request.resumable = name == "requeue",
            "account" => request.account = Some(value()?.into()),
            "partition" => request.partition = Some(value()?.into()),
            "export" | "open-mode"
                if given.is_some_and(|value| ["all", "append"].contains(&&*value.to_lowercase())) => {}
            // To go on would start the job when its owner has said not to.
            "hold" | "begin" => {
                return Err("it cannot be honoured: remove it, and see `slotwise hold` and --after".into());
            }
            "export" => return Ok(Some("the job gets all of your environment")),
            "open-mode" => return Ok(Some("output is always appended")),
            "constraint" => return Ok(Some("to choose GPUs, use --gres=gpu:TYPE:N or --gpu-type")),
            "qos" | "nice" | "priority" => return Ok(Some("see --priority and --min-runtime")),
            "exclusive" => return Ok(Some("ask for all of a node's GPUs")),
            "nodelist" | "exclude" => return Ok(Some("the planner chooses the nodes")),
            "mail-type" | "mail-user" => return Ok(Some("no mail is sent; see `slotwise wait` and `slotwise events`")),
            _ => return Ok(Some("Slotwise has no such option")),
        }
        Ok(None)
    }

    fn take_gres(&mut self, list: &str) -> Result<Ignored, String> {
        let mut ignored = None;
        for resource in list.split(',') {
            match resource.split_once(':').unwrap_or((resource, "1")) {
                ("gpu", amount) => self.request.gpus = self.typed_count(amount)?,
                _ => ignored = Some("of generic resources, only GPUs are counted"),
            }
        }
        Ok(ignored)
    }

    /// `2`, `a100:2` or `a100`.
    fn typed_count(&mut self, text: &str) -> Result<u32, String> {
        let (gpu_type, amount) = match text.split_once(':') {
            None if !text.contains(char::is_alphabetic) => return count(text),
            parts => parts.unwrap_or((text, "1")),
        };
        self.request.gpu_type = Some(parsed(gpu_type)?);
        count(amount)
    }

    pub fn finish(self) -> Result<Request, String> {
        let mut request = self.request;
        let implied = self.tasks.zip(self.tasks_per_node).map(|(tasks, each)| tasks.div_ceil(each.max(1)));
        request.nodes = request.nodes.or(implied);
        let nodes = request.nodes.unwrap_or(1).max(1);
        let tasks = self.tasks_per_node.or(self.tasks.map(|tasks| tasks.div_ceil(nodes)));
        if let Some(total) = self.total_gpus {
            if !total.is_multiple_of(nodes) {
                return Err(format!("its {total} GPUs do not divide among {nodes} nodes: use --gpus-per-node"));
            }
            request.gpus = total / nodes;
        } else if let Some(each) = self.gpus_per_task {
            request.gpus = each.saturating_mul(tasks.unwrap_or(1));
        }
        if request.gpus == 0 && (self.cpus_per_gpu.is_some() || self.memory_per_gpu.is_some()) {
            return Err("it asks for CPUs or memory for each GPU, and for no GPU: add --gpus-per-node".into());
        }
        let cpus = match (self.cpus_per_gpu, request.cpus_per_task, tasks) {
            (Some(each), ..) => Some(each.saturating_mul(request.gpus)),
            (None, None, None | Some(1)) => None,
            (None, each, tasks) => Some(each.unwrap_or(1).saturating_mul(tasks.unwrap_or(1))),
        };
        request.cpus = cpus.map(|cpus| parsed(&cpus.to_string())).transpose()?;
        let shares = self.memory_per_cpu.zip(cpus.or(Some(1))).or(self.memory_per_gpu.zip(Some(request.gpus)));
        let shared = shares.map(|(each, count)| parsed(&(each.0 * u64::from(count)).to_string())).transpose()?;
        request.memory = request.memory.or(shared);
        Ok(request)
    }
}

/// The long name of `--name=value` or `-Nvalue`, and its value if that is in the same word.
fn split_option(word: &str) -> Option<(&str, Option<&str>)> {
    if let Some(long) = word.strip_prefix("--") {
        return Some(long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value))));
    }
    let mut rest = word.strip_prefix('-')?.chars();
    let letter = rest.next()?;
    let name = SHORT.iter().find(|(short, _)| *short == letter).map_or(word, |(_, long)| long);
    Some((name, Some(rest.as_str()).filter(|value| !value.is_empty())))
}

fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn count(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| format!("{} is not a whole number", quoted(text)))
}

/// `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
pub fn slurm_time(text: &str) -> Option<Span> {
    let number = |digits: &str| digits.parse::<u32>().ok().map(i64::from);
    let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let (hours, mins, secs) = match (days, &clock.split(':').map(number).collect::<Option<Vec<_>>>()?[..]) {
        (_, &[hours, mins, secs]) => (hours, mins, secs),
        (Some(_), &[hours, mins]) => (hours, mins, 0),
        (Some(_), &[hours]) => (hours, 0, 0),
        (None, &[mins, secs]) => (0, mins, secs),
        (None, &[mins]) => (0, mins, 0),
        _ => return None,
    };
    let hours = days.map_or(Some(0), number)? * 24 + hours;
    Some(Span::from_secs((hours * 60 + mins) * 60 + secs)).filter(|&span| span <= Span::WRITTEN_MAX)
}

fn time_limit(text: &str) -> Result<Span, String> {
    match slurm_time(text) {
        Some(Span::ZERO) => Ok(Span::FOREVER),
        None if ["unlimited", "infinite"].contains(&&*text.to_lowercase()) => Ok(Span::FOREVER),
        span => span.ok_or_else(|| format!("{} is not a time like 90, 2:30:00 or 1-12", quoted(text))),
    }
}

/// `afterok:12:13,afterany:14`.
fn dependencies(text: &str) -> Result<Vec<Dependency>, String> {
    let each = text.split(',').flat_map(|group| {
        let (kind, ids) = group.split_once(':').unwrap_or((group, ""));
        ids.split(':').map(move |id| format!("{kind}:{id}").parse().ok())
    });
    let cure = "only afterok, afternotok and afterany can, each with job ids, joined by commas";
    each.collect::<Option<_>>().ok_or_else(|| format!("{} cannot be honoured: {cure}", quoted(text)))
}

/// `USR1@120`, in seconds.
fn warning(text: &str) -> Result<Warning, String> {
    let (signal, secs) = text.split_once('@').unwrap_or((text, "60"));
    parsed(&format!("{signal}@{}s", count(secs)?))
}
