//! What a node offers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{ClusterName, Cpus, Feature, GpuSet, GpuType, Memory, RackName, Resources, Shape};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeSpec {
    pub cluster: ClusterName,
    pub rack: Option<RackName>,
    /// The host name or IP address at which other nodes and load balancers reach its jobs.
    pub address: String,
    pub gpus: u32,
    /// Unset on a node with no GPU.
    pub gpu_type: Option<GpuType>,
    pub simulated: bool,
    pub cpus: Cpus,
    pub memory: Memory,
    /// What is only accounted here, and not kept apart: any of `users`, `cpus`, `memory` and `gpus`.
    pub unenforced: Vec<String>,
    pub features: BTreeSet<Feature>,
    /// At which its agent takes steps.
    pub port: u16,
    /// The version that its agent speaks. The first release's says 0.
    pub protocol: u8,
}

/// As a URL has them: an IPv6 address goes in brackets.
pub fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Default requests leave one part in this many of the CPUs and memory, so that jobs with no GPU run on a full node.
const SPARE_ONE_IN: u64 = 8;

impl NodeSpec {
    pub fn resources(&self) -> Resources {
        Resources { gpus: GpuSet::block(0, self.gpus), cpus: self.cpus, memory: self.memory }
    }

    /// What one rank of `shape` holds here on `gpus`.
    ///
    /// By default that is CPUs and memory in proportion to its GPUs or, with no GPU, one CPU and memory in proportion.
    pub fn allot(&self, shape: &Shape, gpus: GpuSet) -> Resources {
        if shape.whole {
            return Resources { gpus, ..self.resources() };
        }
        let (cpus, memory) = if shape.gpus == 0 {
            let cpus = shape.cpus.unwrap_or(Cpus::ONE.min(self.cpus));
            (cpus.0, self.memory.0.saturating_mul(cpus.0) / self.cpus.0.max(1))
        } else {
            let part =
                |whole: u64| (whole - whole / SPARE_ONE_IN) / u64::from(self.gpus.max(1)) * u64::from(shape.gpus);
            (part(self.cpus.0), part(self.memory.0))
        };
        Resources { gpus, cpus: shape.cpus.unwrap_or(Cpus(cpus)), memory: shape.memory.unwrap_or(Memory(memory)) }
    }

    /// The node's other GPUs that lack their part of the CPUs or the memory while `held` is taken.
    pub fn gpus_stranded_by(&self, held: Resources) -> u32 {
        let (left, each) = (self.resources() - held, self.allot(&Shape::default(), GpuSet::EMPTY));
        let served = [(left.cpus.0, each.cpus.0), (left.memory.0, each.memory.0)];
        let served = served.into_iter().filter_map(|(left, each)| left.checked_div(each)).min().unwrap_or(u64::MAX);
        u64::from(left.gpus.len()).saturating_sub(served) as u32
    }

    /// Whether one rank of `shape` would fit if the node were empty.
    pub fn suits(&self, shape: &Shape) -> bool {
        let right_size = match shape.whole {
            true => shape.gpus == self.gpus && shape.cpus <= Some(self.cpus) && shape.memory <= Some(self.memory),
            false => shape.gpus <= self.gpus && self.resources().contains(self.allot(shape, GpuSet::EMPTY)),
        };
        // A node's GPU type counts as a feature.
        let has = |feature: &Feature| {
            self.features.contains(feature)
                || self.gpu_type.as_ref().is_some_and(|own| own.as_str() == feature.as_str())
        };
        let has_features = || shape.choice.iter().flat_map(|choice| &choice.features).all(|one| one.any(has));
        shape.takes_type(self.gpu_type.as_ref()) && right_size && shape.protocol <= self.protocol && has_features()
    }
}
