//! What `slotwise update` can change of a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BudgetPath, Cpus, GpuType, JobSpec, Memory, Priority, Span};

/// What is unset stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(about = None, long_about = None))]
#[serde(default, deny_unknown_fields)]
pub struct Changes {
    /// Of each attempt. A running job can change this, its priority and its name
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    pub time_limit: Option<Span>,
    /// From 1 to 10
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub priority: Option<Priority>,
    #[cfg_attr(feature = "clap", arg(long))]
    pub name: Option<String>,
    /// How long each attempt is safe from preemption
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    pub min_runtime: Option<Span>,
    /// Requeue it after a preemption; --resumable=false takes that back
    #[cfg_attr(feature = "clap", arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true"))]
    pub resumable: Option<bool>,
    /// From SIGTERM to SIGKILL
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    pub grace: Option<Span>,
    /// Start it again this many times if its command fails
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub retries: Option<u32>,
    /// Queue it again at its time limit, this many times
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub continuations: Option<u32>,
    /// On each node
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub gpus: Option<u32>,
    #[cfg_attr(feature = "clap", arg(skip))]
    pub nodes: Option<u32>,
    /// With `nodes`, which is then the least
    #[cfg_attr(feature = "clap", arg(skip))]
    pub max_nodes: Option<u32>,
    /// On each node
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub cpus: Option<Cpus>,
    /// On each node
    #[cfg_attr(feature = "clap", arg(long, visible_alias = "mem", value_name = "SIZE"))]
    pub memory: Option<Memory>,
    /// The GPU types that will do
    #[cfg_attr(feature = "clap", arg(long = "gpu-type", value_name = "TYPES", value_delimiter = ','))]
    pub gpu_types: Option<Vec<GpuType>>,
    /// Who pays
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub budget: Option<BudgetPath>,
    /// The most tasks of an array that run at once, like %20; 0 is no cap
    #[cfg_attr(feature = "clap", arg(long = "array", alias = "array-cap", value_name = "%N", value_parser = cap))]
    pub array_cap: Option<u32>,
}

impl Changes {
    pub fn suit_a_running_job(&self) -> bool {
        Self { time_limit: None, priority: None, name: None, array_cap: None, ..self.clone() } == Self::default()
    }

    /// A job's priority and an array's cap are kept outside the spec.
    pub fn applied_to(&self, spec: &JobSpec) -> JobSpec {
        let (new, mut spec) = (self.clone(), spec.clone());
        let (contract, shape) = (&mut spec.contract, &mut spec.shape);
        contract.time_limit = new.time_limit.unwrap_or(contract.time_limit);
        contract.min_runtime = new.min_runtime.or(contract.min_runtime);
        contract.resumable = new.resumable.unwrap_or(contract.resumable);
        contract.grace = new.grace.unwrap_or(contract.grace);
        contract.retries = new.retries.unwrap_or(contract.retries);
        contract.continuations = new.continuations.unwrap_or(contract.continuations);
        (shape.gpus, shape.cpus, shape.memory) =
            (new.gpus.unwrap_or(shape.gpus), new.cpus.or(shape.cpus), new.memory.or(shape.memory));
        new.gpu_types.into_iter().for_each(|types| shape.gpu_types = types);
        if let Some(least) = new.nodes {
            (shape.nodes, spec.flexible) = (least, crate::NodeRange::of(least, new.max_nodes));
        }
        JobSpec { name: new.name.unwrap_or(spec.name), budget: new.budget.or(spec.budget), ..spec }
    }
}

#[cfg(feature = "clap")]
fn cap(text: &str) -> Result<u32, &'static str> {
    text.trim_start_matches('%').parse().map_err(|_| "only an array's cap can change: write it like %20")
}
