//! How well a schedule served its workload. `docs/simulating.md` defines each figure.

use serde::Serialize;
use slotwise_model::Span;
use slotwise_scheduler::PredictedStart;

use crate::{BudgetDelivery, Ending, Job, Schedule, ServiceDelivery, Workload};

/// A shorter job is judged as if it took this long, or a brief wait of a brief job would outweigh all others.
const DURATION_FELT_MIN: Span = Span::from_mins(10);
const WIDE_GPUS: u32 = 8;
/// The range of a predicted start is judged on the jobs that wait longer than this.
const LONG_WAIT: Span = Span::from_mins(10);

/// Fractions are rounded to four decimals and waits to seconds. A figure with nothing to count is absent.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Figures {
    pub utilization: f64,
    pub occupancy: f64,
    pub goodput: Option<f64>,
    pub peak_reservation_ceiling: f64,
    pub value_gpu_hours: u64,
    pub demand_served: Option<f64>,
    pub demand_served_worst_hour: Option<f64>,
    pub owed_delivered: Option<f64>,
    pub owed_delivered_worst: Option<f64>,
    pub preemptions: usize,
    pub failed_attempts: usize,
    pub slowdown: Option<f64>,
    pub wide_slowdown: Option<f64>,
    pub wait_p50_s: Option<u64>,
    pub wait_p90_s: Option<u64>,
    pub debug_wait_p90_s: Option<u64>,
    pub debug_wait_p99_s: Option<u64>,
    pub longest_wait_s: Option<u64>,
    pub single_node_pace: Option<f64>,
    pub multi_node_pace: Option<f64>,
    pub multi_node_wait_p50_s: Option<u64>,
    pub multi_node_wait_p90_s: Option<u64>,
    pub starts_predicted: Option<f64>,
    pub start_error_p50_s: Option<u64>,
    pub start_error_p90_s: Option<u64>,
    pub starts_in_range: Option<f64>,
    pub start_range_p50_s: Option<u64>,
    pub services: Vec<ServiceDelivery>,
    pub budgets: Vec<BudgetDelivery>,
}

/// A time for each of some funded jobs, ascending.
pub(crate) struct Waits(Vec<Span>);

impl Waits {
    /// Each one's longest stay in the queue.
    pub fn of(workload: &Workload, schedule: &Schedule, counts: impl Fn(&Job) -> bool) -> Self {
        let jobs = funded_and_measured(workload).filter(|(_, job)| counts(job));
        let longest = |(index, _)| schedule.stays(workload, index).map(|(from, until)| until.since(from)).max();
        let mut waits: Vec<Span> = jobs.filter_map(longest).collect();
        waits.sort_unstable();
        Self(waits)
    }

    /// How far from its predicted start each sampled job started, or is known to by the end.
    fn beside_predictions(workload: &Workload, schedule: &Schedule) -> Self {
        let error = |&(job, ref predicted): &(usize, Option<PredictedStart>)| {
            let predicted = predicted.as_ref()?.at;
            let started = schedule.jobs[job].first().map_or(workload.end.max(predicted), |run| run.start);
            Some(started.max(predicted).since(started.min(predicted)))
        };
        let mut errors: Vec<Span> = schedule.predictions.iter().filter_map(error).collect();
        errors.sort_unstable();
        Self(errors)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// By nearest rank.
    pub fn quantile(&self, share: f64) -> Option<Span> {
        self.0.get(((share * self.0.len() as f64).ceil() as usize).checked_sub(1)?).copied()
    }

    fn seconds(&self, share: f64) -> Option<u64> {
        self.quantile(share).map(|wait| wait.as_secs_f64().round_ties_even() as u64)
    }
}

impl Figures {
    pub fn of(workload: &Workload, schedule: &Schedule) -> Self {
        let gpu_hours = |gpus: u32, (from, until)| f64::from(gpus) * workload.measured(from, until) / 3600.0;
        let capacity = gpu_hours(workload.gpus(), (workload.measure_from, workload.end));
        let jobs = || workload.jobs.iter().enumerate();
        let progress = |(index, _): (usize, &Job)| -> f64 {
            schedule
                .progress(workload, index)
                .zip(&schedule.jobs[index])
                .map(|(span, run)| gpu_hours(run.gpus(), span))
                .sum()
        };
        let queued = |(index, job): (usize, &Job)| -> f64 {
            schedule.stays(workload, index).map(|span| gpu_hours(job.shape.total_gpus(), span)).sum()
        };
        let pace = |gangs: bool| {
            let jobs = || jobs().filter(move |(_, job)| workload.funds(job) && job.is_gang() == gangs);
            let running: f64 = jobs().map(progress).sum();
            ratio(running, running + jobs().map(queued).sum::<f64>())
        };

        let services: Vec<_> =
            (0..schedule.services.len()).map(|at| ServiceDelivery::of(workload, schedule, at)).collect();
        let asked: f64 = services.iter().map(|service| service.asked_gpu_hours).sum();
        let served: f64 = services.iter().map(|service| service.served_gpu_hours).sum();
        let peak: f64 =
            workload.services().map(|(spec, _)| f64::from(spec.max_replicas) * f64::from(spec.replica_gpus())).sum();

        let budgets: Vec<_> =
            workload.manifest.budgets.iter().map(|spec| BudgetDelivery::of(workload, schedule, spec)).collect();
        let is_leaf =
            |budget: &&BudgetDelivery| budgets.iter().all(|other| other.name.parent().as_ref() != Some(&budget.name));
        let leaves = || budgets.iter().filter(is_leaf);

        let held: f64 = schedule.runs().map(|run| gpu_hours(run.gpus(), (run.start, run.end))).sum();
        let value: f64 = jobs().map(|(index, job)| f64::from(job.priority.get()) * progress((index, job))).sum();
        let [all, debug, gangs] =
            [|_: &Job| true, Job::is_debug, Job::is_gang].map(|counts| Waits::of(workload, schedule, counts));
        let errors = Waits::beside_predictions(workload, schedule);
        let (starts_in_range, widths) = ranges(workload, schedule);
        Self {
            utilization: ratio(jobs().map(progress).sum::<f64>() + served, capacity).unwrap_or(0.0),
            occupancy: ratio(held, capacity).unwrap_or(0.0),
            goodput: ratio(
                jobs().map(progress).sum(),
                schedule.jobs.iter().flatten().map(|run| gpu_hours(run.gpus(), (run.start, run.end))).sum(),
            ),
            peak_reservation_ceiling: ratio(capacity * (1.0 - peak / f64::from(workload.gpus())) + asked, capacity)
                .unwrap_or(0.0),
            value_gpu_hours: value.round_ties_even() as u64,
            demand_served: ratio(served, asked),
            demand_served_worst_hour: services
                .iter()
                .filter_map(|service| service.worst_hour)
                .reduce(f64::min)
                .map(rounded),
            owed_delivered: ratio(
                leaves().map(BudgetDelivery::delivered_gpu_hours).sum(),
                leaves().map(|budget| budget.owed_gpu_hours).sum(),
            ),
            owed_delivered_worst: leaves()
                .filter_map(|budget| ratio(budget.delivered_gpu_hours(), budget.owed_gpu_hours))
                .reduce(f64::min),
            preemptions: schedule.runs().filter(|run| run.ended_by == Ending::Preempted).count(),
            failed_attempts: schedule.runs().filter(|run| run.ended_by == Ending::Failed).count(),
            slowdown: slowdown(workload, schedule, 0),
            wide_slowdown: slowdown(workload, schedule, WIDE_GPUS),
            wait_p50_s: all.seconds(0.5),
            wait_p90_s: all.seconds(0.9),
            debug_wait_p90_s: debug.seconds(0.9),
            debug_wait_p99_s: debug.seconds(0.99),
            longest_wait_s: all.seconds(1.0),
            single_node_pace: pace(false),
            multi_node_pace: pace(true),
            multi_node_wait_p50_s: gangs.seconds(0.5),
            multi_node_wait_p90_s: gangs.seconds(0.9),
            starts_predicted: ratio(errors.count() as f64, schedule.predictions.len() as f64),
            start_error_p50_s: errors.seconds(0.5),
            start_error_p90_s: errors.seconds(0.9),
            starts_in_range,
            start_range_p50_s: widths.seconds(0.5),
            services,
            budgets,
        }
    }

    /// Each figure that has something to count, named and written for people, with a value for each of `columns`.
    pub fn side_by_side<'a>(columns: impl Iterator<Item = &'a Self>) -> Vec<(&'static str, Vec<String>)> {
        let columns: Vec<_> = columns.map(Self::described).collect();
        let rows = columns.first().into_iter().flatten().enumerate().map(|(row, &(name, _))| {
            (name, columns.iter().map(|column| column[row].1.clone().unwrap_or_default()).collect::<Vec<_>>())
        });
        rows.filter(|(_, values)| values.iter().any(|value| !value.is_empty())).collect()
    }

    fn described(&self) -> Vec<(&'static str, Option<String>)> {
        let percent = |part: Option<f64>| part.map(|part| format!("{:.2}%", 100.0 * part));
        let wait = |seconds: Option<u64>| seconds.map(|seconds| Span::from_secs(seconds as i64).rough().to_string());
        let pace = |pace: Option<f64>| pace.map(|pace| format!("{pace:.3}"));
        vec![
            ("utilization", percent(Some(self.utilization))),
            ("occupancy", percent(Some(self.occupancy))),
            ("goodput", percent(self.goodput)),
            ("ceiling with the peak reserved", percent(self.demand_served.and(Some(self.peak_reservation_ceiling)))),
            ("value, in GPU-hours × priority", Some(self.value_gpu_hours.to_string())),
            ("demand served", percent(self.demand_served)),
            ("demand served, worst hour", percent(self.demand_served_worst_hour)),
            ("owed time delivered", percent(self.owed_delivered)),
            ("owed time delivered, worst budget", percent(self.owed_delivered_worst)),
            ("preemptions", Some(self.preemptions.to_string())),
            (
                "attempts that a node's failure ended",
                (self.failed_attempts > 0).then(|| self.failed_attempts.to_string()),
            ),
            ("slowdown", pace(self.slowdown)),
            ("slowdown of jobs of 8 GPUs or more", pace(self.wide_slowdown)),
            ("wait, median", wait(self.wait_p50_s)),
            ("wait, p90", wait(self.wait_p90_s)),
            ("wait, longest", wait(self.longest_wait_s)),
            ("debug wait, p90", wait(self.debug_wait_p90_s)),
            ("debug wait, p99", wait(self.debug_wait_p99_s)),
            ("multi-node wait, median", wait(self.multi_node_wait_p50_s)),
            ("multi-node wait, p90", wait(self.multi_node_wait_p90_s)),
            ("single-node pace", pace(self.single_node_pace)),
            ("multi-node pace", pace(self.multi_node_pace)),
            ("starts predicted", percent(self.starts_predicted)),
            ("error of a predicted start, median", wait(self.start_error_p50_s)),
            ("error of a predicted start, p90", wait(self.start_error_p90_s)),
            ("long waits that end in the predicted range", percent(self.starts_in_range)),
            ("width of that range, median", wait(self.start_range_p50_s)),
        ]
    }
}

fn funded_and_measured(workload: &Workload) -> impl Iterator<Item = (usize, &Job)> {
    let measured = |job: &Job| (workload.measure_from..workload.end).contains(&job.submit);
    workload.jobs.iter().enumerate().filter(move |(_, job)| workload.funds(job) && measured(job))
}

/// The part of the long waits that ended in the range predicted, and the widths of those ranges. To be given none is a miss.
fn ranges(workload: &Workload, schedule: &Schedule) -> (Option<f64>, Waits) {
    let (mut judged, mut inside, mut widths) = (0.0, 0.0, Vec::new());
    for (job, predicted) in &schedule.predictions {
        let (range, started) =
            (predicted.as_ref().map(|it| &it.range), schedule.jobs[*job].first().map(|run| run.start));
        let may_yet_be_inside = started.is_none() && range.is_some_and(|range| *range.end() >= workload.end);
        if started.unwrap_or(workload.end).since(workload.jobs[*job].submit) > LONG_WAIT && !may_yet_be_inside {
            judged += 1.0;
            inside += f64::from(range.zip(started).is_some_and(|(range, started)| range.contains(&started)));
            widths.extend(range.map(|range| range.end().since(*range.start())));
        }
    }
    widths.sort_unstable();
    (ratio(inside, judged), Waits(widths))
}

/// The mean of 1 plus the time that a job spent without progress, over its duration.
fn slowdown(workload: &Workload, schedule: &Schedule, gpus_min: u32) -> Option<f64> {
    let jobs = funded_and_measured(workload).filter(|(_, job)| job.shape.total_gpus() >= gpus_min);
    let each = Vec::from_iter(jobs.map(|(index, job)| {
        let finished = schedule.jobs[index].last().filter(|run| run.ended_by == Ending::Finished);
        let progress: f64 = schedule.work_done(workload, index, usize::MAX).as_secs_f64();
        let lost = finished.map_or(workload.end, |run| run.end).since(job.submit).as_secs_f64() - progress;
        1.0 + lost / job.duration.max(DURATION_FELT_MIN).as_secs_f64()
    }));
    ratio(each.iter().sum(), each.len() as f64)
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| rounded(part / whole))
}

fn rounded(fraction: f64) -> f64 {
    // Adding zero turns the negative zero of an empty sum into the usual one.
    (fraction * 1e4).round_ties_even() / 1e4 + 0.0
}
