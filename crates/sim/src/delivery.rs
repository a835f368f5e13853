//! What services and budgets were due in a simulation, and what they got.

use serde::Serialize;
use slotwise_model::{BudgetPath, BudgetSpec, ServiceName, Span, Timestamp};

use crate::{Ending, Schedule, Workload, bins::Bins};

const HOUR: Span = Span::from_hours(1);

/// A stretch of time over which a service's demand and its ready GPUs stay the same.
#[derive(Debug, Clone, Copy)]
pub struct Supply {
    pub from: Timestamp,
    pub until: Timestamp,
    pub demand: f64,
    pub served: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ServiceDelivery {
    pub name: ServiceName,
    pub asked_gpu_hours: f64,
    pub served_gpu_hours: f64,
    /// The least part of an hour's demand that was served.
    pub worst_hour: Option<f64>,
    /// The longest unbroken time with some demand unmet.
    pub longest_shortfall_s: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct BudgetDelivery {
    pub name: BudgetPath,
    /// Its part of all GPUs.
    pub share: f64,
    pub owed_gpu_hours: f64,
    /// What its funded jobs held, which may be more than it was owed.
    pub held_gpu_hours: f64,
}

/// How one service fared, from the start to the end.
pub fn supply(workload: &Workload, schedule: &Schedule, service: usize) -> Vec<Supply> {
    enum Change {
        Demand(f64),
        Ready(f64),
    }
    let warmup = workload.manifest.services[service].warmup;
    let mut changes: Vec<_> = workload.demand[service].iter().map(|&(at, gpus)| (at, Change::Demand(gpus))).collect();
    for run in &schedule.services[service] {
        let gpus = f64::from(run.gpus());
        changes.extend([(run.end.min(run.start + warmup), Change::Ready(gpus)), (run.end, Change::Ready(-gpus))]);
    }
    changes.push((workload.end, Change::Ready(0.0)));
    changes.sort_by_key(|&(at, _)| at);

    let (mut stretches, mut from, mut demand, mut ready) = (Vec::new(), Timestamp::EPOCH, 0.0, 0.0);
    for (at, change) in changes {
        let until = at.min(workload.end);
        if until > from {
            stretches.push(Supply { from, until, demand, served: f64::min(demand, ready) });
            from = until;
        }
        match change {
            Change::Demand(gpus) => demand = gpus,
            Change::Ready(gpus) => ready += gpus,
        }
    }
    stretches
}

impl ServiceDelivery {
    pub(crate) fn of(workload: &Workload, schedule: &Schedule, service: usize) -> Self {
        let (mut asked, mut served) = (Bins::new(HOUR, workload.end), Bins::new(HOUR, workload.end));
        let (mut shortfall, mut longest_shortfall_s) = (0.0, 0.0);
        for stretch in supply(workload, schedule, service) {
            let from = stretch.from.max(workload.measure_from);
            asked.add(stretch.demand, from, stretch.until);
            served.add(stretch.served, from, stretch.until);
            let unmet = stretch.served < stretch.demand;
            shortfall = if unmet { shortfall + workload.measured(from, stretch.until) } else { 0.0 };
            longest_shortfall_s = f64::max(longest_shortfall_s, shortfall);
        }
        let hours = served.seconds.iter().zip(&asked.seconds).filter(|&(_, &asked)| asked > 0.0);
        Self {
            name: workload.manifest.services[service].name.clone(),
            asked_gpu_hours: asked.total() / HOUR.as_secs_f64(),
            served_gpu_hours: served.total() / HOUR.as_secs_f64(),
            worst_hour: hours.map(|(served, asked)| served / asked).reduce(f64::min),
            longest_shortfall_s,
        }
    }
}

impl BudgetDelivery {
    /// Each hour a budget is owed its share, or what the funded jobs in it and below it ask for if that is less.
    pub(crate) fn of(workload: &Workload, schedule: &Schedule, budget: &BudgetSpec) -> Self {
        let (mut asked, mut held) = (Bins::new(HOUR, workload.end), 0.0);
        for (job, runs) in workload.jobs.iter().zip(&schedule.jobs) {
            if !workload.funds(job) || !job.budget.as_ref().is_some_and(|own| budget.name.covers(own)) {
                continue;
            }
            let gpus = f64::from(job.shape.total_gpus());
            let last = runs.last().filter(|run| run.ended_by == Ending::Finished || job.min_runtime.is_none());
            asked.add(gpus, job.submit.max(workload.measure_from), last.map_or(workload.end, |run| run.end));
            held += gpus * runs.iter().map(|run| workload.measured(run.start, run.end)).sum::<f64>();
        }
        let share = share_of_all(workload, &budget.name);
        let entitled = share * f64::from(workload.gpus());
        Self {
            name: budget.name.clone(),
            share,
            owed_gpu_hours: asked.seconds.iter().map(|asked| entitled.min(asked / HOUR.as_secs_f64())).sum(),
            held_gpu_hours: held / HOUR.as_secs_f64(),
        }
    }

    pub fn delivered_gpu_hours(&self) -> f64 {
        self.held_gpu_hours.min(self.owed_gpu_hours)
    }
}

/// A budget's part of each cluster, level by level down the tree, averaged over all GPUs.
fn share_of_all(workload: &Workload, budget: &BudgetPath) -> f64 {
    let budgets = &workload.manifest.budgets;
    let gpus = workload.nodes.chunk_by(|a, b| a.cluster == b.cluster).map(|nodes| {
        let share = |budget: &BudgetSpec| budget.share_in(&nodes[0].cluster);
        let part_of_parent = |path: BudgetPath| {
            let siblings = budgets.iter().filter(|other| other.name.parent() == path.parent());
            let own = budgets.iter().find(|other| other.name == path).map_or(0.0, share);
            if own > 0.0 { own / siblings.map(share).sum::<f64>() } else { 0.0 }
        };
        budget.lineage().map(part_of_parent).product::<f64>()
            * nodes.iter().map(|node| f64::from(node.gpus)).sum::<f64>()
    });
    gpus.sum::<f64>() / f64::from(workload.gpus())
}
