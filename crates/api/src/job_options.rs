//! A job's options as users see them: the flags of `submit` and the body of `POST /v1/jobs`, and how those become the
//! stored spec. A new option is added here, to the spec, and where it is acted on.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    str::FromStr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_model::{work::WorkForm, *};

/// In `clusters`, this stands for all of them.
pub const ANY_CLUSTER: &str = "any";

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(about = None, long_about = None))]
#[serde(default, deny_unknown_fields)]
pub struct NewJob {
    /// On each node, in one block; 0 for none [default: 1]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true, value_parser = count))]
    pub gpus: Option<u32>,
    /// A gang: the command runs once on each node [default: 1]
    #[cfg_attr(feature = "clap", arg(skip))]
    pub nodes: Option<u32>,
    /// A resumable gang gets from `nodes` up to this many, and is restarted to change its size
    #[cfg_attr(feature = "clap", arg(skip))]
    pub max_nodes: Option<u32>,
    /// On each node [default: in proportion to the GPUs]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub cpus: Option<Cpus>,
    /// On each node, like 64G [default: in proportion to the GPUs]
    #[cfg_attr(feature = "clap", arg(long, visible_alias = "mem", value_name = "SIZE"))]
    pub memory: Option<Memory>,
    /// The GPU types that will do [default: any]
    #[cfg_attr(feature = "clap", arg(long = "gpu-type", value_name = "TYPES", value_delimiter = ','))]
    pub gpu_types: Vec<GpuType>,
    /// Have the nodes to itself, with all their GPUs, CPUs and memory
    #[cfg_attr(feature = "clap", arg(long))]
    pub whole_nodes: bool,
    /// Run only on these nodes, like gpu[01-04,09]
    #[cfg_attr(feature = "clap", arg(long, value_name = "NODES"))]
    pub on_nodes: Option<String>,
    /// Run on none of these nodes
    #[cfg_attr(feature = "clap", arg(long, value_name = "NODES"))]
    pub exclude_nodes: Option<String>,
    /// What its nodes must have; a|b takes either
    #[cfg_attr(feature = "clap", arg(long = "feature", value_name = "NAMES", value_parser = checked::<Features>, value_delimiter = ','))]
    pub features: Vec<String>,
    /// Take what the other flags leave open from these profiles of the policy
    #[cfg_attr(feature = "clap", arg(long = "profile", value_name = "NAMES", value_delimiter = ','))]
    pub profiles: Vec<ProfileName>,
    /// The clusters that will do, or `any`. It starts in whichever can start it first [default: yours]
    #[cfg_attr(feature = "clap", arg(long = "cluster", value_name = "NAMES", value_delimiter = ','))]
    pub clusters: Vec<ClusterName>,
    /// [default: the program's]
    #[cfg_attr(feature = "clap", arg(long))]
    pub name: Option<String>,
    /// Who pays. Where budgets exist, a job with none is free and unprotected [default: yours, if you have just one]
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub budget: Option<BudgetPath>,
    /// From 1 to 10; higher goes first within its budget [default: 5]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub priority: Option<Priority>,
    /// Of each attempt, like 90s, 2h or 14d. A job with one can start sooner [default: the site's]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    pub time_limit: Option<Span>,
    /// How long each attempt is safe from preemption; 0 is free of charge [default: all of it]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    pub min_runtime: Option<Span>,
    /// Requeue it after a preemption or the loss of a node
    #[cfg_attr(feature = "clap", arg(long))]
    pub resumable: bool,
    /// From SIGTERM to SIGKILL [default: 2m]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    pub grace: Option<Span>,
    /// Stop it as hung once no rank has written any output for this long; requeue it if --resumable
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    pub progress_timeout: Option<Span>,
    /// A task for each index, like 0-999 or 1,4,9; add %20 to run 20 at a time
    #[cfg_attr(feature = "clap", arg(long, value_name = "INDEXES", value_parser = checked::<ArraySpec>))]
    pub array: Option<String>,
    /// Start once these jobs or arrays have succeeded; failed:12 waits for a failure, any:12 for any end,
    /// started:12 for its start, and each:12 task by task
    #[cfg_attr(feature = "clap", arg(long, value_name = "IDS", value_parser = checked::<Dependency>, value_delimiter = ','))]
    pub after: Vec<String>,
    /// Start once your earlier jobs of the same name have ended
    #[cfg_attr(feature = "clap", arg(long))]
    pub singleton: bool,
    /// Start no sooner than a time like 2026-03-01T22:00:00Z, or after a wait like 2h
    #[cfg_attr(feature = "clap", arg(long, value_name = "WHEN", value_parser = checked::<StartTime>))]
    pub start_time: Option<String>,
    /// Keep it back until `slotwise release`
    #[cfg_attr(feature = "clap", arg(long))]
    pub held: bool,
    /// A note of your own, which `show` gives back
    #[cfg_attr(feature = "clap", arg(long = "label", value_name = "NAME=VALUE"))]
    pub labels: Vec<String>,
    /// Where the command runs. From the first node it can start steps on the others [default: on-every-node]
    #[cfg_attr(feature = "clap", arg(long, value_name = "WHERE"))]
    pub runs: Option<Runs>,
    /// Start it again this many times if its command fails
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", default_value_t = 0))]
    pub retries: u32,
    /// Queue it again at its time limit, this many times. It has to be --resumable
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", default_value_t = 0))]
    pub continuations: u32,
    /// Send notice of these. An array sends one of each [default with --notify-to: end]
    #[cfg_attr(feature = "clap", arg(long, value_name = "EVENTS", value_delimiter = ',', ignore_case = true))]
    pub notify: Vec<Occasion>,
    /// A mail address or a webhook's URL that the operator allows [default: your mail address]
    #[cfg_attr(feature = "clap", arg(long, value_name = "WHERE"))]
    pub notify_to: Vec<String>,
    /// Signal the command before its time limit, like USR1@5m; steps:USR1@5m signals its steps instead
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIGNAL@DURATION", value_parser = checked::<Warning>))]
    pub signal: Option<String>,
    /// Run it on a terminal, which outlives your connection. With no command, it is your shell
    #[cfg_attr(feature = "clap", arg(long))]
    pub pty: bool,
    /// Append the output to this file; %j is the job, %A its array, %a its index, %x its name, %N the node, %u the user
    /// [default: the agent keeps it]
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    pub output: Option<String>,
    /// The same for standard error [default: with the output]
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    pub error: Option<String>,
    /// Empty those files when its first attempt starts
    #[cfg_attr(feature = "clap", arg(long))]
    pub overwrite: bool,
    /// Run in this container image
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub image: Option<String>,
    /// A folder of the node that the container needs, at the same path
    #[cfg_attr(feature = "clap", arg(long = "mount", value_name = "PATH", requires = "image"))]
    pub mounts: Vec<String>,
    /// The program or Slurm batch script, and its arguments
    #[cfg_attr(feature = "clap", arg(required_unless_present_any = ["file", "pty"], trailing_var_arg = true))]
    pub command: Vec<String>,
    /// It is written to `{job_dir}/script/NAME` on each node, and the command can name it so
    #[cfg_attr(feature = "clap", arg(skip))]
    pub script: Option<Script>,
    /// Where it runs. The command line gives its own
    #[cfg_attr(feature = "clap", arg(skip))]
    pub folder: Option<String>,
    #[cfg_attr(feature = "clap", arg(skip))]
    pub env: BTreeMap<String, String>,
    #[cfg_attr(feature = "clap", arg(skip))]
    pub split_stderr: bool,
    /// Whether its submitter will send its standard input, as `slotwise run` does
    #[cfg_attr(feature = "clap", arg(skip))]
    pub takes_input: bool,
    /// Whether the answer should wait a moment for the planner, to say when the job will start and how long it will run
    #[cfg_attr(feature = "clap", arg(skip))]
    pub predict: bool,
    #[cfg_attr(feature = "clap", command(flatten))]
    pub work: WorkForm,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Script {
    pub name: String,
    pub text: String,
}

impl Script {
    /// What runs it: the program that its `#!` line names, or else `bash`. Its arguments follow.
    pub fn command(&self) -> Vec<String> {
        let line = self
            .text
            .trim_start()
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("#!"))
            .filter(|it| !it.trim().is_empty());
        let path = format!("{}/script/{}", slotwise_model::JOB_DIR, self.name);
        line.unwrap_or("bash").split_whitespace().map(Into::into).chain([path]).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadField {
    pub field: String,
    pub problem: String,
}

impl NewJob {
    pub fn fill_from(&mut self, profile: &Profile) {
        let Profile { clusters, budget, gpus, gpu_types, features, priority, time_limit, min_runtime, resumable } =
            profile.clone();
        if self.clusters.is_empty() {
            self.clusters = clusters;
        }
        if self.gpu_types.is_empty() {
            self.gpu_types = gpu_types;
        }
        self.features.extend(features.iter().map(ToString::to_string));
        (self.budget, self.gpus) = (self.budget.take().or(budget), self.gpus.or(gpus));
        (self.priority, self.time_limit) = (self.priority.or(priority), self.time_limit.or(time_limit));
        (self.min_runtime, self.resumable) = (self.min_runtime.or(min_runtime), self.resumable || resumable);
    }

    /// Its profiles have been filled in. The state machine checks the rest.
    pub fn into_spec(mut self) -> Result<(JobSpec, Environment), BadField> {
        if self.image.is_none() && !self.mounts.is_empty() {
            return Err(BadField::new("mounts", "they are for a container: give an `image` too"));
        }
        let (shape, contract) = (Shape::default(), Contract::default());
        let program_name = self.command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
        let choice = NodeChoice {
            among: nodes("on_nodes", &self.on_nodes)?,
            except: nodes("exclude_nodes", &self.exclude_nodes)?,
            features: self.features.iter().map(|text| parsed("features", text)).collect::<Result<_, _>>()?,
        };
        let labels = self.labels.iter().map(|label| label.split_once('=').map(|(name, it)| (name.into(), it.into())));
        let script = self.script.map(|Script { name, text }| {
            self.env.insert(Program::SCRIPT_VARIABLE.into(), text);
            name
        });
        let mut spec = JobSpec {
            name: self.name.unwrap_or_else(|| program_name.chars().take(64).collect()),
            program: Program {
                command: self.command,
                folder: self.folder.unwrap_or_else(|| "/".into()),
                output: self.output,
                split_stderr: self.split_stderr || self.error.is_some(),
                error: self.error,
                pty: self.pty,
                image: self.image.map(|name| Image { name, mounts: self.mounts }),
                runs: self.runs.unwrap_or_default(),
                script,
                overwrite: self.overwrite,
                takes_input: self.takes_input,
            },
            shape: Shape {
                nodes: self.nodes.unwrap_or(shape.nodes),
                gpus: self.gpus.unwrap_or(if self.whole_nodes { 0 } else { shape.gpus }),
                cpus: self.cpus,
                memory: self.memory,
                gpu_types: self.gpu_types,
                whole: self.whole_nodes,
                choice: (choice != NodeChoice::default()).then(|| choice.into()),
                protocol: 0,
            },
            clusters: match self.clusters {
                named if named.is_empty() => Clusters::Default,
                named if named.iter().any(|name| name.as_str() == ANY_CLUSTER) => Clusters::Any,
                named => Clusters::Named(named),
            },
            priority: self.priority.unwrap_or_default(),
            contract: Contract {
                time_limit: self.time_limit.unwrap_or(contract.time_limit),
                min_runtime: self.min_runtime,
                resumable: self.resumable,
                grace: self.grace.unwrap_or(contract.grace),
                progress_timeout: self.progress_timeout,
                retries: self.retries,
                continuations: self.continuations,
                warning: self.signal.map(|text| parsed("signal", &text)).transpose()?,
            },
            array: self.array.map(|text| parsed("array", &text)).transpose()?,
            after: self.after.iter().map(|text| parsed("after", text)).collect::<Result<_, _>>()?,
            singleton: self.singleton,
            start_time: self.start_time.map(|text| parsed("start_time", &text)).transpose()?,
            held: self.held,
            labels: labels
                .collect::<Option<_>>()
                .ok_or_else(|| BadField::new("labels", "write each like NAME=VALUE"))?,
            flexible: NodeRange::of(self.nodes.unwrap_or(shape.nodes), self.max_nodes),
            notify: Notify {
                on: if self.notify.is_empty() && !self.notify_to.is_empty() {
                    [Occasion::End].into()
                } else {
                    self.notify.into_iter().collect()
                },
                to: self.notify_to.into_iter().collect(),
            },
            budget: self.budget,
            work: self
                .work
                .check()
                .map_err(|error| BadField::new(format_args!("work.{}", error.field), error.problem))?,
        };
        spec.shape.protocol = spec.protocol_needed();
        Ok((spec, Environment(self.env)))
    }
}

impl BadField {
    fn new(field: impl Display, problem: impl Display) -> Self {
        Self { field: field.to_string(), problem: problem.to_string() }
    }
}

fn nodes(field: &str, list: &Option<String>) -> Result<BTreeSet<NodeName>, BadField> {
    let names = node_list::expand(list.as_deref().unwrap_or_default()).map_err(|error| BadField::new(field, error))?;
    names.iter().map(|name| parsed(field, name)).collect()
}

fn parsed<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<T, BadField> {
    text.parse().map_err(|error| BadField::new(field, error))
}

/// For a value that the API takes as text.
#[cfg(feature = "clap")]
fn checked<T: FromStr + Display>(text: &str) -> Result<String, T::Err> {
    text.parse::<T>().map(|value| value.to_string())
}

#[cfg(feature = "clap")]
fn count(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|&count| count <= 1_000_000).ok_or("write a whole number from 0 to 1000000")
}
