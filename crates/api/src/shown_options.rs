//! A job's options as they are shown again.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_model::*;

/// What a job asked for, with the defaults filled in.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JobOptions {
    pub after: Vec<String>,
    pub command: Vec<String>,
    pub folder: String,
    pub output: Option<String>,
    pub error: Option<String>,
    pub pty: bool,
    pub split_stderr: bool,
    pub image: Option<String>,
    pub mounts: Vec<String>,
    pub nodes: u32,
    /// On each node.
    pub gpus: u32,
    pub cpus: Option<Cpus>,
    pub memory: Option<Memory>,
    pub gpu_types: Vec<GpuType>,
    pub time_limit: Span,
    pub resumable: bool,
    pub retries: u32,
    pub signal: Option<String>,
    pub grace: Span,
    pub progress_timeout: Option<Span>,
    pub name: String,
    pub budget: Option<BudgetPath>,
    pub whole_nodes: bool,
    pub on_nodes: Option<String>,
    pub exclude_nodes: Option<String>,
    pub features: Vec<String>,
    pub singleton: bool,
    pub start_time: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub runs: Runs,
    /// Its name.
    pub script: Option<String>,
    /// Of a gang of flexible size. `nodes` is then what it has, or the least while it waits.
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    pub min_runtime: Option<Span>,
    pub continuations: u32,
    /// Where to is not shown, since a URL may be a secret.
    pub notify: BTreeSet<Occasion>,
}

impl JobOptions {
    pub fn of(spec: &JobSpec) -> Self {
        let choice = spec.shape.choice.as_deref();
        Self {
            after: spec.after.iter().map(ToString::to_string).collect(),
            command: spec.program.command.clone(),
            folder: spec.program.folder.clone(),
            output: spec.program.output.clone(),
            error: spec.program.error.clone(),
            pty: spec.program.pty,
            split_stderr: spec.program.split_stderr,
            image: spec.program.image.as_ref().map(|image| image.name.clone()),
            mounts: spec.program.image.iter().flat_map(|image| image.mounts.clone()).collect(),
            nodes: spec.shape.nodes,
            gpus: spec.shape.gpus,
            cpus: spec.shape.cpus,
            memory: spec.shape.memory,
            gpu_types: spec.shape.gpu_types.clone(),
            time_limit: spec.contract.time_limit,
            resumable: spec.contract.resumable,
            retries: spec.contract.retries,
            signal: spec.contract.warning.map(|warning| warning.to_string()),
            grace: spec.contract.grace,
            progress_timeout: spec.contract.progress_timeout,
            name: spec.name.clone(),
            budget: spec.budget.clone(),
            whole_nodes: spec.shape.whole,
            on_nodes: choice.and_then(|choice| listed(&choice.among)),
            exclude_nodes: choice.and_then(|choice| listed(&choice.except)),
            features: choice.iter().flat_map(|choice| &choice.features).map(ToString::to_string).collect(),
            singleton: spec.singleton,
            start_time: spec.start_time.map(|time| time.to_string()),
            labels: spec.labels.clone(),
            runs: spec.program.runs,
            script: spec.program.script.clone(),
            min_nodes: spec.flexible.map(|range| range.least),
            max_nodes: spec.flexible.map(|range| range.most),
            min_runtime: spec.contract.min_runtime,
            continuations: spec.contract.continuations,
            notify: spec.notify.on.clone(),
        }
    }
}

fn listed(nodes: &BTreeSet<NodeName>) -> Option<String> {
    let mut names = Vec::from_iter(nodes.iter().map(NodeName::as_str));
    node_list::sort(&mut names);
    (!names.is_empty()).then(|| node_list::compress(&names))
}
