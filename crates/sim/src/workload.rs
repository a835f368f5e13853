//! Everything that happens to a simulated control plane.

use std::path::PathBuf;

use slotwise_model::{
    BudgetPath, Clusters, Cpus, Manifest, Memory, NodeSpec, Priority, ServiceSpec, Shape, Span, Timestamp, UserName,
};

use crate::{Estimates, Failures};

/// The longest `min_runtime` of a job that the figures count as a debug job.
const DEBUG_MIN_RUNTIME_MAX: Span = Span::from_mins(15);

#[derive(Debug, Clone, Default)]
pub struct Workload {
    pub end: Timestamp,
    /// The figures leave out what comes before, while the cluster fills.
    pub measure_from: Timestamp,
    /// How long a preempted job holds its GPUs after the signal, making no progress.
    pub grace: Span,
    /// What each attempt after the first spends before it progresses.
    pub restart_cost: Span,
    pub estimates: Estimates,
    pub failures: Option<Failures>,
    /// Whether a resumable gang can run on as few as half its nodes, at that part of its speed.
    pub flexible_gangs: bool,
    pub nodes: Vec<NodeSpec>,
    pub manifest: Manifest,
    /// For each of the manifest's services, the GPUs wanted from each moment on, in order of time.
    /// Moments before the start are history.
    pub demand: Vec<Vec<(Timestamp, f64)>>,
    /// In any order.
    pub jobs: Vec<Job>,
    /// The files that it was read from.
    pub sources: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    /// What the schedule calls it.
    pub id: String,
    pub submit: Timestamp,
    /// The progress that it needs. The scheduler never sees this.
    pub duration: Span,
    /// Of its progress over all attempts.
    pub time_limit: Span,
    /// Set for a resumable job, and zero for a free one.
    pub min_runtime: Option<Span>,
    pub shape: Shape,
    pub clusters: Clusters,
    pub priority: Priority,
    pub budget: Option<BudgetPath>,
    pub user: Option<UserName>,
    /// What its user calls it, which run-time estimates learn from.
    pub name: Option<String>,
}

impl Workload {
    pub fn gpus(&self) -> u32 {
        self.nodes.iter().map(|node| node.gpus).sum()
    }

    pub fn services(&self) -> impl Iterator<Item = (&ServiceSpec, &[(Timestamp, f64)])> {
        self.manifest.services.iter().zip(self.demand.iter().map(Vec::as_slice))
    }

    /// Whether the job is charged to a budget, the implicit one included.
    pub fn funds(&self, job: &Job) -> bool {
        job.min_runtime != Some(Span::ZERO) && (job.budget.is_some() || self.manifest.budgets.is_empty())
    }

    /// The seconds of `from..until` that the figures count.
    pub(crate) fn measured(&self, from: Timestamp, until: Timestamp) -> f64 {
        until.min(self.end).since(from.max(self.measure_from)).as_secs_f64()
    }
}

impl Job {
    /// A job on one node of any cluster, with no limit and no contract.
    pub fn new(id: impl ToString, submit: Timestamp, gpus: u32, duration: Span) -> Self {
        Self {
            id: id.to_string(),
            submit,
            duration,
            time_limit: Span::FOREVER,
            min_runtime: None,
            shape: Shape { gpus, ..Shape::default() },
            clusters: Clusters::Any,
            priority: Priority::default(),
            budget: None,
            user: None,
            name: None,
        }
    }

    pub fn is_gang(&self) -> bool {
        self.shape.nodes > 1
    }

    pub(crate) fn is_debug(&self) -> bool {
        !self.is_gang() && self.min_runtime.is_some_and(|protected| protected <= DEBUG_MIN_RUNTIME_MAX)
    }
}

/// A node of the cluster `main`, with more CPUs and memory than its GPUs' jobs ask for.
pub fn simulated_node(gpus: u32) -> NodeSpec {
    NodeSpec {
        cluster: "main".parse().expect("a valid name"),
        rack: None,
        address: "127.0.0.1".into(),
        gpus,
        gpu_type: Some("simulated".parse().expect("a valid name")),
        simulated: true,
        cpus: Cpus(1_024_000),
        memory: Memory(1 << 22),
        unenforced: Vec::new(),
        features: Default::default(),
        port: 0,
        protocol: 0,
    }
}
