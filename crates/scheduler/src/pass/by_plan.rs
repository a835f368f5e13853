//! Letting a layout over the horizon decide which jobs take the idle GPUs, and which wait for a better place.

use std::{collections::BTreeMap, ops::RangeInclusive};

use slotwise_horizon::Gpus;
use slotwise_model::{GpuSet, JobId, Timestamp};

use crate::{
    cluster::draft::Draft,
    order::{groups::GroupHead, preemption::PreemptionRight, queue::Queue},
    pass::{
        last_layout::{LastLayout, PutOff},
        layout::{Layout, Purpose, STEPS, Weighed},
        start::Pass,
    },
    placement::request::Request,
};

/// A longer line has a job for every gap, so its order alone does as well.
const JOBS_MAX: usize = 128;
/// This many more points double a job's weight. The order of near-equals is worth less than a GPU that would stand idle.
const POINTS_TO_DOUBLE: f64 = 10.0;
/// The head of the line weighs up to 1. The search would take less than the least for nothing.
const WEIGHTS: RangeInclusive<f64> = 0.01..=2.0;

impl<'a> Pass<'a> {
    /// Starts what the layout starts now. The jobs that it puts off then leave the idle GPUs alone.
    pub fn start_by_plan(&mut self, queue: &Queue<'a>) {
        let funded = || queue.heads().filter(|head| head.kind.is_laid_out());
        if !self.has_choice(funded) {
            return;
        }
        let (now, jobs) = (self.draft.inputs.now, self.weighed(funded()));
        let Layout { grid, jobs: placed } = self.lay_out(&jobs, Purpose::Start);
        let mut places: BTreeMap<_, _> =
            placed.into_iter().map(|(_, entry, at, gpus)| (entry.job, (at, gpus))).collect();
        keep_order(&jobs, &mut places, now);
        let (mut layout, mut holds) = (LastLayout::new(), true);
        for (kind, entry, _) in jobs {
            let (start, gpus) = places.remove(&entry.job).unwrap_or((grid.start_of(STEPS), Vec::new()));
            if start > now {
                let due = self.memory.layout.get(&entry.job).map_or(start + grid.step, |last| last.due);
                layout.insert(entry.job, PutOff { start, gpus, due });
                continue;
            }
            let blocks = gpus.iter().map(|gpus| (gpus.node, GpuSet::from_bits(gpus.mask)));
            let on_idle =
                |request: Request, draft: &Draft| Request { right: PreemptionRight::None, ..request }.on(draft, blocks);
            holds &= self.try_start_on(kind, entry, on_idle) || self.try_start(kind, entry);
        }
        // The layout knows nothing of CPUs, memory or caps. Where those have refused a start, it holds nobody back.
        for (&job, put_off) in layout.iter().filter(|_| holds) {
            self.put_off.insert(job, put_off.start <= put_off.due);
            self.draft.wake(put_off.start);
        }
        self.memory.layout = layout;
    }

    /// Whether jobs of several kinds, and not all of one GPU, compete for GPUs that one of them could have now.
    fn has_choice<I: Iterator<Item = GroupHead<'a>>>(&self, heads: impl Fn() -> I) -> bool {
        let gpus = |head: GroupHead| head.kind.shape.total_gpus();
        let is_short = heads().flat_map(GroupHead::entries).nth(JOBS_MAX).is_none();
        if !is_short || heads().nth(1).is_none() || heads().all(|head| gpus(head) == 1) {
            return false;
        }
        let idle = self.draft.hosts.summary().idle_gpus;
        let wanted: u32 = heads().map(|head| head.count() as u32 * gpus(head)).sum();
        (wanted > idle || !self.needs.is_empty())
            && !heads().any(|head| self.skips(head.kind))
            && heads().any(|head| gpus(head) <= idle && self.services_might_spare(head.kind))
    }

    /// By their points, and by their priority beside the highest of their own budget.
    fn weighed(&self, heads: impl Iterator<Item = GroupHead<'a>>) -> Vec<Weighed<'a>> {
        let Draft { inputs, standings, arrears, .. } = &self.draft;
        let jobs: Vec<_> =
            self.in_order(heads, |_| false).filter(|(_, job)| self.capping_budget(job.job).is_none()).collect();
        let Some(&(first, first_entry)) = jobs.first() else { return Vec::new() };
        let weighed = jobs.iter().map(|&(kind, entry)| {
            let (budget, priority) = (kind.terms.budget, kind.terms.priority);
            let siblings = jobs.iter().map(|(other, _)| other.terms).filter(|other| other.budget == budget);
            let highest = siblings.map(|other| other.priority).fold(priority, Ord::max);
            let points = entry.outward_points(kind, *inputs) - first_entry.outward_points(first, *inputs)
                + arrears.lead(standings, budget, first.terms.budget);
            let weight = f64::from(priority.get()) / f64::from(highest.get()) * (points / POINTS_TO_DOUBLE).exp2();
            (kind, entry, weight.clamp(*WEIGHTS.start(), *WEIGHTS.end()))
        });
        weighed.collect()
    }
}

/// Idle GPUs weigh on the search, so it likes long jobs to begin early. But a job that is ahead in line, and would be
/// out of the way as soon, takes the place of one of its own shape that starts now.
fn keep_order(jobs: &[Weighed], places: &mut BTreeMap<JobId, (Timestamp, Vec<Gpus>)>, now: Timestamp) {
    for (index, &(ours, entry, _)) in jobs.iter().enumerate() {
        let starts_now = |job| places.get(&job).is_some_and(|&(start, _)| start <= now);
        let overtaking = jobs[index + 1..].iter().rfind(|&&(theirs, later, _)| {
            starts_now(later.job) && theirs.shape == ours.shape && theirs.lent_for() >= ours.lent_for()
        });
        if let Some(&(_, later, _)) = overtaking.filter(|_| !starts_now(entry.job)) {
            let (first, second) = (places.remove(&later.job), places.remove(&entry.job));
            places.extend(
                first.map(|place| (entry.job, place)).into_iter().chain(second.map(|place| (later.job, place))),
            );
        }
    }
}
