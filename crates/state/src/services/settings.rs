//! Making, changing and deleting services.

use std::sync::Arc;

use slotwise_model::{Clusters, Contract, Launch, Role, ServiceName, ServiceSpec, Span};

use crate::{
    Author, Difference, Job, Refusal, Service, State, StopCause, Subject, access::differences::compare,
    jobs::admission::check_program, refusal::require,
};

const REPLICAS_MAX: u32 = 100_000;

impl State {
    pub(crate) fn set_service(&mut self, author: &Author, spec: &ServiceSpec) -> Result<Vec<Difference>, Refusal> {
        let subject = Subject::Service(spec.name.clone());
        let old = self.services.get(&spec.name).cloned();
        author.require(Role::User, "make or change a service")?;
        if author.role() < Role::Operator {
            self.check_team_cap(spec)?;
        }
        // It runs as its owner.
        old.as_ref().map_or(Ok(()), |old| author.require_owner(&old.owner, Role::Admin, &subject))?;
        self.check_membership(author, spec.budget.as_ref())?;
        check_service(spec).map_err(|refusal| Refusal::invalid(&subject, refusal))?;
        let named = spec.cluster.clone().or_else(|| old.as_ref().map(|old| old.cluster.clone()));
        let asked = named.map_or(Clusters::Default, |cluster| Clusters::Named(vec![cluster]));
        let clusters = self.resolve_clusters(&author.name(), &asked)?;
        self.check_fit(&spec.shape(), &clusters).map_err(|refusal| Refusal::invalid(&subject, refusal))?;

        let Some(old) = old else {
            self.services.insert(spec.name.clone(), Arc::new(Service::new(spec, author.name(), clusters[0].clone())));
            return Ok(compare(&subject, None, Some(spec)));
        };
        require(old.cluster == clusters[0], &subject, "it cannot move to another cluster: delete it first")?;
        Ok(self.store_service(Service::clone(&old), spec))
    }

    pub(crate) fn store_service(&mut self, mut service: Service, spec: &ServiceSpec) -> Vec<Difference> {
        let differences = compare(&Subject::Service(spec.name.clone()), Some(&*service.spec), Some(spec));
        // Probes and scrapes change in place, so the replicas' nodes have to hear.
        let attempts = self.replicas_of(&service).filter_map(|job| job.current());
        for node in attempts.map(|attempt| attempt.ranks[0].block.node.clone()).collect::<Vec<_>>() {
            self.edit_node(&node, |_| ());
        }
        // With no `rollout_timeout` until now, no note has been kept of this.
        let is_ready = |job: &Job| job.revision() == Some(service.revision) && job.current().is_some_and(|it| it.ready);
        let is_proven = spec.rollout_timeout > Span::ZERO && self.replicas_of(&service).any(is_ready);
        service.is_proven |= is_proven;
        service.change_to(spec);
        self.services.insert(spec.name.clone(), Arc::new(service));
        self.rules_revision = self.revision;
        differences
    }

    pub(crate) fn delete_service(&mut self, author: &Author, name: &ServiceName) -> Result<Vec<Difference>, Refusal> {
        let (service, subject) = (self.service(name)?.clone(), Subject::Service(name.clone()));
        author.require_owner(&service.owner, Role::Operator, &subject)?;
        for &replica in &service.replicas {
            self.withdraw(replica, StopCause::Retired);
        }
        self.services.remove(name);
        Ok(compare(&subject, Some(&*service.spec), None))
    }
}

fn check_service(spec: &ServiceSpec) -> Result<(), Refusal> {
    check_program(&spec.program(), &spec.env)?;
    require(spec.mounts.is_empty() || spec.image.is_some(), "mounts", "they are for a container: give an `image` too")?;
    require(spec.nodes() >= 1, "nodes_per_replica", "give at least 1")?;
    let size = spec.replica_gpus();
    require(size >= 1, "gpus_per_replica", "give at least 1")?;
    require(!spec.canary || spec.rollout_timeout > Span::ZERO, "canary", "it needs a rollout_timeout above 0")?;
    require((1..=REPLICAS_MAX).contains(&spec.max_replicas), "max_replicas", format_args!("give 1 to {REPLICAS_MAX}"))?;
    require(spec.min_replicas <= spec.max_replicas, "min_replicas", "it is above max_replicas: lower it")?;
    let too_small = format_args!("no replica could ever start: give at least the GPUs of one, which is {size}");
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
        ("drain_timeout", spec.drain_timeout, Span::ZERO, hour),
        ("scale_down_delay", spec.scale_down_delay(), Span::ZERO, day),
        ("rollout_timeout", spec.rollout_timeout, Span::ZERO, day),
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
    require(scrape.port_offset < Launch::PORTS, "scrape.port_offset", format_args!("give 0 to {}", Launch::PORTS - 1))?;
    require(
        (0.001..=1e6).contains(&scrape.requests_per_replica),
        "scrape.requests_per_replica",
        "give a number above 0",
    )
}
