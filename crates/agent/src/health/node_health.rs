//! From probes and checks to the node's faults, and to which of its GPUs can take a job. The node actor owns this.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use slotwise_model::{Assignments, AttemptId, CheckFailure, Fault, GpuSet, HealthReport, Incident, Memory, Repair};
use slotwise_protocol::{GpuStatus, Obstacle};

use crate::{
    NodeConfig,
    gpu::device::{Device, Reading, Unreadable},
    health::{
        infiniband,
        journal::{Journal, RepairRecord},
        startup::Phase,
    },
    uptime::boot_id,
};

const UNDER_REPAIR: &str = "under repair";
const IN_MIG_MODE: &str = "it is in MIG mode, and only whole GPUs are offered";
/// An empty GPU, or one that drives a display, uses less than this.
const STRAY_MEMORY_MAX: Memory = Memory(1024);

pub(crate) struct NodeHealth {
    folder: PathBuf,
    config: NodeConfig,
    /// Unset until it has been checked. Then what its check, or a port, still waits for.
    checked: Option<Option<String>>,
    journal: Journal,
    saved: Journal,
    gpus: Vec<Gpu>,
}

struct Gpu {
    status: GpuStatus,
    is_probed: bool,
    /// What it lacks, while the node is coming up.
    awaited: Option<String>,
    /// What ran on it when it was last probed.
    attempt: Option<AttemptId>,
}

impl NodeHealth {
    pub fn open(folder: &Path, devices: &[Device], config: NodeConfig) -> Self {
        let unprobed = |device: &Device| Gpu {
            status: unknown(&device.uuid, "not probed yet"),
            is_probed: false,
            awaited: None,
            attempt: None,
        };
        let (journal, gpus) = (Journal::load(folder), devices.iter().map(unprobed).collect());
        Self { folder: folder.into(), config, checked: None, saved: journal.clone(), journal, gpus }
    }

    pub fn save(&mut self) {
        if self.journal != self.saved {
            self.journal.save(&self.folder);
            self.saved = self.journal.clone();
        }
    }

    pub fn take_xid(&mut self, gpu: u32, code: u32, occupant: Option<AttemptId>, period: Option<u64>) {
        if !self.is_under_repair() {
            self.raise(gpu, Fault::Xid(code), occupant, period);
        }
    }

    /// `occupants` are what ran on the GPU as the probe began, and what does now.
    pub fn take_probe(
        &mut self,
        gpu: u32,
        reading: Result<Reading, Unreadable>,
        occupants: [Option<AttemptId>; 2],
        period: Option<u64>,
    ) {
        if !self.is_under_repair() {
            let awaited = self.awaited(gpu, &reading);
            let active_faults =
                if awaited.is_none() { self.take_levels(gpu, &reading, occupants[0], period) } else { Vec::new() };
            let obstacle = match &reading {
                _ if awaited.is_some() => awaited.clone().map(Obstacle::Unknown),
                Ok(reading) if reading.is_in_mig_mode => Some(Obstacle::Occupied(IN_MIG_MODE.into())),
                Ok(reading) if occupants == [None; 2] => foreign_use(reading).map(Obstacle::Occupied),
                Ok(_) => None,
                Err(Unreadable::Broken(fault)) => Some(Obstacle::Unknown(fault.in_words())),
                Err(Unreadable::Unknown(why)) => Some(Obstacle::Unknown(why.clone())),
            };
            self.gpus[gpu as usize].awaited = awaited;
            let Gpu { status, is_probed, .. } = &mut self.gpus[gpu as usize];
            if (*is_probed && status.obstacle.is_some()) != obstacle.is_some() {
                tracing::warn!(gpu, ?obstacle, "whether a GPU can take a job has changed");
            }
            let Reading { memory, memory_used, utilization_percent, .. } = reading.unwrap_or_default();
            (*status, *is_probed) = (
                GpuStatus {
                    uuid: status.uuid.clone(),
                    memory,
                    utilization_percent,
                    active_faults,
                    obstacle,
                    memory_used,
                },
                true,
            );
        }
        self.gpus[gpu as usize].attempt = occupants[0];
    }

    /// A fault that an operator has accepted is not waited for.
    fn awaited(&self, gpu: u32, reading: &Result<Reading, Unreadable>) -> Option<String> {
        self.journal.startup.is_patient().then_some(())?;
        if let Err(Unreadable::Unknown(why)) = reading {
            return Some(why.clone());
        }
        let before = self.journal.levels.get(&self.gpus[gpu as usize].status.uuid).cloned().unwrap_or_default();
        let mut now = levels(&before, reading).into_iter();
        now.find(|(fault, level)| fault.can_pass() && Some(level) > before.get(fault))
            .map(|(fault, _)| fault.in_words())
    }

    /// Raises each fault whose level has risen, and returns all that the GPU has now.
    fn take_levels(
        &mut self,
        gpu: u32,
        reading: &Result<Reading, Unreadable>,
        occupant: Option<AttemptId>,
        period: Option<u64>,
    ) -> Vec<Fault> {
        let uuid = self.gpus[gpu as usize].status.uuid.clone();
        let before = self.journal.levels.remove(&uuid).unwrap_or_default();
        let now = levels(&before, reading);
        let risen = now.iter().filter(|&(fault, level)| Some(level) > before.get(fault));
        risen.for_each(|(&fault, _)| self.raise(gpu, fault, occupant, period));
        let faults = now.keys().copied().collect();
        self.journal.levels.extend((!now.is_empty()).then_some((uuid, now)));
        faults
    }

    /// An attempt that has ended since the last probe may have died of it.
    fn raise(&mut self, gpu: u32, fault: Fault, occupant: Option<AttemptId>, period: Option<u64>) {
        let Gpu { status, attempt, .. } = &self.gpus[gpu as usize];
        self.journal.raise(Incident { gpu, uuid: status.uuid.clone(), fault, attempt: attempt.or(occupant), period });
    }

    pub fn take_check(&mut self, ports: &BTreeMap<PathBuf, String>, failure: Option<String>, period: Option<u64>) {
        if !self.is_under_repair() {
            let mut found = infiniband::port_that_went_down(ports, &mut self.journal.cabled).or(failure);
            let awaited = found.take_if(|_| self.journal.startup.is_patient());
            self.checked = Some(awaited);
            self.journal.check_failure =
                found.inspect(|reason| tracing::warn!("{reason}")).map(|reason| CheckFailure { reason, period });
        }
    }

    /// Returns the repair that is to begin now. The node and each GPU then count as unfit until they are looked at after
    /// it, even across a reboot.
    pub fn follow(&mut self, &Assignments { period, ref repair, .. }: &Assignments) -> Option<Repair> {
        self.journal.enter(period);
        let repair = repair.clone().filter(|_| self.config.repair_hook.is_some() && self.journal.repair.is_none())?;
        for gpu in &mut self.gpus {
            (gpu.status, gpu.awaited) = (unknown(&gpu.status.uuid, UNDER_REPAIR), Some(UNDER_REPAIR.into()));
        }
        self.checked = None;
        self.journal.startup.begin_again(self.config.repair_timeout + self.config.boot_timeout);
        self.journal.check_failure = Some(CheckFailure { reason: UNDER_REPAIR.into(), period: Some(period) });
        self.journal.repair = Some(RepairRecord { period, boot: boot_id(), ended: false, failure: None });
        Some(repair)
    }

    pub fn end_repair(&mut self, failure: Option<String>) {
        self.journal.startup.begin_again(if failure.is_none() { self.config.boot_timeout } else { Duration::ZERO });
        self.journal.end_repair(failure);
    }

    /// Returns whether the burn-in is to begin now.
    pub fn advance_startup(&mut self) -> bool {
        let is_ready = self.journal.startup.phase == Phase::Waiting && self.has_looked() && self.lack().is_none();
        let burns_in = is_ready && self.config.burn_in.is_some();
        if is_ready {
            self.journal.startup.phase = if burns_in { Phase::BurningIn } else { Phase::Up };
        }
        burns_in
    }

    pub fn end_burn_in(&mut self, failure: Option<String>, period: Option<u64>) {
        if self.journal.startup.phase == Phase::BurningIn {
            self.journal.startup.phase = Phase::Up;
            self.journal
                .repair
                .iter_mut()
                .for_each(|repair| repair.failure = repair.failure.take().or(failure.clone()));
            self.journal.burn_in_failure = failure.map(|reason| CheckFailure { reason, period });
        }
    }

    pub fn is_starting(&self) -> bool {
        self.journal.startup.phase != Phase::Up
    }

    fn lack(&self) -> Option<String> {
        let of_gpu = (0..)
            .zip(&self.gpus)
            .find_map(|(index, gpu): (u32, _)| Some(format!("GPU {index}: {}", gpu.awaited.as_ref()?)));
        of_gpu.or(self.checked.clone().flatten())
    }

    /// What is heard meanwhile was found before the repair began.
    fn is_under_repair(&self) -> bool {
        self.journal.repair.as_ref().is_some_and(|repair| !repair.ended)
    }

    /// At every GPU, and at the rest of a node that is coming up.
    pub fn has_looked(&self) -> bool {
        self.gpus.iter().all(|gpu| gpu.is_probed) && (self.checked.is_some() || self.journal.startup.phase == Phase::Up)
    }

    pub fn was_last_probed_under(&self, attempt: AttemptId) -> bool {
        self.gpus.iter().any(|gpu| gpu.attempt == Some(attempt))
    }

    pub fn unusable(&self) -> GpuSet {
        (0..).zip(&self.gpus).filter(|(_, gpu)| gpu.status.obstacle.is_some()).map(|(index, _)| index).collect()
    }

    pub fn statuses(&self) -> Vec<GpuStatus> {
        self.gpus.iter().map(|gpu| gpu.status.clone()).collect()
    }

    /// Of each GPU: its utilization in percent, and the memory in use.
    pub fn loads(&self) -> Vec<(Option<u32>, slotwise_model::Memory)> {
        self.gpus.iter().map(|gpu| (gpu.status.utilization_percent, gpu.status.memory_used)).collect()
    }

    pub fn report(&self) -> HealthReport {
        let starting = match self.journal.startup.phase {
            Phase::Up => None,
            Phase::Waiting => self.lack().or(Some("its first check".into())),
            Phase::BurningIn => Some("its burn-in".into()),
        };
        self.journal.report(self.gpus.iter().map(|gpu| gpu.status.uuid.clone()), starting)
    }
}

fn unknown(uuid: &str, why: &str) -> GpuStatus {
    GpuStatus { uuid: uuid.into(), obstacle: Some(Obstacle::Unknown(why.into())), ..GpuStatus::default() }
}

/// What cannot be read is taken to be as it was, so that it is not new when it can be read again.
fn levels(before: &BTreeMap<Fault, u64>, reading: &Result<Reading, Unreadable>) -> BTreeMap<Fault, u64> {
    match reading {
        Ok(reading) => reading.levels.clone().into_iter().filter(|&(_, level)| level > 0).collect(),
        Err(Unreadable::Broken(fault)) => before.clone().into_iter().chain([(*fault, 1)]).collect(),
        Err(Unreadable::Unknown(_)) => before.clone(),
    }
}

/// What is on a GPU that has no job.
fn foreign_use(reading: &Reading) -> Option<String> {
    match reading.processes.first() {
        Some(pid) => Some(format!("process {pid}, which is no job's, is using it")),
        None if reading.memory_used > STRAY_MEMORY_MAX => {
            Some(format!("{} of its memory is held, by no living process", reading.memory_used))
        }
        None => None,
    }
}

#[test]
fn a_fault_that_comes_just_before_a_repair_is_reported_until_one_succeeds() {
    for failure in [Some("refused".to_string()), None] {
        let (folder, device) =
            (tempfile::tempdir().unwrap(), Device { uuid: "GPU-a".into(), cuda_index: 0, minor: None });
        let mut health = NodeHealth::open(
            folder.path(),
            &[device],
            NodeConfig { repair_hook: Some("hook".into()), ..NodeConfig::default() },
        );
        health.take_xid(0, 48, None, Some(0));
        let repair =
            Some(Repair { reason: String::new(), class: slotwise_model::FaultClass::Gpu, gpus: GpuSet::EMPTY });
        let order = Assignments {
            control_plane: Default::default(),
            epoch: 0,
            revision: 1,
            attempts: Vec::new(),
            period: 0,
            repair,
        };
        assert!(health.follow(&order).is_some());
        health.end_repair(failure.clone());
        assert_eq!(health.report().incidents.len(), usize::from(failure.is_some()));
    }
}
