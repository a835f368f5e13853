//! Keeping a wide job from starving under its team's ceiling, which narrow ones could keep full for ever.

use std::collections::BTreeMap;

use slotwise_model::{JobId, Span};

use crate::{inputs::Inputs, order::groups::Groups};

const PATIENCE: Span = Span::from_hours(1);

/// For each budget with a ceiling, the job that has waited longest, once that is long. The team's other jobs leave its GPUs
/// free under the ceiling. The oldest comes first.
pub fn longest_waiting(inputs: Inputs, groups: &Groups) -> Vec<JobId> {
    let (state, mut oldest) = (inputs.state, BTreeMap::new());
    let has_ceilings = state.budgets().iter().any(|budget| budget.max_gpus.is_some());
    for entry in groups.heads().take_while(|_| has_ceilings).map(|head| head.entry) {
        let job = &state.jobs()[&entry.job];
        // A ceiling may have been lowered since, so that it can never start.
        let ceilings =
            state.budgets().lineage(job.cap_budget()).filter(|it| it.max_gpus >= Some(job.spec.shape.total_gpus()));
        for budget in ceilings.filter(|_| entry.since + PATIENCE <= inputs.now) {
            let first = oldest.entry(&budget.name).or_insert(entry);
            *first = entry.min(*first);
        }
    }
    let mut entries = Vec::from_iter(oldest.into_values());
    entries.sort();
    entries.dedup();
    entries.into_iter().map(|entry| entry.job).collect()
}
