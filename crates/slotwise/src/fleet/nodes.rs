//! `slotwise nodes`, `drain`, `undrain` and `node`: the fleet.

use std::collections::BTreeMap;

use slotwise_api::{Device, Done, Injection, IssuedToken, LoginNodeSetting, NewDrain, NewJoinToken, Node, Status};
use slotwise_client::with_client;
use slotwise_model::{Fault, GpuSet, NodeName, Span, TokenName};

use crate::{
    admin::token::{print_token, require_unused, user_or_me},
    fleet::selection::Selection,
    terminal::{Format, Table, or_dash},
};

/// Less than this is only the time that a heartbeat takes.
const SKEW_NOTABLE_S: f64 = 2.0;

pub fn run(format: Format) -> anyhow::Result<()> {
    let nodes: Vec<Node> = with_client(async |client| Ok(client.get("nodes").await?))?;
    format.print(&nodes, || {
        let mut table = Table::new(&[
            "NAME",
            "STATE",
            "HEALTH",
            "CLUSTER",
            "GPU TYPE",
            "GPUS",
            "FREE",
            "FREE CPUS",
            "JOBS",
            "NOTES",
        ]);
        for node in &nodes {
            let health = or_dash(&node.devices.iter().map(|device| device.health).max());
            let notes = [
                node.vouches.then(|| "users log in here".into()),
                node.simulated.then(|| "simulated GPUs".into()),
                node.drain.as_ref().map(|drain| format!("drained by {}: {}", drain.by, drain.reason)),
                node.starting.as_ref().map(|awaited| format!("starting: {awaited}")),
                node.full_disk.clone(),
                node.silent_since.map(|since| format!("silent since {since}")),
                node.fence_failure.as_ref().map(|why| format!("not fenced: {why}")),
                node.maintenance.as_ref().map(|window| format!("maintenance window {window}")),
                node.held_back.as_ref().map(|reason| format!("not drained, as too many nodes have faults: {reason}")),
                health_note(&node.devices),
                node.repair_failure.clone(),
                (!node.not_enforced.is_empty()).then(|| format!("not enforced: {}", node.not_enforced.join(", "))),
                node.clock_skew_s.and_then(skew_note).map(|note| format!("its {note}")),
            ];
            let (notes, gpu_type) =
                (notes.into_iter().flatten().collect::<Vec<_>>().join("; "), or_dash(&node.gpu_type));
            let Node { name, state, cluster, gpus, gpus_free, cpus_free, jobs, .. } = node;
            table.row(&[name, state, &health, cluster, &gpu_type, gpus, gpus_free, cpus_free, &jobs.len(), &notes]);
        }
        table
    })
}

/// GPUs with the same complaint share it.
fn health_note(devices: &[Device]) -> Option<String> {
    let mut complaints = BTreeMap::<_, Vec<_>>::new();
    for device in devices {
        if let Some(reason) = &device.reason {
            complaints.entry((device.health, reason)).or_default().push(device.index);
        }
    }
    let notes = complaints.into_iter().rev();
    let notes = notes.map(|((health, reason), gpus)| format!("GPU {} {health}: {reason}", GpuSet::from_iter(gpus)));
    notes.reduce(|first, second| format!("{first}; {second}"))
}

pub fn skew_note(skew_s: f64) -> Option<String> {
    let (by, way) = (Span::from_secs_f64(skew_s.abs()).rough(), if skew_s > 0.0 { "ahead" } else { "behind" });
    (skew_s.abs() >= SKEW_NOTABLE_S).then(|| format!("clock is {by} {way}"))
}

#[derive(clap::Args)]
pub struct DrainArgs {
    #[command(flatten)]
    nodes: Selection,
    /// Why, for whoever finds the node drained
    #[arg(long)]
    reason: String,
    /// Stop its jobs at once, protected or not. They still get their grace
    #[arg(long, conflicts_with = "deadline")]
    now: bool,
    /// Stop whatever is left after this long
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Span>,
}

pub fn drain(args: DrainArgs) -> anyhow::Result<()> {
    let drain = NewDrain { reason: args.reason, deadline: if args.now { Some(Span::ZERO) } else { args.deadline } };
    args.nodes.for_each(async |client, node| client.order(&format!("nodes/{node}/drain"), &drain).await)
}

pub fn undrain(nodes: Selection) -> anyhow::Result<()> {
    order_each(nodes, "undrain")
}

fn order_each(nodes: Selection, order: &str) -> anyhow::Result<()> {
    nodes.for_each(async |client, node| client.order(&format!("nodes/{node}/{order}"), &Done {}).await)
}

#[derive(clap::Args)]
pub struct InjectArgs {
    node: NodeName,
    /// Its index on the node, from 0
    #[arg(long, value_name = "I")]
    gpu: u32,
    /// Like 94 (the job restarts), 48 (the GPU is quarantined) or 79 (the node is)
    #[arg(long, value_name = "N", required_unless_present = "fault", conflicts_with = "fault")]
    xid: Option<u32>,
    /// A fault that is no XID, like lost or nvlink-down
    #[arg(long, value_name = "NAME")]
    fault: Option<Fault>,
}

pub fn inject(args: InjectArgs) -> anyhow::Result<()> {
    let fault = args.xid.map(Fault::Xid).or(args.fault).expect("clap requires one");
    let injection = Injection { gpu: args.gpu, fault };
    with_client(async |client| client.order(&format!("nodes/{}/inject", args.node), &injection).await)
}

#[derive(clap::Subcommand)]
pub enum NodeCommand {
    /// Give up on a silent node's jobs: resumable ones are requeued, and the others fail
    ///
    /// If the node is in fact running them, a requeued job runs twice until the node is heard again.
    DeclareLost(Selection),
    /// Make a token with which agents join, and print it
    Token {
        /// Let only this node join with it [default: any number of nodes]
        node: Option<NodeName>,
        #[arg(long, default_value = "1d", value_name = "DURATION")]
        expires: Span,
        /// What `slotwise token list` and `revoke` call it
        #[arg(long)]
        name: Option<TokenName>,
    },
    /// Let a node's agent vouch for who its users are, so that `slotwise login` works there
    ///
    /// Root on that node can then be any user, and any operator.
    Vouch {
        node: NodeName,
        /// Take that back
        #[arg(long)]
        off: bool,
    },
    /// Shut a node out at once. Its resumable jobs are requeued, and the others fail
    Revoke(Selection),
}

pub fn node(command: NodeCommand) -> anyhow::Result<()> {
    match command {
        NodeCommand::DeclareLost(nodes) => order_each(nodes, "declare-lost"),
        NodeCommand::Vouch { node, off } => with_client(async |client| {
            client.order(&format!("nodes/{node}/vouch"), &LoginNodeSetting { vouches: !off }).await
        }),
        NodeCommand::Revoke(nodes) => order_each(nodes, "revoke"),
        NodeCommand::Token { node, expires, name } => with_client(async |client| {
            let name = name.unwrap_or(format!("join-{:08x}", getrandom::u32()?).parse()?);
            require_unused(&client, &user_or_me(&client, None).await?, &name).await?;
            let flag = node.as_ref().map(|node| format!(" -- --name {node}")).unwrap_or_default();
            let IssuedToken { token } =
                client.post("join-tokens", &NewJoinToken { name, node, expires: Some(expires) }).await?;
            let replicas: Vec<_> =
                client.get::<Status>("status").await?.replicas.into_iter().map(|replica| replica.rpc).collect();
            eprintln!("As root on the node, give this token to `slotwise join {}{flag}`.", replicas.join(","));
            print_token(&token)
        }),
    }
}
