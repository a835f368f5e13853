//! Where a service's demand is read: the `scrape` table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;

/// How to read demand from a replica's own Prometheus metrics.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scrape {
    pub preset: Option<Preset>,
    /// The requests, running and waiting, that one replica should carry.
    pub requests_per_replica: f64,
    /// Gauges of requests running and waiting, in place of the preset's.
    pub running: Option<String>,
    pub waiting: Option<String>,
    /// A counter of finished requests, in place of the preset's.
    pub finished: Option<String>,
    /// How long a request takes. Where there is no `running` gauge, this turns the rate of `finished` into one.
    pub request_time: Option<Span>,
    #[serde(default = "default_metrics_path")]
    pub path: String,
    /// Added to the replica's port, for a server that serves its metrics on another.
    #[serde(default)]
    pub port_offset: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    Vllm,
    Sglang,
    Tgi,
    Triton,
    #[serde(rename = "llama.cpp")]
    LlamaCpp,
}

impl Preset {
    /// The server's gauges of requests running and waiting, and its counter of finished ones.
    fn metrics(self) -> (Option<&'static str>, &'static str, Option<&'static str>) {
        match self {
            Self::Vllm => {
                (Some("vllm:num_requests_running"), "vllm:num_requests_waiting", Some("vllm:request_success_total"))
            }
            Self::Sglang => {
                (Some("sglang:num_running_reqs"), "sglang:num_queue_reqs", Some("sglang:num_requests_total"))
            }
            Self::Tgi => (Some("tgi_batch_current_size"), "tgi_queue_size", Some("tgi_request_success")),
            Self::Triton => (None, "nv_inference_pending_request_count", Some("nv_inference_request_success")),
            Self::LlamaCpp => (Some("llamacpp:requests_processing"), "llamacpp:requests_deferred", None),
        }
    }
}

impl Scrape {
    pub fn of(preset: Preset, requests_per_replica: f64) -> Self {
        Self {
            preset: Some(preset),
            requests_per_replica,
            running: None,
            waiting: None,
            finished: None,
            request_time: None,
            path: default_metrics_path(),
            port_offset: 0,
        }
    }

    pub fn running(&self) -> Option<&str> {
        self.running.as_deref().or(self.preset.and_then(|preset| preset.metrics().0))
    }

    pub fn waiting(&self) -> Option<&str> {
        self.waiting.as_deref().or(self.preset.map(|preset| preset.metrics().1))
    }

    pub fn finished(&self) -> Option<&str> {
        self.finished.as_deref().or(self.preset.and_then(|preset| preset.metrics().2))
    }
}

fn default_metrics_path() -> String {
    "/metrics".into()
}
