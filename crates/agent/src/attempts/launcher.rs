//! Starting an attempt on this node: its intent is written down, and handed to a shim.

use std::{io, path::PathBuf, sync::Arc};

use slotwise_model::{AgentId, AttemptId, GpuSet, Launch, NodeName, Stream};

use crate::{
    Device, NodeConfig,
    attempts::{
        cores::Cores,
        folder::{AgentFolder, Intent},
    },
    shim::{cgroups::Cgroups, forker::Forker},
};

pub(crate) struct Launcher {
    pub node: NodeName,
    pub agent: AgentId,
    /// At which others reach the node's jobs.
    pub address: String,
    pub folder: Arc<AgentFolder>,
    pub config: NodeConfig,
    /// By index.
    pub devices: Vec<Device>,
    /// The cores that are nearest to each.
    pub near_cores: Vec<Vec<u32>>,
    pub cores: Cores,
    pub cgroups: Cgroups,
    pub forker: Forker,
    pub program: PathBuf,
    pub aliases: Vec<String>,
}

impl Launcher {
    /// The caller has found that no shim of this attempt is alive. This blocks.
    pub fn launch(&self, id: AttemptId, launch: &Launch) -> io::Result<()> {
        let name = format!("slotwise-{:x}-{id}", self.agent.0 as u64);
        let devices = |gpus: GpuSet| gpus.iter().filter_map(|index| self.devices.get(index as usize));
        let others = GpuSet::block(0, self.devices.len() as u32) - launch.resources.gpus;
        let near = launch.resources.gpus.iter().filter_map(|index| self.near_cores.get(index as usize)).flatten();
        let intent = Intent {
            cores: self.cores.give(id, launch.resources.cpus, &Vec::from_iter(near.copied())),
            confinement: self.cgroups.confine(name.clone()),
            name,
            config: self.config.clone(),
            gpus: devices(launch.resources.gpus).cloned().collect(),
            other_minors: devices(others).filter_map(|device| device.minor).collect(),
            program: self.program.clone(),
            aliases: self.aliases.clone(),
            attempt: id,
            node: self.node.clone(),
            launch: launch.clone(),
            stdout: self.folder.output(id, Stream::Stdout),
            stderr: self.folder.output(id, Stream::Stderr),
        };
        if intent.gpus.len() < launch.resources.gpus.len() as usize {
            return Err(io::Error::other(format!("the node no longer has GPUs {}", launch.resources.gpus)));
        }
        self.folder.attempt(id).spawn_shim(&intent, &self.forker)
    }
}
