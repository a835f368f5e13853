//! `slotwise apply` and `delete`: the policy, budgets and services.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Context;
use reqwest::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use slotwise_api::{ApplyOptions, Difference, Group};
use slotwise_client::{Client, with_client};
use slotwise_files::{Document, series};
use slotwise_model::{BudgetKey, BudgetPath, BudgetSpec, Manifest, Policy, Principal, ServiceName, ServiceSpec};

use crate::{
    fleet::{
        rollout,
        selection::Selection,
        services::{history_of, load_history},
    },
    terminal::Format,
};

#[derive(clap::Args)]
pub struct Args {
    /// TOML with any of [policy], [[budgets]] and [[services]]. What it does not name stays as it is
    file: PathBuf,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait for its services' rollouts, and fail if one does
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    #[command(flatten)]
    format: Format,
}

/// A workload file of `slotwise simulate` can be applied as it is: what only a simulation needs is passed over.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<u32>,
    policy: Policy,
    budgets: Vec<BudgetSpec>,
    services: Vec<ServiceSpec>,
    jobs: Option<IgnoredAny>,
    end: Option<IgnoredAny>,
    measure_from: Option<IgnoredAny>,
    grace: Option<IgnoredAny>,
    restart_cost: Option<IgnoredAny>,
    nodes: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Tree {
    #[serde(default)]
    budgets: Vec<AsWritten>,
}

#[derive(Deserialize)]
struct AsWritten {
    /// Other schedulers have this key, which deserves more than "unknown field".
    parent: Option<IgnoredAny>,
    /// A list that is written empty is cleared, and one that is left out is kept.
    members: Option<Vec<Principal>>,
    managers: Option<Vec<Principal>>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let beside = std::path::absolute(&args.file)?.parent().map(Path::to_path_buf).unwrap_or_default();
    let manifest = read(&args.file, &beside)?;
    // Read first, so that a bad history stops the whole.
    let histories = manifest.services.iter().filter_map(|service| {
        Some(series::read(&beside.join(service.demand.as_ref()?), None).map(|series| (&service.name, series)))
    });
    let histories: Vec<_> = histories.collect::<Result<_, _>>()?;
    with_client(async |client| {
        let differences =
            apply(&client, &manifest, args.dry_run).await.with_context(|| args.file.display().to_string())?;
        for (name, series) in histories.iter().filter(|_| !args.dry_run) {
            let subject = format!("service {name}");
            let renamed =
                differences.iter().any(|one| one.subject == subject && one.field.as_deref() == Some("demand"));
            if renamed || history_of(&client, name).await?.history.is_empty() {
                load_history(&client, name, series).await?;
            }
        }
        if args.dry_run {
            eprintln!("A dry run: nothing was changed.");
        }
        print_differences(&differences, args.format)?;
        let client = client.patient();
        for service in manifest.services.iter().filter(|_| args.wait) {
            rollout::wait(&client, &service.name).await?;
        }
        Ok(())
    })
}

fn read(path: &Path, beside: &Path) -> anyhow::Result<Manifest> {
    let document = Document::toml(path)?;
    let written = document.parse::<Tree>()?.budgets;
    if let Some(index) = written.iter().position(|budget| budget.parent.is_some()) {
        let cure = "a budget's name is its place in the tree, like research/vision, so budgets cannot form a cycle: \
                    put the parent into the name";
        Err(document.error_at(&format!("budgets[{index}].parent"), cure))?;
    }
    let File { policy, mut budgets, mut services, jobs, end, measure_from, grace, restart_cost, nodes, .. } =
        document.parse()?;
    for (budget, AsWritten { members, managers, .. }) in budgets.iter_mut().zip(written) {
        let lists = [(members, BudgetKey::Members), (managers, BudgetKey::Managers)];
        budget.clear.extend(lists.into_iter().filter_map(|(list, key)| list?.is_empty().then_some(key)));
    }
    if [jobs, end, measure_from, grace, restart_cost, nodes].iter().any(Option::is_some) {
        eprintln!("note: only [policy], [[budgets]] and [[services]] are applied; the rest is for `slotwise simulate`");
        for service in services.extract_if(.., |service| service.command.is_empty()) {
            eprintln!("warning: service {} has no `command` to run, and is left out", service.name);
        }
    }
    for service in &mut services {
        let folder = service.folder.as_ref().map_or(beside.into(), |folder| beside.join(folder));
        service.folder = Some(folder.to_str().context("the name of the file's folder is not UTF-8")?.into());
    }
    Ok(Manifest { policy, budgets, services })
}

pub async fn apply(client: &Client, manifest: &Manifest, dry_run: bool) -> anyhow::Result<Vec<Difference>> {
    let differences =
        client.call(Method::POST, "apply", |request| request.query(&ApplyOptions { dry_run }).json(manifest)).await?;
    let of_budgets = manifest.budgets.iter().flat_map(|budget| budget.members.union(&budget.managers));
    let mut groups =
        BTreeSet::from_iter(of_budgets.chain(manifest.policy.operators.iter().flatten()).filter(|it| it.is_group()));
    if !groups.is_empty()
        && let Ok(known) = client.get::<Vec<Group>>("groups").await
    {
        groups.retain(|&name| known.iter().all(|group| group.name != *name || group.users == 0));
        groups.iter().for_each(|name| eprintln!("warning: nobody who has logged in is in {name}: check its spelling"));
    }
    Ok(differences)
}

pub fn print_differences(differences: &[Difference], format: Format) -> anyhow::Result<()> {
    if differences.is_empty() {
        eprintln!("No difference.");
    }
    format.print(&differences, || {
        differences.iter().map(|one| format!("{}\n", crate::terminal::safe(&describe(one)))).collect::<String>()
    })
}

pub fn describe(Difference { subject, field, before, after }: &Difference) -> String {
    let shown = |value: &Value| if value.is_null() { "unset".into() } else { value.to_string() };
    match field {
        Some(field) if before.is_null() && !after.is_null() => format!("~ {subject}: {field} = {after}"),
        Some(field) => format!("~ {subject}: {field} {} -> {}", shown(before), shown(after)),
        None if before.is_null() => format!("+ {subject}"),
        None => format!("- {subject}"),
    }
}

#[derive(clap::Subcommand)]
pub enum Delete {
    /// Stop a service's replicas, and forget it and its demand history
    Service { name: ServiceName },
    /// Remove a budget that nothing uses. Its usage stays in the reports
    Budget { name: BudgetPath },
    /// Forget a node whose agent has been stopped
    Node(Selection),
}

pub fn delete(target: Delete) -> anyhow::Result<()> {
    let path = match target {
        Delete::Service { name } => format!("services/{name}"),
        Delete::Budget { name } => format!("budgets/{name}"),
        Delete::Node(nodes) => {
            return nodes.for_each(async |client, name| client.delete(&format!("nodes/{name}")).await);
        }
    };
    with_client(async |client| client.delete(&path).await)
}
