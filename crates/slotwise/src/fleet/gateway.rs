//! `slotwise gateway`: one address for every service.

use std::{net::SocketAddr, path::PathBuf};

use slotwise_client::{Client, Config, block_on};
use slotwise_gateway::Gateway;

use crate::daemon::termination;

#[derive(clap::Args)]
pub struct Args {
    /// It asks nobody who they are, so open it only to those who may use the services
    #[arg(long, default_value = "127.0.0.1:8000", value_name = "IP:PORT")]
    listen: SocketAddr,
    /// Traefik 3.7 or later
    #[arg(long, default_value = "traefik", value_name = "PROGRAM")]
    traefik: PathBuf,
    /// More flags for Traefik, such as for its access log
    #[arg(last = true)]
    flags: Vec<String>,
}

pub fn run(Args { listen, traefik, flags }: Args) -> anyhow::Result<()> {
    block_on(async {
        let (stop, client) = (termination()?, Client::new(Config::find()?)?);
        let gateway = Gateway::start(client, listen, &traefik, &flags).await?;
        eprintln!("Each service is at http://{listen}/NAME/.");
        gateway.run(stop).await
    })
}

/// Beside a control plane to try things on, if Traefik is installed. Whatever becomes of it, that goes on.
pub async fn beside(config: Config, listen: SocketAddr) -> std::convert::Infallible {
    let served = async {
        let gateway = Gateway::start(Client::new(config)?, listen, "traefik".as_ref(), &[]).await?;
        eprintln!("The gateway is at http://{listen}/, with each service under its name.");
        gateway.run(std::future::pending()).await
    };
    served.await.unwrap_or_else(|why| eprintln!("There is no gateway to services: {why:#}."));
    std::future::pending().await
}
