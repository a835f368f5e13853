//! Changing the policy, the budgets and the services.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use slotwise_model::{
    BudgetPath, BudgetSpec, Clusters, Contract, JobId, Manifest, NodeName, Policy, Role, ServiceName, ServiceSpec, Span,
};

use crate::{
    Author, Outcome, Presence, Refusal, Service, State, StopCause, Target,
    admission::check_program,
    refusal::{listing, require},
    starting::PORTS_PER_ATTEMPT,
};

const BUDGETS_MAX: usize = 10_000;
const NAMES_MAX: usize = 1000;
const SERVICES_MAX: usize = 1000;
const REPLICAS_MAX: u32 = 100_000;

/// One setting that changed. Values are JSON; a subject that was added or deleted has no `field`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub subject: String,
    pub field: Option<String>,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl State {
    /// Takes the whole manifest, or none of it.
    pub(crate) fn configure(&mut self, author: &Author, manifest: &Manifest) -> Result<Outcome, Refusal> {
        require_distinct("budget", manifest.budgets.iter().map(|budget| budget.name.as_str()))?;
        require_distinct("service", manifest.services.iter().map(|service| service.name.as_str()))?;
        let mut draft = self.clone();
        let mut differences = draft.set_policy(author, &manifest.policy)?;
        // In this order a parent comes before its children.
        let mut budgets: Vec<_> = manifest.budgets.iter().collect();
        budgets.sort_by_key(|budget| &budget.name);
        for budget in budgets {
            differences.extend(draft.set_budget(author, budget)?);
        }
        for service in &manifest.services {
            differences.extend(draft.set_service(author, service)?);
        }
        require(draft.budgets.0.len() <= BUDGETS_MAX, "budgets", format_args!("the most is {BUDGETS_MAX}"))?;
        require(draft.services.len() <= SERVICES_MAX, "services", format_args!("the most is {SERVICES_MAX}"))?;
        *self = draft;
        Ok(self.changed(differences))
    }

    fn set_policy(&mut self, author: &Author, newer: &Policy) -> Result<Vec<Difference>, Refusal> {
        let policy = self.policy.overlaid(newer);
        let differences = compare("policy", Some(&*self.policy), Some(&policy));
        if !differences.is_empty() {
            author.require(Role::Admin, "change the policy")?;
        }
        let lookback = Span::from_secs(1)..=Span::from_days(90);
        require(lookback.contains(&policy.lookback()), "policy.lookback", "give 1s to 90d: fairness needs a window")?;
        for (field, span) in [("lost_after", policy.lost_after()), ("start_timeout", policy.start_timeout())] {
            require(span > Span::ZERO, format_args!("policy.{field}"), "it is 0: give a longer time, or `never`")?;
        }
        let login_life = Span::from_secs(1)..=Span::from_days(7);
        require(login_life.contains(&policy.login_life()), "policy.login_life", "give 1s to 7d")?;
        for (gpu_type, weight) in &policy.gpu_weights {
            require(
                (0.001..=1000.0).contains(weight),
                format_args!("policy.gpu_weights.{gpu_type}"),
                "give 0.001 to 1000",
            )?;
        }
        self.policy = Arc::new(policy);
        Ok(differences)
    }

    fn set_budget(&mut self, author: &Author, budget: &BudgetSpec) -> Result<Vec<Difference>, Refusal> {
        let (name, old) = (&budget.name, self.budgets.0.get(&budget.name));
        let subject = format!("budget {name}");
        for share in budget.cluster_shares.values().chain([&budget.share]) {
            let problem = format_args!("a share of {share} is not allowed: give a number above 0, up to 1000000000");
            require(*share > 0.0 && *share <= 1e9, &subject, problem)?;
        }
        let too_many =
            format_args!("it lists over {NAMES_MAX} members, managers and clusters: name Unix groups, like @vision");
        require(
            budget.members.len() + budget.managers.len() + budget.cluster_shares.len() <= NAMES_MAX,
            &subject,
            too_many,
        )?;
        if let Some(parent) = name.parent() {
            let problem = format_args!("its parent {parent} does not exist: add a [[budgets]] table for it");
            require(self.budgets.0.contains_key(&parent), &subject, problem)?;
        }
        if old != Some(budget) && author.role() < Role::Admin {
            let user = self.aliases(&author.name());
            let refuse = |what| Err(Refusal::NotManager { user: author.name(), budget: name.clone(), what });
            // Protection costs other teams, so it stays with the admins.
            if old.and_then(|old| old.max_min_runtime) != budget.max_min_runtime {
                return Err(Refusal::NeedsRole { least: Role::Admin, action: "set a budget's max_min_runtime" });
            }
            let same_share =
                old.is_some_and(|old| (old.share, &old.cluster_shares) == (budget.share, &budget.cluster_shares));
            if !same_share && !self.budgets.is_managed_by(&user, name.parent().as_ref()) {
                return refuse("the share");
            }
            if !self.budgets.is_managed_by(&user, Some(name)) {
                return refuse("the settings");
            }
        }
        let differences = compare(&subject, old, Some(budget));
        self.budgets.0.insert(name.clone(), budget.clone());
        Ok(differences)
    }

    fn set_service(&mut self, author: &Author, spec: &ServiceSpec) -> Result<Vec<Difference>, Refusal> {
        let subject = format!("service {}", spec.name);
        let old = self.services.get(&spec.name).cloned();
        // A service outranks every unprotected job and is never preempted, so it would be a way round any budget.
        author.require(Role::Operator, "make or change a service")?;
        // It runs as its owner.
        old.as_ref().map_or(Ok(()), |old| author.require_owner(&old.owner, Role::Admin, &subject))?;
        self.check_membership(author, spec.budget.as_ref())?;
        check_service(spec).map_err(|refusal| Refusal::invalid(&subject, refusal))?;
        let named = spec.cluster.clone().or_else(|| old.as_ref().map(|old| old.cluster.clone()));
        let asked = named.map_or(Clusters::Default, |cluster| Clusters::Named(vec![cluster]));
        let clusters = self.resolve_clusters(&author.name(), &asked)?;
        self.check_fit(&spec.shape(), &clusters).map_err(|refusal| Refusal::invalid(&subject, refusal))?;

        let mut service = old.as_deref().cloned().unwrap_or_else(|| Service {
            spec: Arc::new(spec.clone()),
            owner: author.name(),
            cluster: clusters[0].clone(),
            revision: 1,
            replicas: Default::default(),
            gains: Default::default(),
            releases: Default::default(),
            history: Default::default(),
        });
        require(service.cluster == clusters[0], &subject, "it cannot move to another cluster: delete it first")?;
        service.revision += u32::from(spec.needs_rollout_from(&service.spec));
        service.spec = Arc::new(spec.clone());
        // Probes and scrapes change in place, so the replicas' nodes have to hear.
        let attempts = self.replicas_of(&service).filter_map(|job| job.current());
        for node in attempts.map(|attempt| attempt.ranks[0].block.node.clone()).collect::<Vec<_>>() {
            self.edit_node(&node, |_| ());
        }
        self.services.insert(spec.name.clone(), Arc::new(service));
        Ok(compare(&subject, old.as_ref().map(|old| &*old.spec), Some(spec)))
    }

    pub(crate) fn delete(&mut self, author: &Author, target: &Target) -> Result<Outcome, Refusal> {
        let differences = match target {
            Target::Service(name) => self.delete_service(author, name)?,
            Target::Budget(name) => self.delete_budget(author, name)?,
            Target::Node(name) => self.delete_node(author, name)?,
        };
        Ok(self.changed(differences))
    }

    fn delete_service(&mut self, author: &Author, name: &ServiceName) -> Result<Vec<Difference>, Refusal> {
        let (service, subject) = (self.service(name)?.clone(), format!("service {name}"));
        author.require_owner(&service.owner, Role::Operator, &subject)?;
        for &replica in &service.replicas {
            self.withdraw(replica, StopCause::Retired);
        }
        self.services.remove(name);
        Ok(compare(&subject, Some(&*service.spec), None))
    }

    fn delete_budget(&mut self, author: &Author, name: &BudgetPath) -> Result<Vec<Difference>, Refusal> {
        let what = format!("budget {}", self.budgets.get(name)?.name);
        if author.role() < Role::Admin
            && !self.budgets.is_managed_by(&self.aliases(&author.name()), name.parent().as_ref())
        {
            return Err(Refusal::NotManager { user: author.name(), budget: name.clone(), what: "the existence" });
        }
        let children = self.budgets.children(Some(name)).map(|child| format!("budget {}", child.name));
        let services = self.services.values().filter(|service| service.spec.budget.as_ref() == Some(name));
        let jobs = self.waiting().chain(&self.running).filter(|&id| self.jobs[id].spec.budget.as_ref() == Some(name));
        let by = listing(
            (children.chain(services.map(|service| format!("service {}", service.spec.name))))
                .chain(jobs.map(|id| format!("job {id}"))),
        );
        if !by.is_empty() {
            return Err(Refusal::InUse { what, by, cure: "delete or cancel those first" });
        }
        Ok(compare(&what, self.budgets.0.remove(name).as_ref(), None))
    }

    fn delete_node(&mut self, author: &Author, name: &NodeName) -> Result<Vec<Difference>, Refusal> {
        author.require(Role::Operator, "delete a node")?;
        let (node, what) = (self.node(name)?.clone(), format!("node {name}"));
        if node.presence == Presence::Up {
            return Err(Refusal::NodeIsUp(name.clone()));
        }
        let there = |&id: &&JobId| self.jobs[id].current().is_some_and(|attempt| attempt.rank_on(name).is_some());
        let by = listing(self.running.iter().filter(there).map(|id| format!("job {id}")));
        if !by.is_empty() {
            return Err(Refusal::InUse { what, by, cure: "cancel those, or use `slotwise node declare-lost`" });
        }
        self.remove_node(name);
        Ok(compare(&what, Some(&node.spec), None))
    }

    fn changed(&mut self, differences: Vec<Difference>) -> Outcome {
        self.terms_revision = self.revision;
        Outcome::Changed(differences)
    }
}

fn require_distinct<'a>(kind: &str, mut names: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
    let mut seen = BTreeSet::new();
    let twice = names.find(|name| !seen.insert(*name));
    twice.map_or(Ok(()), |name| Err(Refusal::invalid(format_args!("{kind} {name}"), "it is listed twice: keep one")))
}

fn check_service(spec: &ServiceSpec) -> Result<(), Refusal> {
    check_program(&spec.program(), &spec.env)?;
    require(spec.mounts.is_empty() || spec.image.is_some(), "mounts", "they are for a container: give an `image` too")?;
    let size = spec.gpus_per_replica;
    require(size >= 1, "gpus_per_replica", "give at least 1")?;
    require((1..=REPLICAS_MAX).contains(&spec.max_replicas), "max_replicas", format_args!("give 1 to {REPLICAS_MAX}"))?;
    require(spec.min_replicas <= spec.max_replicas, "min_replicas", "it is above max_replicas: lower it")?;
    let too_small = format_args!("no replica could ever start: give at least gpus_per_replica, which is {size}");
    require(spec.max_swaps.is_none_or(|cap| cap >= size), "max_swaps", too_small)?;
    require((1.0..=1000.0).contains(&spec.shortfall_penalty), "shortfall_penalty", "give 1 to 1000; 5 to 10 is usual")?;
    require(
        spec.headroom.is_none_or(|part| (0.0..=10.0).contains(&part)),
        "headroom",
        "give 0 to 10, like 0.2 for 20%",
    )?;
    let (hour, day) = (Contract::GRACE_MAX, Span::from_days(1));
    for (field, span, least, most) in [
        ("warmup", spec.warmup, Span::ZERO, day),
        ("swap_window", spec.swap_window, Span::from_millis(1), day),
        ("withdrawal", spec.withdrawal, Span::ZERO, hour),
        ("grace", spec.grace, Span::ZERO, hour),
        ("day", spec.day, Span::from_secs(1), day),
    ] {
        require((least..=most).contains(&span), field, format_args!("give {least} to {most}"))?;
    }
    let is_path =
        |path: &String| path.starts_with('/') && path.len() <= 1024 && path.chars().all(|c| c.is_ascii_graphic());
    require(spec.readiness_path.iter().all(is_path), "readiness_path", "give a URL's path, like /health")?;
    let Some(scrape) = &spec.scrape else { return Ok(()) };
    let counts_running = scrape.running().is_some() || (scrape.finished().is_some() && scrape.request_time.is_some());
    let cure = "give a `preset` or a `running` gauge; Triton, or a `finished` counter alone, needs `request_time` too";
    require(counts_running, "scrape", cure)?;
    require(is_path(&scrape.path), "scrape.path", "give a URL's path, like /metrics")?;
    require(
        scrape.port_offset < PORTS_PER_ATTEMPT,
        "scrape.port_offset",
        format_args!("give 0 to {}", PORTS_PER_ATTEMPT - 1),
    )?;
    require(
        (0.001..=1e6).contains(&scrape.requests_per_replica),
        "scrape.requests_per_replica",
        "give a number above 0",
    )
}

/// The fields in which two versions of one subject differ, or the whole of one that has only one version.
fn compare<T: Serialize>(subject: &str, before: Option<&T>, after: Option<&T>) -> Vec<Difference> {
    let fields = |version: &T| match serde_json::to_value(version) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("every subject is a struct with text keys"),
    };
    let difference = |field, before, after| Difference { subject: subject.into(), field, before, after };
    let (Some(before), Some(after)) = (before.map(fields), after.map(fields)) else {
        let exists = |version: Option<&T>| version.map(|_| "true".into());
        return vec![difference(None, exists(before), exists(after))];
    };
    // Anyone may read the record, and an environment may hold secrets.
    let shown = |field: &str, value: &Value| match value {
        Value::Null => None,
        _ if field == "env" => Some(r#""(hidden)""#.into()),
        value => Some(value.to_string()),
    };
    let changed = after.iter().filter(|&(field, value)| before[field] != *value);
    changed
        .map(|(field, value)| difference(Some(field.clone()), shown(field, &before[field]), shown(field, value)))
        .collect()
}
