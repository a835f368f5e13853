//! `slotwise demo`: a day of a small cluster in under a minute, on real processes, with the leader killed at night.

mod day;
mod report;

use std::{path::Path, time::Duration};

use anyhow::Context;
use futures::future::try_join_all;
use rustix::process::Signal;
use slotwise_api::{self as api, Cancellation, JobFilter, NewDemand, NewJob, Sample};
use slotwise_client::{Client, block_on, new_key};
use slotwise_local::{
    sandbox::{Layout, Sandbox},
    stand_in::{self, StandIn},
};
use slotwise_model::{Manifest, Role, Span, Timestamp};
use slotwise_sim::Workload;
use tokio::time::{Instant, sleep_until};

use self::report::{Failover, Record};
use crate::{
    daemon::termination,
    fleet::{apply::apply, dashboard, gateway},
    terminal,
};

pub fn run() -> anyhow::Result<()> {
    let (folder, workload) = (tempfile::tempdir()?, day::workload());
    let restart_delay = Duration::from_secs(2);
    let layout =
        Layout { nodes: day::NODES, gpus: day::GPUS, clusters: Vec::new(), gpu_types: Vec::new(), restart_delay };
    eprintln!("Starting 3 replicas, and {} agents with {} simulated GPUs each.", day::NODES, day::GPUS);
    let record = block_on(async {
        let (stop, sandbox) = (termination()?, Sandbox::open(folder.path(), layout)?);
        let day = async {
            tokio::select! {
            record = live(&sandbox, &workload, folder.path()) => record,
            never = gateway::beside(sandbox.config(), sandbox.gateway_address()) => match never {},
            }
        };
        sandbox.run(stop, day).await
    })?;
    let Some(record) = record else { return Ok(()) };
    terminal::fail_if_output_is_cut(record.interrupted() > 0);
    terminal::print(report::write(&workload, &record)?)?;
    anyhow::ensure!(record.interrupted() == 0, "a job was interrupted, which must never happen");
    Ok(())
}

async fn live(sandbox: &Sandbox, workload: &Workload, folder: &Path) -> anyhow::Result<Record> {
    let client = Client::new(sandbox.config())?;
    let watcher = api::NewToken { name: "demo".parse()?, user: None, role: Some(Role::Viewer), expires: None };
    let api::IssuedToken { token } = client.post("tokens", &watcher).await?;
    eprintln!("Watch it at {}", dashboard::link(&client.in_use().0, &token));
    let start = prepare_service(&client, workload).await?;
    let began = Instant::now() + Duration::from(start.since(client.get::<api::Status>("status").await?.time));
    let at = |time: Timestamp| sleep_until(began + Duration::from(time.since(Timestamp::EPOCH)));
    eprintln!(
        "A day passes in {}. Demand for the service `chat` falls at night, and batch jobs take its GPUs.",
        day::LENGTH
    );

    let submissions = try_join_all(workload.jobs.iter().map(async |job| {
        let new = NewJob {
            command: StandIn { duration: job.duration, checkpoints: Some(folder), ..StandIn::default() }.command(),
            name: Some(job.id.clone()),
            nodes: Some(job.shape.nodes),
            gpus: Some(job.shape.gpus),
            priority: Some(job.priority),
            time_limit: Some(job.time_limit),
            min_runtime: job.min_runtime,
            resumable: job.min_runtime.is_some(),
            grace: Some(workload.grace),
            ..NewJob::default()
        };
        at(job.submit).await;
        anyhow::Ok(client.submit(&new, &new_key()?).await?.id)
    }));
    let traffic = async {
        let mut served = Vec::new();
        for &(time, gpus) in workload.demand[0].iter().filter(|(time, _)| *time >= Timestamp::EPOCH) {
            at(time).await;
            client.order("services/chat/demand", &NewDemand { gpus: Some(gpus as f32), history: Vec::new() }).await?;
            let ready = client.get::<Vec<api::Endpoint>>("endpoints").await?.len();
            served.push((gpus, gpus.min(ready as f64)));
        }
        at(workload.end).await;
        anyhow::Ok(served)
    };
    let night = async {
        at(Timestamp::from_millis(workload.end.as_millis() / 2)).await;
        kill_leader(sandbox, &client).await
    };
    let (ids, served, failover) = tokio::try_join!(submissions, traffic, night)?;

    client.order("jobs/cancel", &Cancellation { jobs: ids.clone() }).await?;
    let jobs = try_join_all(ids.iter().map(|&id| client.wait_for(id, None))).await?;
    let executions = try_join_all(jobs.iter().map(|job| stand_in::executions(&client, job))).await?.concat();
    let replicas = client.jobs(JobFilter { all: true, service: Some("chat".parse()?), ..JobFilter::default() }).await?;
    Ok(Record { start, jobs, executions, replicas, served, failover })
}

/// Applies the service with its past, and returns when the day is to begin: once replicas have had time to warm up.
async fn prepare_service(client: &Client, workload: &Workload) -> anyhow::Result<Timestamp> {
    let mut manifest: Manifest = workload.manifest.clone();
    manifest.services[0].command = ["sleep", "600"].map(Into::into).into();
    apply(client, &manifest, false).await?;
    let start = client.get::<api::Status>("status").await?.time + day::LEAD_IN;
    let past = workload.demand[0].iter().filter(|(time, _)| Timestamp::EPOCH.since(*time) >= day::LEAD_IN);
    let history = past.map(|&(time, gpus)| Sample { time: start - Timestamp::EPOCH.since(time), gpus: gpus as f32 });
    let present = workload.demand[0].iter().find(|(time, _)| *time >= Timestamp::EPOCH).map(|&(_, gpus)| gpus as f32);
    client.order("services/chat/demand", &NewDemand { gpus: present, history: history.collect() }).await?;
    Ok(start)
}

async fn kill_leader(sandbox: &Sandbox, client: &Client) -> anyhow::Result<Failover> {
    let before: api::Status = client.get("status").await?;
    let killed = Instant::now();
    sandbox.signal(before.leader.as_str(), Signal::KILL).context("the leader was not running")?;
    client.submit(&NewJob { command: vec!["true".into()], gpus: Some(0), ..NewJob::default() }, &new_key()?).await?;
    let (took, successor) = (Span::from(killed.elapsed()), client.get::<api::Status>("status").await?.leader);
    eprintln!("Killed the leader, {}, with SIGKILL. {successor} took over.", before.leader);
    Ok(Failover { at: before.time, took })
}
