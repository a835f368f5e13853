//! `slotwise dev`: a control plane to try things on.

use std::{net::SocketAddr, path::PathBuf};

use slotwise_client::block_on;
use slotwise_local::sandbox::{Layout, Sandbox};
use slotwise_model::{ClusterName, GpuSet, GpuType, Span};

use crate::{daemon::termination, fleet::gateway};

#[derive(clap::Args)]
pub struct Args {
    /// Holds everything. The same folder resumes
    #[arg(long, default_value = "slotwise-dev")]
    dir: PathBuf,
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=256))]
    nodes: u32,
    /// Simulated GPUs on each node
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(0..=i64::from(GpuSet::CAPACITY)))]
    gpus: u32,
    /// Clusters to deal the nodes to, in turn
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    clusters: Vec<ClusterName>,
    /// GPU types to deal to the nodes, in turn
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    gpu_types: Vec<GpuType>,
    /// How long after a replica or an agent dies it is started again
    #[arg(long, default_value = "2s", value_name = "DURATION")]
    restart_delay: Span,
    /// Where to serve every service, if Traefik is installed [default: a free port]
    #[arg(long, value_name = "IP:PORT")]
    gateway: Option<SocketAddr>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { dir, nodes, gpus, clusters, gpu_types, restart_delay, gateway } = args;
    let layout = Layout { nodes: nodes as usize, gpus, clusters, gpu_types, restart_delay: restart_delay.into() };
    block_on(async {
        let (stop, sandbox) = (termination()?, Sandbox::open(&dir, layout)?);
        let announce = async {
            eprintln!(
                "3 replicas and {nodes} nodes of {gpus} simulated GPUs are ready. Ctrl-C stops them and their jobs."
            );
            eprintln!("In another terminal:\n\n  export SLOTWISE_CONFIG={}", sandbox.config_path().display());
            eprintln!("  slotwise run --gpus {} -- printenv CUDA_VISIBLE_DEVICES\n", gpus.min(2));
            eprintln!("The dashboard is at {}, and `slotwise dashboard` signs you in.\n", sandbox.config().replicas[0]);
            anyhow::Ok(gateway::beside(sandbox.config(), gateway.unwrap_or(sandbox.gateway_address())).await)
        };
        sandbox.run(stop, announce).await.map(drop)
    })
}
