//! `slotwise agent`: one node.

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use slotwise_agent::{Settings, SimulatedGpus};
use slotwise_model::{ClusterName, Cpus, GpuSet, GpuType, Memory, NodeName, RackName};

use crate::{client::block_on, config::host_and_port, daemon::Daemon};

#[derive(clap::Args)]
pub struct Args {
    /// The node's name [default: the host name]
    #[arg(long)]
    name: Option<NodeName>,
    /// Where it keeps its records of jobs, and their output. Use a local disk
    #[arg(long)]
    dir: PathBuf,
    /// The RPC address of each replica
    #[arg(long = "replica", required = true, value_name = "HOST:PORT", value_delimiter = ',', value_parser = host_and_port)]
    replicas: Vec<String>,
    #[arg(long, default_value = "default")]
    cluster: ClusterName,
    /// Gangs are kept in as few racks as they can be
    #[arg(long)]
    rack: Option<RackName>,
    /// Where other nodes and load balancers reach this one's jobs [default: the host name]
    #[arg(long, value_name = "HOST")]
    address: Option<String>,
    /// How many simulated GPUs to offer; 0 makes a node for CPU jobs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=i64::from(GpuSet::CAPACITY)))]
    simulated_gpus: u32,
    /// What to call their type
    #[arg(long, default_value = "simulated", value_name = "NAME")]
    gpu_type: GpuType,
    /// The CPUs to offer [default: all]
    #[arg(long)]
    cpus: Option<Cpus>,
    /// The memory to offer [default: all]
    #[arg(long)]
    memory: Option<Memory>,
    #[command(flatten)]
    daemon: Daemon,
}

/// An agent has nothing to do at a signal: its jobs go on, and the next one adopts them.
pub fn run(args: Args) -> anyhow::Result<()> {
    args.daemon.start()?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let gpus = SimulatedGpus { count: args.simulated_gpus, gpu_type: args.gpu_type, faults_folder: args.dir.clone() };
    let settings = Settings {
        name: args.name.map_or_else(|| host.parse(), Ok).context("the host name will not do: give --name")?,
        folder: args.dir,
        replicas: args.replicas,
        cluster: args.cluster,
        rack: args.rack,
        address: args.address.unwrap_or(host),
        gpus: Arc::new(gpus),
        cpus: args.cpus,
        memory: args.memory,
    };
    block_on(async { match slotwise_agent::run(settings).await? {} })
}
