//! Real-time inference: one `[[services]]` table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BudgetPath, ClusterName, Cpus, Environment, GpuType, Image, Memory, Preset, Priority, Program, Scrape, ServiceName,
    Shape, Span, Timestamp,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceSpec {
    pub name: ServiceName,
    /// What a replica runs. A simulation needs none.
    #[serde(default)]
    pub command: Vec<String>,
    pub folder: Option<String>,
    /// A container image to run in, and the host's folders that it needs.
    pub image: Option<String>,
    #[serde(default)]
    pub mounts: Vec<String>,
    #[serde(default)]
    pub env: Environment,
    pub cluster: Option<ClusterName>,
    pub budget: Option<BudgetPath>,
    /// On each of its nodes.
    #[serde(default = "one")]
    pub gpus_per_replica: u32,
    #[serde(default)]
    pub gpu_types: Vec<GpuType>,
    pub cpus: Option<Cpus>,
    pub memory: Option<Memory>,
    #[serde(default = "one")]
    pub min_replicas: u32,
    pub max_replicas: u32,
    #[serde(default)]
    pub priority: Priority,
    /// What a GPU of unmet demand costs, in GPUs of batch work at the same priority.
    #[serde(default = "default_penalty")]
    pub shortfall_penalty: f64,
    /// Warm replicas kept beyond the forecast, as a fraction of it. Unset leaves it to the planner.
    pub headroom: Option<f64>,
    /// From a replica's start until it serves.
    #[serde(default)]
    pub warmup: Span,
    /// A replica is ready while a GET of this path succeeds. Unset, it is ready after `warmup`.
    pub readiness_path: Option<String>,
    /// The most GPUs gained, and the most released, in any `swap_window`. Unset is no cap.
    pub max_swaps: Option<u32>,
    #[serde(default = "default_swap_window")]
    pub swap_window: Span,
    /// From leaving the endpoint list until SIGTERM: time for load balancers to notice.
    #[serde(default = "default_withdrawal")]
    pub withdrawal: Span,
    /// From SIGTERM to SIGKILL.
    #[serde(default = "default_grace")]
    pub grace: Span,
    pub scrape: Option<Scrape>,
    /// A CSV file of past demand in GPUs, beside the file that holds this table.
    pub demand: Option<String>,
    /// The period of the demand's daily cycle. A demonstration shortens it.
    #[serde(default = "default_day")]
    pub day: Span,
    /// The command runs on each, and the first serves. Unset is 1.
    pub nodes_per_replica: Option<u32>,
    /// After `withdrawal`, a scraped replica has this long to finish its requests.
    #[serde(default = "default_drain_timeout")]
    pub drain_timeout: Span,
    /// How long demand stays low before replicas go. Unset is half a step of its history.
    pub scale_down_delay: Option<Span>,
    /// From the start of a new version's first replica until it has to be ready. With 0, no version is tried first.
    #[serde(default = "default_rollout_timeout")]
    pub rollout_timeout: Span,
    /// Whether a rollout then waits for its owner to promote it.
    #[serde(default)]
    pub canary: bool,
}

/// Demand that an owner knows is coming, such as a launch.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExpectedDemand {
    pub from: Timestamp,
    pub until: Timestamp,
    /// In all, with its usual demand.
    pub gpus: f32,
}

impl ServiceSpec {
    /// A service of 1-GPU replicas with every default.
    pub fn new(name: ServiceName, max_replicas: u32) -> Self {
        Self {
            name,
            command: Vec::new(),
            folder: None,
            image: None,
            mounts: Vec::new(),
            env: Environment::default(),
            cluster: None,
            budget: None,
            gpus_per_replica: one(),
            gpu_types: Vec::new(),
            cpus: None,
            memory: None,
            min_replicas: one(),
            max_replicas,
            priority: Priority::default(),
            shortfall_penalty: default_penalty(),
            headroom: None,
            warmup: Span::ZERO,
            readiness_path: None,
            max_swaps: None,
            swap_window: default_swap_window(),
            withdrawal: default_withdrawal(),
            grace: default_grace(),
            scrape: None,
            demand: None,
            day: default_day(),
            nodes_per_replica: None,
            drain_timeout: default_drain_timeout(),
            scale_down_delay: None,
            rollout_timeout: default_rollout_timeout(),
            canary: false,
        }
    }

    pub fn program(&self) -> Program {
        Program {
            command: self.command.clone(),
            folder: self.folder.clone().unwrap_or_else(|| "/".into()),
            image: self.image.clone().map(|name| Image { name, mounts: self.mounts.clone() }),
            ..Program::default()
        }
    }

    pub fn nodes(&self) -> u32 {
        self.nodes_per_replica.unwrap_or(1)
    }

    /// Of one replica, over all its nodes.
    pub fn replica_gpus(&self) -> u32 {
        self.gpus_per_replica.saturating_mul(self.nodes())
    }

    /// The longest from leaving the endpoint list until SIGTERM.
    pub fn time_to_withdraw(&self) -> Span {
        self.withdrawal + self.scrape.as_ref().map_or(Span::ZERO, |_| self.drain_timeout)
    }

    pub fn scale_down_delay(&self) -> Span {
        self.scale_down_delay.unwrap_or(Span::from_millis(self.history_step().as_millis() / 2))
    }

    /// Of one replica.
    pub fn shape(&self) -> Shape {
        let (gpu_types, preset) = (self.gpu_types.clone(), self.scrape.as_ref().and_then(|scrape| scrape.preset));
        Shape {
            nodes: self.nodes(),
            gpus: self.gpus_per_replica,
            cpus: self.cpus,
            memory: self.memory,
            gpu_types,
            protocol: if self.nodes() > 1 || preset == Some(Preset::LlamaCpp) { 2 } else { 0 },
            ..Shape::default()
        }
    }

    /// Whether a replica started from `other` differs from one started from this, and so has to be replaced.
    pub fn needs_rollout_from(&self, other: &Self) -> bool {
        (self.program(), &self.env, &self.budget, self.shape())
            != (other.program(), &other.env, &other.budget, other.shape())
    }

    /// How much demand history is stored: six weeks give a weekly profile enough samples, and let an old one fade.
    pub fn history_kept(day: Span) -> Span {
        Span::from_millis(day.as_millis().saturating_mul(42))
    }

    /// The spacing of its stored demand history: 10 minutes in a real day.
    pub fn history_step(&self) -> Span {
        Span::from_millis((self.day.as_millis() / 144).max(1))
    }
}

fn one() -> u32 {
    1
}

fn default_penalty() -> f64 {
    10.0
}

fn default_swap_window() -> Span {
    Span::from_mins(10)
}

/// Twice the interval at which Traefik polls.
fn default_withdrawal() -> Span {
    Span::from_secs(10)
}

fn default_drain_timeout() -> Span {
    Span::from_mins(10)
}

/// A large model's first start includes its download.
fn default_rollout_timeout() -> Span {
    Span::from_mins(30)
}

fn default_grace() -> Span {
    Span::from_secs(30)
}

fn default_day() -> Span {
    Span::from_days(1)
}
