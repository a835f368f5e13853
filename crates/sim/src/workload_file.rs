//! A workload as users write it: a TOML file that names a trace and the services' demand.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use slotwise_files::{
    Document, FileError, series,
    trace::{self, TraceJob},
};
use slotwise_model::{
    BudgetPath, BudgetSpec, ClusterName, Clusters, GpuSet, GpuType, Manifest, NodeSpec, Policy, RackName, ServiceSpec,
    Shape, Span, Timestamp,
};
use slotwise_state::Refusal;

use crate::{Job, Workload, engine, workload::simulated_node};

/// Several times the largest clusters.
const NODES_MAX: u64 = 100_000;
/// The planner wakes on a cadence even while nothing happens, so the length of a simulation costs time.
const END_MAX: Span = Span::from_days(1000);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WorkloadFile {
    #[serde(rename = "version")]
    _version: Option<u32>,
    jobs: PathBuf,
    end: Span,
    #[serde(default)]
    measure_from: Span,
    #[serde(default)]
    grace: Span,
    #[serde(default)]
    restart_cost: Span,
    #[serde(default)]
    policy: Policy,
    nodes: Vec<NodeGroup>,
    #[serde(default)]
    budgets: Vec<BudgetSpec>,
    #[serde(default)]
    services: Vec<ServiceSpec>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeGroup {
    count: u32,
    gpus: u32,
    cluster: Option<ClusterName>,
    gpu_type: Option<GpuType>,
    rack: Option<RackName>,
}

impl Workload {
    /// Reads a workload, and the files that it names relative to its own folder.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let document = Document::toml(path)?;
        let mut file: WorkloadFile = document.parse()?;
        file.check().map_err(|(field, problem)| document.error_at(&field, problem))?;
        // A trace records the contracts that its jobs were granted.
        file.policy.max_min_runtime.get_or_insert(Span::FOREVER);

        let mut workload = Self {
            end: Timestamp::EPOCH + file.end,
            measure_from: Timestamp::EPOCH + file.measure_from,
            grace: file.grace,
            restart_cost: file.restart_cost,
            nodes: file.nodes.iter().flat_map(|group| vec![group.node(); group.count as usize]).collect(),
            manifest: Manifest { policy: file.policy, budgets: file.budgets, services: file.services },
            ..Self::default()
        };
        engine::found(&workload).map_err(|refusal| blame(&document, &workload.manifest, refusal))?;

        let folder = path.parent().unwrap_or(path);
        for (index, service) in workload.manifest.services.iter().enumerate() {
            let missing =
                || document.error_at(&format!("services[{index}].demand"), "name a CSV file of the service's demand");
            let demand_path = folder.join(service.demand.as_ref().ok_or_else(missing)?);
            let demand = series::read(&demand_path, None)?;
            if demand.notation != series::Notation::Seconds {
                let problem = "its times are dates: write them as seconds from the start, negative for history";
                return Err(document.error_at(&format!("services[{index}].demand"), problem));
            }
            workload.demand.push(demand.samples().collect());
            workload.sources.push(demand_path);
        }

        let trace_path = folder.join(&file.jobs);
        let mut shapes = BTreeMap::new();
        for row in trace::read(&trace_path)? {
            let line = row.line;
            let job = job(&workload, &mut shapes, row);
            workload.jobs.push(
                job.map_err(|(field, problem)| FileError::new(&trace_path, problem).on_line(line).in_field(field))?,
            );
        }
        workload.sources.extend([path.to_owned(), trace_path]);
        Ok(workload)
    }
}

/// Places a refusal of the settings on the table or field that it is about.
fn blame(document: &Document, manifest: &Manifest, refusal: Refusal) -> FileError {
    let Refusal::Invalid { field: subject, problem } = &refusal else { return document.error_at("services", refusal) };
    let budgets = manifest
        .budgets
        .iter()
        .enumerate()
        .map(|(at, spec)| (format!("budget {}", spec.name), format!("budgets[{at}]")));
    let services = manifest
        .services
        .iter()
        .enumerate()
        .map(|(at, spec)| (format!("service {}", spec.name), format!("services[{at}]")));
    let table = budgets.chain(services).find(|(name, _)| name == subject).map(|(_, table)| table);
    document.error_at(table.as_ref().unwrap_or(subject), problem)
}

impl WorkloadFile {
    /// A mistake is a field and what is wrong with it.
    fn check(&self) -> Result<(), (String, String)> {
        let require =
            |holds: bool, field: &str, problem: &str| if holds { Ok(()) } else { Err((field.into(), problem.into())) };
        require(
            Span::ZERO < self.end && self.end <= END_MAX,
            "end",
            &format!("write a length above 0, up to {END_MAX}"),
        )?;
        require(self.measure_from < self.end, "measure_from", "it leaves nothing to measure: set it before `end`")?;
        let grace_max = slotwise_model::Contract::GRACE_MAX;
        require(self.grace <= grace_max, "grace", &format!("the longest is {grace_max}"))?;
        require(self.restart_cost <= self.end, "restart_cost", "it is longer than the whole simulation")?;
        require(!self.nodes.is_empty(), "nodes", "add a [[nodes]] table with `count` and `gpus`")?;
        let mut nodes = 0;
        for (index, group) in self.nodes.iter().enumerate() {
            nodes += u64::from(group.count);
            let counts = format!("write at least 1, and at most {NODES_MAX} over all groups");
            require(group.count > 0 && nodes <= NODES_MAX, &format!("nodes[{index}].count"), &counts)?;
            let sizes = format!("a node has 1 to {} GPUs", GpuSet::CAPACITY);
            require((1..=GpuSet::CAPACITY).contains(&group.gpus), &format!("nodes[{index}].gpus"), &sizes)?;
        }
        Ok(())
    }
}

impl NodeGroup {
    fn node(&self) -> NodeSpec {
        let node = simulated_node(self.gpus);
        NodeSpec {
            cluster: self.cluster.clone().unwrap_or(node.cluster),
            gpu_type: self.gpu_type.clone().or(node.gpu_type),
            rack: self.rack.clone(),
            ..node
        }
    }
}

fn job(
    workload: &Workload,
    shapes: &mut BTreeMap<u32, Option<Shape>>,
    row: TraceJob,
) -> Result<Job, (&'static str, String)> {
    let Manifest { budgets, services, .. } = &workload.manifest;
    if services.iter().any(|service| service.name.as_str() == row.id) {
        return Err(("id", format!("{:?} is a service's name too: give the job another id", row.id)));
    }
    let shape =
        shapes.entry(row.gpus).or_insert_with(|| shape(&workload.nodes, row.gpus)).clone().ok_or_else(|| {
            (
                "gpus",
                format!(
                    "{} GPUs fit neither on one node nor in equal blocks on nodes of one kind: add [[nodes]]",
                    row.gpus
                ),
            )
        })?;
    let budget = row.budget.filter(|_| !budgets.is_empty()).map(|name| {
        let known = name.parse().ok().filter(|path: &BudgetPath| budgets.iter().any(|budget| budget.name == *path));
        known.ok_or_else(|| ("budget", format!("there is no budget {name:?}: add it under [[budgets]]")))
    });
    let time_limit = row.time_limit.unwrap_or(Span::FOREVER);
    Ok(Job {
        id: row.id,
        submit: row.submit,
        duration: row.duration.min(time_limit),
        time_limit,
        min_runtime: row.min_runtime,
        shape,
        clusters: Clusters::Any,
        priority: row.priority,
        budget: budget.transpose()?,
        user: row.user.map(|user| user.parse()).transpose().map_err(|error| ("user", format!("{error}")))?,
        name: row.name,
    })
}

/// One block if a node is large enough; else whole nodes, the fewest that do; else the fewest equal blocks.
fn shape(nodes: &[NodeSpec], gpus: u32) -> Option<Shape> {
    let fits = |shape: &Shape| {
        let mut suitable = BTreeMap::new();
        for node in nodes.iter().filter(|node| node.gpus >= shape.gpus) {
            *suitable.entry((&node.cluster, &node.gpu_type)).or_insert(0) += 1;
        }
        suitable.values().any(|&count| count >= shape.nodes)
    };
    let divisors = (1..=GpuSet::CAPACITY).filter(|&block| gpus.is_multiple_of(block) && gpus > 0);
    let gangs = divisors.map(|block| Shape { nodes: gpus / block, gpus: block, ..Shape::default() });
    let splits_nodes = |shape: &Shape| shape.nodes > 1 && nodes.iter().all(|node| node.gpus != shape.gpus);
    gangs
        .chain([Shape { gpus, ..Shape::default() }])
        .filter(fits)
        .min_by_key(|shape| (splits_nodes(shape), shape.nodes))
}
