//! One address for every service. Internal to Slotwise: no interface here is stable.
//!
//! Traefik carries and balances the requests. This crate runs it, gives it [`routes`] from whichever replica of the control
//! plane answers, and keeps a [`waiting_room`] for the requests to a service that has no replica.

mod routes;
mod waiting_room;

use std::{convert::Infallible, net::SocketAddr, path::Path, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use axum::{Json, Router, routing};
use rustix::process::{Pid, Signal, kill_process};
use slotwise_client::Client;
use tokio::{
    net::TcpListener,
    process::{Child, Command},
    sync::watch,
    time::sleep,
};

use crate::{routes::Endpoints, waiting_room::WaitingRoom};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Gateway {
    client: Client,
    /// On loopback, for Traefik.
    listener: TcpListener,
    endpoints: watch::Sender<Endpoints>,
    traefik: Child,
}

impl Gateway {
    pub async fn start(client: Client, listen: SocketAddr, traefik: &Path, flags: &[String]) -> anyhow::Result<Self> {
        let endpoints = watch::Sender::new(client.get("endpoints/by-service").await?);
        drop(TcpListener::bind(listen).await.with_context(|| format!("cannot listen at {listen}"))?);
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut command = Command::new(traefik);
        command
            .args(routes::flags(listen, listener.local_addr()?))
            .args(flags)
            .stdin(Stdio::null())
            .stdout(std::io::stderr());
        let cure = || format!("cannot run {}; install Traefik 3.7 or later", traefik.display());
        Ok(Self { client, listener, endpoints, traefik: command.kill_on_drop(true).spawn().with_context(cure)? })
    }

    /// After `stop`, Traefik is left to finish the requests that it has.
    pub async fn run(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { client, listener, endpoints, mut traefik } = self;
        let (own, listed) = (listener.local_addr()?, endpoints.subscribe());
        let room = Arc::new(WaitingRoom::new(endpoints.subscribe())?);
        let app = Router::new()
            .route(routes::PATH, routing::get(async move || Json(routes::of(&listed.borrow(), own))))
            .fallback(waiting_room::hold)
            .with_state(room.clone());
        let pid = traefik.id().and_then(|pid| Pid::from_raw(pid as i32));
        let (was_stopped, stopping) = watch::channel(false);
        let pass_on = async {
            stop.await;
            was_stopped.send_replace(true);
            let _ = pid.map(|pid| kill_process(pid, Signal::TERM));
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            biased;
            never = pass_on => match never {},
            never = follow(&client, &endpoints) => match never {},
            never = room.wake_services(&client) => match never {},
            served = axum::serve(listener, app) => Ok(served?),
            status = traefik.wait() => if *stopping.borrow() { Ok(()) } else { bail!("Traefik has stopped ({})", status?) },
        }
    }
}

/// While no replica of the control plane answers, the last list stands.
async fn follow(client: &Client, endpoints: &watch::Sender<Endpoints>) -> Infallible {
    loop {
        sleep(POLL_INTERVAL).await;
        match client.get("endpoints/by-service").await {
            Ok(latest) => _ = endpoints.send_if_modified(|known| std::mem::replace(known, latest) != *known),
            Err(why) => eprintln!("warning: the gateway goes on with the replicas that it knows: {why}"),
        }
    }
}
