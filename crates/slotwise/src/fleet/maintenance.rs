//! `slotwise pause`, `resume` and `maintenance`: planned stops.

use anyhow::ensure;
use reqwest::Method;
use slotwise_api::{ApplyOptions, Done, NewPause, NewWindow, Status, Window};
use slotwise_client::{Client, with_client};
use slotwise_model::{ClusterName, GpuType, RackName, Span, Timestamp, WindowName};

use crate::{
    fleet::selection::select,
    terminal::{Format, Table, joined},
};

#[derive(clap::Args)]
pub struct PauseArgs {
    cluster: ClusterName,
    /// Why, for whoever finds it paused
    #[arg(long)]
    reason: String,
}

pub fn pause(PauseArgs { cluster, reason }: PauseArgs) -> anyhow::Result<()> {
    with_client(async |client| client.order(&format!("clusters/{cluster}/pause"), &NewPause { reason }).await)
}

pub fn resume(cluster: &ClusterName) -> anyhow::Result<()> {
    with_client(async |client| client.order(&format!("clusters/{cluster}/resume"), &Done {}).await)
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have nodes empty from one time to another, or change a window of this name
    Add(AddArgs),
    /// List the windows that have not ended
    List(Format),
    /// Call a window off, or end it early
    Remove { name: WindowName },
}

#[derive(clap::Args)]
pub struct AddArgs {
    name: WindowName,
    /// When it begins, like 2026-03-01T08:00:00+01:00
    #[arg(long, value_name = "TIME", required_unless_present = "after", conflicts_with = "after")]
    at: Option<Timestamp>,
    /// How long from now it begins
    #[arg(long = "in", value_name = "DURATION")]
    after: Option<Span>,
    /// How long it lasts
    #[arg(long = "for", value_name = "DURATION")]
    length: Span,
    /// Every node of these clusters
    #[arg(long = "cluster", value_name = "NAMES", value_delimiter = ',', required_unless_present_any = ["nodes", "rack", "gpu_type"])]
    clusters: Vec<ClusterName>,
    /// Names, or ranges like gpu[001-128]
    #[arg(long = "node", value_name = "NAMES")]
    nodes: Vec<String>,
    /// The nodes that are now in this rack
    #[arg(long, value_name = "NAME")]
    rack: Option<RackName>,
    /// The nodes that now have this type of GPU
    #[arg(long, value_name = "NAME")]
    gpu_type: Option<GpuType>,
    /// Why, for users whose jobs wait
    #[arg(long)]
    reason: String,
    /// Go ahead even though it would stop running jobs that are protected
    #[arg(long)]
    force: bool,
}

pub fn run(command: Command) -> anyhow::Result<()> {
    with_client(async |client| match command {
        Command::Add(args) => add(&client, args).await,
        Command::List(format) => list(&client.get::<Vec<Window>>("maintenance").await?, format),
        Command::Remove { name } => client.delete(&format!("maintenance/{name}")).await,
    })
}

async fn add(client: &Client, args: AddArgs) -> anyhow::Result<()> {
    let AddArgs { name, at, after, length, clusters, nodes, rack, gpu_type, reason, force } = args;
    let now = client.get::<Status>("status").await?.time;
    let from = at.unwrap_or(now + after.unwrap_or(Span::ZERO));
    let (clusters, nodes) = (clusters.into_iter().collect(), select(client, &nodes, rack, gpu_type).await?);
    let new = NewWindow { name, reason, from, until: from + length, clusters, nodes };
    let send = async |dry_run| -> anyhow::Result<Window> {
        let options = ApplyOptions { dry_run };
        Ok(client.call(Method::POST, "maintenance", |request| request.query(&options).json(&new)).await?)
    };
    let cut = send(true).await?.cuts_short;
    ensure!(
        force || cut.is_empty(),
        "it would stop these jobs while they are protected: {}. Begin later, or give --force",
        joined(&cut)
    );
    let Window { name, from, until, .. } = send(false).await?;
    eprintln!("Window {name} is from {from} until {until}.");
    Ok(())
}

fn list(windows: &Vec<Window>, format: Format) -> anyhow::Result<()> {
    format.print(windows, || {
        let mut table = Table::new(&["NAME", "FROM", "FOR", "CLUSTERS", "NODES", "CUTS SHORT", "REASON"]);
        for Window { name, reason, from, until, clusters, nodes, cuts_short } in windows {
            let length = until.since(*from);
            table.row(&[name, from, &length, &joined(clusters), &joined(nodes), &joined(cuts_short), reason]);
        }
        table
    })
}
