//! The seam between the agent and a node's GPUs, real or simulated.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use slotwise_model::{Fault, GpuType, Memory, simulated_uuid};

use crate::{nvml::NvmlGpus, watchdog::Watchdog};

/// With no persistence daemon, a driver takes seconds to bring up each GPU.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(120);

pub enum GpuSource {
    /// The path of the library.
    Nvml(PathBuf),
    Simulated(u32),
}

/// The GPUs of one node, numbered in topology order. The last three methods may block, even for ever.
pub(crate) trait Gpus: Send + Sync + 'static {
    fn count(&self) -> u32;

    fn are_simulated(&self) -> bool;

    fn device(&self, index: u32) -> Device;

    /// Those raised since the last call.
    fn xids(&self, index: u32) -> BTreeSet<u32>;

    fn read(&self, index: u32) -> Result<Reading, Unreadable>;

    /// Lets go of the driver, until the next call that needs it.
    fn release(&self);
}

/// What the rest of the machine calls a GPU.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub uuid: String,
    /// Of `/dev/nvidiaN`. Unset when it is simulated, or missing.
    pub minor: Option<u32>,
    /// Its place in PCI bus order, which is CUDA's under `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
    pub cuda_index: u32,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Reading {
    /// How much of each fault there is: a count, or 1 for a flag. A rise is a new fault.
    pub levels: BTreeMap<Fault, u64>,
    pub utilization_percent: Option<u32>,
    pub memory: Option<Memory>,
    pub memory_used: Memory,
    pub processes: Vec<u32>,
}

#[derive(Debug, Clone)]
pub(crate) enum Unreadable {
    Broken(Fault),
    Unknown(String),
}

impl GpuSource {
    /// The GPUs and their type, which is `named` if that is set.
    pub(crate) async fn open(
        self,
        folder: &Path,
        named: Option<GpuType>,
    ) -> Result<(Arc<dyn Gpus>, Option<GpuType>), String> {
        match self {
            Self::Simulated(count) => {
                let gpu_type = named.or_else(|| "simulated".parse().ok()).filter(|_| count > 0);
                Ok((Arc::new(SimulatedGpus(count)), gpu_type))
            }
            Self::Nvml(library) => {
                let inventory = folder.join("gpus");
                let discover = move || NvmlGpus::discover(library, &inventory);
                let found = Watchdog::new(DISCOVERY_TIMEOUT).call(discover).await;
                let gpus =
                    found.ok_or("the NVIDIA driver does not answer: try nvidia-smi, and reboot if it hangs")??;
                let gpu_type = named.map_or_else(|| gpus.gpu_type(), Ok)?;
                Ok((Arc::new(gpus), Some(gpu_type)))
            }
        }
    }
}

/// GPUs that exist only as numbers. Their faults are injected at the control plane.
struct SimulatedGpus(u32);

impl Gpus for SimulatedGpus {
    fn count(&self) -> u32 {
        self.0
    }

    fn are_simulated(&self) -> bool {
        self.0 > 0
    }

    fn device(&self, index: u32) -> Device {
        Device { uuid: simulated_uuid(index), minor: None, cuda_index: index }
    }

    fn xids(&self, _: u32) -> BTreeSet<u32> {
        BTreeSet::new()
    }

    fn read(&self, _: u32) -> Result<Reading, Unreadable> {
        Ok(Reading::default())
    }

    fn release(&self) {}
}
