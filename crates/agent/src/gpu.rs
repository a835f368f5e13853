//! A node's GPUs: the seam to the devices, and the actor that watches each one.

use std::{path::PathBuf, sync::Arc, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use slotwise_model::{GpuSet, GpuType};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::agent::Agent;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// The GPUs of one node, numbered in topology order.
pub trait Gpus: Send + Sync + 'static {
    fn count(&self) -> u32;

    fn gpu_type(&self) -> Option<GpuType>;

    fn are_simulated(&self) -> bool;

    /// May block, even for ever, as calls into a driver do.
    fn probe(&self, index: u32) -> Health;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    Healthy,
    Faulty(String),
    /// The probe has not answered.
    Unknown,
}

/// GPUs that exist only as numbers. One is faulty while the file `gpu-INDEX.fault` exists, whose text says why.
pub struct SimulatedGpus {
    pub count: u32,
    pub gpu_type: GpuType,
    pub faults_folder: PathBuf,
}

impl Gpus for SimulatedGpus {
    fn count(&self) -> u32 {
        self.count
    }

    fn gpu_type(&self) -> Option<GpuType> {
        (self.count > 0).then(|| self.gpu_type.clone())
    }

    fn are_simulated(&self) -> bool {
        self.count > 0
    }

    fn probe(&self, index: u32) -> Health {
        std::fs::read_to_string(self.faults_folder.join(format!("gpu-{index}.fault")))
            .map_or(Health::Healthy, Health::Faulty)
    }
}

#[derive(Clone)]
pub(crate) struct GpuActor {
    pub agent: Arc<Agent>,
    pub gpus: Arc<dyn Gpus>,
    pub index: u32,
}

pub(crate) struct Watch {
    health: Health,
    /// A probe that hangs is waited for again, not joined by another: each would keep a thread.
    probe: Option<JoinHandle<Health>>,
}

impl Actor for GpuActor {
    type Msg = ();
    type State = Watch;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<()>, (): ()) -> Result<Watch, ActorProcessingErr> {
        let mut watch = Watch { health: Health::Healthy, probe: None };
        self.handle(myself, (), &mut watch).await?;
        Ok(watch)
    }

    async fn handle(&self, myself: ActorRef<()>, (): (), watch: &mut Watch) -> Result<(), ActorProcessingErr> {
        let (gpus, index) = (self.gpus.clone(), self.index);
        let mut probe = watch.probe.take().unwrap_or_else(|| spawn_blocking(move || gpus.probe(index)));
        let health = match tokio::time::timeout(PROBE_TIMEOUT, &mut probe).await {
            Ok(answer) => answer.unwrap_or(Health::Unknown),
            Err(_) => {
                watch.probe = Some(probe);
                Health::Unknown
            }
        };
        if health != watch.health {
            tracing::warn!(gpu = index, ?health, "a GPU's health changed");
        }
        let (this, usable) = (GpuSet::block(index, 1), health == Health::Healthy);
        self.agent.see(|sight| sight.unusable = if usable { sight.unusable - this } else { sight.unusable | this });
        watch.health = health;
        myself.send_after(PROBE_INTERVAL, || ());
        Ok(())
    }
}
