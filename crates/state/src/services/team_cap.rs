//! Services that teams run themselves. A service outranks every unprotected job, so with no cap it would be a way round any
//! budget.

use slotwise_model::{BudgetPath, Role, ServiceSpec};

use crate::{Refusal, Service, State, Subject, refusal::require};

impl State {
    pub(crate) fn check_team_cap(&self, spec: &ServiceSpec) -> Result<(), Refusal> {
        let caps = self
            .budgets
            .lineage(spec.budget.as_ref())
            .filter_map(|budget| Some((&budget.name, budget.max_service_gpus?)));
        let caps: Vec<_> = caps.collect();
        if caps.is_empty() {
            let action = "make or change a service whose `budget` has no `max_service_gpus`";
            return Err(Refusal::NeedsRole { least: Role::Operator, action });
        }
        let own = self.services.get(&spec.name).map(|service| service.in_use().1);
        let same_budget = "a team's service cannot move to another budget: delete it first";
        require(own.is_none_or(|own| own.budget == spec.budget), Subject::Service(spec.name.clone()), same_budget)?;
        for (budget, cap) in caps {
            let others = self.services.values().filter(|other| other.spec.name != spec.name && is_under(other, budget));
            let taken: u64 = others.map(|other| peak_gpus(&other.spec, other.in_use().1)).sum();
            let (wanted, left) = (peak_gpus(spec, own.unwrap_or(spec)), u64::from(cap).saturating_sub(taken));
            let problem = format_args!(
                "it may grow to {wanted} GPUs, and budget {budget} has {left} of its {cap} for services left: lower \
                 max_replicas, or ask an operator to raise max_service_gpus"
            );
            require(wanted <= left, Subject::Service(spec.name.clone()), problem)?;
        }
        Ok(())
    }
}

fn is_under(service: &Service, budget: &BudgetPath) -> bool {
    service.spec.budget.as_ref().is_some_and(|own| budget.covers(own))
}

/// Until a rollout is over, replicas may be of either size.
fn peak_gpus(spec: &ServiceSpec, in_use: &ServiceSpec) -> u64 {
    u64::from(spec.max_replicas) * u64::from(spec.replica_gpus().max(in_use.replica_gpus()))
}
