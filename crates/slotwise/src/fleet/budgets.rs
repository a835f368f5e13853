//! `slotwise budgets` and `budget set`: shares of GPU time.

use anyhow::Context;
use slotwise_api::{Budget, BudgetsQuery};
use slotwise_client::with_client;
use slotwise_model::{BudgetPath, BudgetSpec, ClusterName, Manifest, Principal, Priority, Span};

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
            table.row(&[
                &format!("{}{}", "  ".repeat(parts.len() - 1), parts[parts.len() - 1]),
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
    /// Make a budget, or change some of its settings. `slotwise apply` replaces them all
    Set(SetArgs),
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
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub fn budget(BudgetCommand::Set(args): BudgetCommand) -> anyhow::Result<()> {
    anyhow::ensure!(args.share.is_none_or(f64::is_finite), "--share: give a number above 0");
    with_client(async |client| {
        let known = client.get::<Vec<Budget>>("budgets").await?.into_iter().find(|budget| budget.name == args.name);
        let new =
            || args.share.filter(|_| args.cluster.is_none()).map(|share| BudgetSpec::new(args.name.clone(), share));
        let spec = known.map(|budget| budget.spec).or_else(new);
        let mut spec =
            spec.with_context(|| format!("budget {} is new, so it needs a --share for all clusters", args.name))?;
        match (args.share, args.cluster) {
            (Some(share), Some(cluster)) => _ = spec.cluster_shares.insert(cluster, share),
            (share, _) => spec.share = share.unwrap_or(spec.share),
        }
        for (users, add, remove) in [
            (&mut spec.members, args.add_members, args.remove_members),
            (&mut spec.managers, args.add_managers, args.remove_managers),
        ] {
            users.extend(add);
            users.retain(|user| !remove.contains(user));
        }
        spec.max_gpus_per_user = args.max_gpus_per_user.or(spec.max_gpus_per_user);
        spec.max_service_gpus = args.max_service_gpus.or(spec.max_service_gpus);
        spec.max_queued_per_user = args.max_queued_per_user.or(spec.max_queued_per_user);
        spec.max_priority = args.max_priority.or(spec.max_priority);
        spec.max_min_runtime = args.max_min_runtime.or(spec.max_min_runtime);
        let manifest = Manifest { budgets: vec![spec], ..Manifest::default() };
        print_differences(&apply(&client, &manifest, args.dry_run).await?, args.format)
    })
}
