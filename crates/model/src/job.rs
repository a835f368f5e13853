//! What a job asks for, and the states that it passes through.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ArraySpec, BudgetPath, ClusterName, Cpus, Dependency, GpuType, Memory, NodeChoice, NodeName, Notify, ParseError,
    Span, StartTime, Warning, work::Work,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: String,
    pub program: Program,
    pub shape: Shape,
    pub clusters: Clusters,
    /// As submitted. It can be changed afterwards.
    pub priority: Priority,
    pub contract: Contract,
    pub budget: Option<BudgetPath>,
    /// What it does, for estimating its run time.
    pub work: Option<Work>,
    pub array: Option<ArraySpec>,
    /// It waits for all of these.
    pub after: Vec<Dependency>,
    /// It also waits for its owner's earlier jobs of the same name.
    pub singleton: bool,
    pub start_time: Option<StartTime>,
    /// Whether it is submitted with a hold on it.
    pub held: bool,
    /// Its owner's notes, which nothing here reads.
    pub labels: BTreeMap<String, String>,
    /// For a gang of flexible size. `shape.nodes` is then the least while it waits, and otherwise what it was given.
    pub flexible: Option<NodeRange>,
    pub notify: Notify,
}

/// Written `4` or `2-8`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRange {
    pub least: u32,
    pub most: u32,
}

impl NodeRange {
    /// Unset if it leaves no choice.
    pub fn of(least: u32, most: Option<u32>) -> Option<Self> {
        most.filter(|&most| most != least).map(|most| Self { least, most })
    }
}

impl FromStr for NodeRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (least, most) = text.split_once('-').unwrap_or((text, text));
        let range = least.parse().ok().zip(most.parse().ok()).map(|(least, most)| Self { least, most });
        let cure = "write a whole number up to 1000000, or the least and the most, like 2-8";
        range
            .filter(|it| it.least <= it.most && it.most <= 1_000_000)
            .ok_or_else(|| ParseError::new(text, "a number of nodes", cure))
    }
}

/// What a job runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub command: Vec<String>,
    pub folder: String,
    /// A file to append the output to, in place of the one that the agent keeps.
    pub output: Option<String>,
    /// Whether standard error is kept apart from standard output.
    pub split_stderr: bool,
    /// As `output`, for standard error when that is kept apart.
    pub error: Option<String>,
    /// Whether it runs on a terminal that its owner can attach to.
    pub pty: bool,
    pub image: Option<Image>,
    pub runs: Runs,
    /// The name of the script that came with it. Its text is in the environment, which only its owner can read.
    pub script: Option<String>,
    /// Whether its first attempt empties `output` and `error`.
    pub overwrite: bool,
    /// Whether its submitter will send the standard input of its first attempt and rank.
    pub takes_input: bool,
}

/// Where a job's command runs. On any node where it does not, the job is only room for steps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Runs {
    #[default]
    OnEveryNode,
    OnFirstNode,
    /// Its submitter runs it, and the job lasts for as long as they stay connected to the first node.
    #[cfg_attr(feature = "clap", value(skip))]
    AtSubmitter,
}

impl Program {
    /// Holds the text of its script.
    pub const SCRIPT_VARIABLE: &str = "SLOTWISE_SCRIPT";
}

/// The container that a job runs in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    /// The host's folders that it needs, each at the same path.
    pub mounts: Vec<String>,
}

/// The room that a job needs: the same on each of its nodes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    pub nodes: u32,
    /// On each node, in one block.
    pub gpus: u32,
    /// On each node. Unset, it follows from the GPUs: see [`crate::NodeSpec::allot`].
    pub cpus: Option<Cpus>,
    pub memory: Option<Memory>,
    /// Any one of these. Empty allows every type.
    pub gpu_types: Vec<GpuType>,
    /// It has its nodes to itself, with all their CPUs and memory. `gpus` is then all that they have.
    pub whole: bool,
    pub choice: Option<Arc<NodeChoice>>,
    /// The least [`crate::NodeSpec::protocol`] of an agent that can run it.
    pub protocol: u8,
}

/// Where a job may run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clusters {
    /// The submitter's default cluster.
    #[default]
    Default,
    Any,
    Named(Vec<ClusterName>),
}

/// How long a job may run, how much of that is protected, and how it is stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contract {
    /// Of each attempt.
    pub time_limit: Span,
    /// The protected part of each attempt. Unset asks for all of it; zero makes the job free.
    pub min_runtime: Option<Span>,
    /// Whether it may be started again after a preemption or a fault.
    pub resumable: bool,
    /// From SIGTERM to SIGKILL.
    pub grace: Span,
    /// It is taken to have hung once no rank has written any output for this long.
    pub progress_timeout: Option<Span>,
    /// How often it is started again after its own command has failed.
    pub retries: u32,
    pub warning: Option<Warning>,
    /// How often it is queued again at its time limit.
    pub continuations: u32,
}

/// From 1 to 10; higher goes first within a budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "i64", into = "i64")]
pub struct Priority(u8);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JobState {
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Preempted,
    TimedOut,
}

impl JobSpec {
    /// Roughly, the memory that the parts take which can be large, and which no update changes.
    pub fn bytes(&self) -> usize {
        /// Of one entry of a list, beside its text.
        const ENTRY: usize = 40;
        let Program { command, folder, output, error, image, .. } = &self.program;
        let texts = command.iter().chain([folder]).chain(output).chain(error).chain(&self.notify.to);
        let texts = texts.chain(image.iter().flat_map(|image| &image.mounts));
        let texts = texts.chain(self.labels.iter().flat_map(|(name, value)| [name, value]));
        let nodes = self.shape.choice.iter().map(|choice| choice.among.len() + choice.except.len()).sum::<usize>();
        let entries = nodes + self.after.len() + self.array.as_ref().map_or(0, ArraySpec::ranges);
        texts.map(|text| text.len() + ENTRY).sum::<usize>() + entries * ENTRY
    }

    /// For [`Shape::protocol`]. An agent of the release before has no place for what has been added since.
    pub fn protocol_needed(&self) -> u8 {
        let Program { runs, script, overwrite, takes_input, .. } = &self.program;
        let warns_steps = self.contract.warning.is_some_and(|warning| warning.steps);
        if *runs != Runs::OnEveryNode || script.is_some() || *overwrite || *takes_input || warns_steps { 2 } else { 0 }
    }
}

impl Shape {
    pub fn takes_type(&self, gpu_type: Option<&GpuType>) -> bool {
        self.gpu_types.is_empty() || gpu_type.is_some_and(|it| self.gpu_types.contains(it))
    }

    pub fn total_gpus(&self) -> u32 {
        self.nodes.saturating_mul(self.gpus)
    }

    /// By its name alone. [`crate::NodeSpec::suits`] has the rest.
    pub fn admits(&self, node: &NodeName) -> bool {
        self.choice.as_ref().is_none_or(|choice| choice.admits(node))
    }
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            nodes: 1,
            gpus: 1,
            cpus: None,
            memory: None,
            gpu_types: Vec::new(),
            whole: false,
            choice: None,
            protocol: 0,
        }
    }
}

impl Contract {
    pub const GRACE_DEFAULT: Span = Span::from_mins(2);
    /// Grace holds GPUs that were promised to someone else, so it is no way round a contract.
    pub const GRACE_MAX: Span = Span::from_hours(1);
    /// Every attempt is kept in its job's record.
    pub const RETRIES_MAX: u32 = 100;
}

impl Default for Contract {
    fn default() -> Self {
        Self {
            time_limit: Span::FOREVER,
            min_runtime: None,
            resumable: false,
            grace: Self::GRACE_DEFAULT,
            progress_timeout: None,
            retries: 0,
            warning: None,
            continuations: 0,
        }
    }
}

impl Priority {
    pub const fn get(self) -> u8 {
        self.0
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self(5)
    }
}

impl FromStr for Priority {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim().parse() {
            Ok(level @ 1..=10) => Ok(Self(level)),
            _ => Err(ParseError::new(text, "a priority", "write a whole number from 1 (lowest) to 10")),
        }
    }
}

impl TryFrom<i64> for Priority {
    type Error = ParseError;

    fn try_from(level: i64) -> Result<Self, ParseError> {
        level.to_string().parse()
    }
}

impl From<Priority> for i64 {
    fn from(priority: Priority) -> Self {
        priority.0.into()
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
