//! `slotwise budgets` and `budget`: shares of GPU time.

use anyhow::Context;
use slotwise_api::{Budget, BudgetMove, BudgetsQuery, Difference};
use slotwise_client::{Client, with_client};
use slotwise_model::{BudgetKey, BudgetPath, BudgetSpec, ClusterName, Manifest, Principal, Priority, Span};

use crate::{
    fleet::apply::{apply, print_differences},
    terminal::{Format, Table},
};

#[derive(clap::Args)]
pub struct Args {
    /// As they stand in this cluster [default: yours]
    #[arg(long)]
    cluster: Option<ClusterName>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let query = BudgetsQuery { cluster: args.cluster };
    let mut budgets: Vec<Budget> = with_client(async |client| Ok(client.query("budgets", &query).await?))?;
    // By their parts, so that `a-b` does not come between `a` and `a/b`.
    budgets.sort_by(|a, b| a.name.as_str().split('/').cmp(b.name.as_str().split('/')));
    match budgets.first() {
        Some(any) => {
            eprintln!("GPU-hours over the last {}. Of two siblings, the lower standing goes first.", any.lookback)
        }
        None => eprintln!("There are no budgets: every job is in one line. `slotwise budget set` makes one."),
    }
    args.format.print(&budgets, || {
        let mut table = Table::new(&["BUDGET", "SHARE", "OF ALL", "OWED", "DELIVERED", "GPUS NOW", "STANDING"]);
        for budget in &budgets {
            let parts: Vec<_> = budget.name.as_str().split('/').collect();
            let share = budget.cluster.as_ref().map_or(budget.spec.share, |cluster| budget.spec.share_in(cluster));
            let closed = if budget.spec.closed == Some(true) { " (closed)" } else { "" };
            table.row(&[
                &format!("{}{}{closed}", "  ".repeat(parts.len() - 1), parts[parts.len() - 1]),
                &share,
                &format!("{:.1}%", 100.0 * budget.fraction),
                &format!("{:.2}", budget.owed_gpu_hours),
                &format!("{:.2}", budget.delivered_gpu_hours),
                &budget.held_gpus,
                &format!("{:.4}", budget.standing),
            ]);
        }
        table
    })
}

#[derive(clap::Subcommand)]
pub enum BudgetCommand {
    /// Make a budget, or change some of its settings
    Set(Box<SetArgs>),
    /// Rename a budget or move it in the tree, with those below it, their jobs and their history
    #[command(alias = "rename")]
    Move { from: BudgetPath, to: BudgetPath },
    /// Let nothing new be charged to a budget or below it. Its jobs and its history stay
    Close { name: BudgetPath },
    /// Let a closed budget be charged again
    Reopen { name: BudgetPath },
}

#[derive(clap::Args)]
pub struct SetArgs {
    /// Its place in the tree, like research/vision
    name: BudgetPath,
    /// Relative to its siblings
    #[arg(long, allow_negative_numbers = true)]
    share: Option<f64>,
    /// Set the share for this cluster alone
    #[arg(long, requires = "share")]
    cluster: Option<ClusterName>,
    /// Users, or Unix groups like @vision
    #[arg(long, value_name = "USERS", value_delimiter = ',')]
    add_members: Vec<Principal>,
    #[arg(long, value_name = "USERS", value_delimiter = ',')]
    remove_members: Vec<Principal>,
    #[arg(long, value_name = "USERS", value_delimiter = ',')]
    add_managers: Vec<Principal>,
    #[arg(long, value_name = "USERS", value_delimiter = ',')]
    remove_managers: Vec<Principal>,
    /// The most that its jobs, and those below it, hold together
    #[arg(long, value_name = "N")]
    max_gpus: Option<u32>,
    #[arg(long, value_name = "N")]
    max_gpus_per_user: Option<u32>,
    /// Let its members run services of this many GPUs in all
    #[arg(long, value_name = "N")]
    max_service_gpus: Option<u32>,
    #[arg(long, value_name = "N")]
    max_queued_per_user: Option<u32>,
    #[arg(long, value_name = "N")]
    max_priority: Option<Priority>,
    /// The most protection that its jobs get
    #[arg(long, value_name = "DURATION")]
    max_min_runtime: Option<Span>,
    /// Settings to take away
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    clear: Vec<BudgetKey>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub fn budget(command: BudgetCommand) -> anyhow::Result<()> {
    with_client(async |client| match command {
        BudgetCommand::Set(args) => set(&client, *args).await,
        BudgetCommand::Move { from, to } => {
            Ok(client.post::<Vec<Difference>>("budget-moves", &BudgetMove { from, to }).await.map(drop)?)
        }
        BudgetCommand::Close { name } => set_closed(&client, name, true).await,
        BudgetCommand::Reopen { name } => set_closed(&client, name, false).await,
    })
}

async fn spec_of(client: &Client, name: &BudgetPath) -> anyhow::Result<Option<BudgetSpec>> {
    Ok(client.get::<Vec<Budget>>("budgets").await?.into_iter().map(|budget| budget.spec).find(|it| it.name == *name))
}

async fn set_closed(client: &Client, name: BudgetPath, closed: bool) -> anyhow::Result<()> {
    let known = spec_of(client, &name).await?;
    let share = known.with_context(|| format!("there is no budget {name}: see `slotwise budgets`"))?.share;
    let budgets = vec![BudgetSpec { closed: Some(closed), ..BudgetSpec::new(name, share) }];
    apply(client, &Manifest { budgets, ..Manifest::default() }, false).await.map(drop)
}

async fn set(client: &Client, args: SetArgs) -> anyhow::Result<()> {
    anyhow::ensure!(args.share.is_none_or(f64::is_finite), "--share: give a number above 0");
    let new = || args.share.filter(|_| args.cluster.is_none()).map(|share| BudgetSpec::new(args.name.clone(), share));
    let known = spec_of(client, &args.name).await?.or_else(new);
    let known =
        known.with_context(|| format!("budget {} is new, so it needs a --share for all clusters", args.name))?;
    let change = BudgetSpec {
        max_gpus: args.max_gpus,
        max_gpus_per_user: args.max_gpus_per_user,
        max_service_gpus: args.max_service_gpus,
        max_queued_per_user: args.max_queued_per_user,
        max_priority: args.max_priority,
        max_min_runtime: args.max_min_runtime,
        clear: args.clear.into_iter().collect(),
        ..BudgetSpec::new(args.name, known.share)
    };
    let mut spec = BudgetSpec { clear: change.clear.clone(), ..known.overlaid(&change) };
    match (args.share, args.cluster) {
        (Some(share), Some(cluster)) => _ = spec.cluster_shares.insert(cluster, share),
        (share, _) => spec.share = share.unwrap_or(spec.share),
    }
    for (users, add, remove, key) in [
        (&mut spec.members, args.add_members, args.remove_members, BudgetKey::Members),
        (&mut spec.managers, args.add_managers, args.remove_managers, BudgetKey::Managers),
    ] {
        let had_some = !users.is_empty();
        users.extend(add);
        users.retain(|user| !remove.contains(user));
        if had_some && users.is_empty() {
            let cure = "give --clear members if that is meant, or run `slotwise budget close`";
            anyhow::ensure!(key != BudgetKey::Members, "with no member left, anyone could charge it: {cure}");
            spec.clear.insert(key);
        }
    }
    let manifest = Manifest { budgets: vec![spec], ..Manifest::default() };
    print_differences(&apply(client, &manifest, args.dry_run).await?, args.format)
}
