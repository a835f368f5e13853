//! One self-contained HTML page about a simulation: its figures, utilization, GPU timeline and waits.

use std::fmt::Write;

use minijinja::{Environment, context};
use serde::Serialize;
use slotwise_model::{Span, Timestamp};

use crate::{Figures, Job, Outcome, Run, Schedule, Workload, bins::Bins, delivery::supply, figures::Waits};

/// The charts' resolution, which bounds the size of the page whatever the size of the workload.
const COLUMNS: i64 = 720;
const ROWS_MAX: usize = 512;
/// The stylesheet has this many colours, and the last one takes whatever is left.
const COLOURS: usize = 13;

/// A set of shapes in one colour.
#[derive(Default, Serialize)]
struct Layer {
    name: String,
    path: String,
}

/// Sets the outcomes' figures side by side, and draws each one's schedule.
pub fn html(title: &str, workload: &Workload, outcomes: &[Outcome]) -> String {
    let figures = Figures::side_by_side(outcomes.iter().map(|outcome| &outcome.figures));
    let sections: Vec<_> = outcomes
        .iter()
        .map(|Outcome { policy, schedule, figures }| {
            let (rows, timeline) = timeline(workload, schedule);
            let (utilization, waits) = (utilization(workload, schedule), waits(workload, schedule));
            context! { policy => policy.to_string(), figures, rows, timeline, utilization, waits }
        })
        .collect();
    let moment = |sixth| Span::from_millis(workload.end.as_millis() * sixth / 6).rough().to_string();
    let page = context! {
        title, figures, sections,
        jobs => workload.jobs.len(),
        nodes => workload.nodes.len(),
        gpus => workload.gpus(),
        width => COLUMNS,
        unmeasured => workload.measure_from.as_millis() * COLUMNS / workload.end.as_millis().max(1),
        ticks => (0..=6).map(moment).collect::<Vec<_>>(),
    };
    // The name's extension is what turns escaping on.
    Environment::new()
        .render_named_str("report.html", include_str!("report.html"), page)
        .expect("the template is sound")
}

fn column_width(workload: &Workload) -> Span {
    Span::from_millis(((workload.end.as_millis() + COLUMNS - 1) / COLUMNS).max(1))
}

/// Stacked areas in percent of all GPUs, the tallest first, so that each is painted over the one before.
fn utilization(workload: &Workload, schedule: &Schedule) -> Vec<Layer> {
    let width = column_width(workload);
    let area = |name: &str, bins: &Bins| {
        let mut path = String::from("M0 100");
        for seconds in &bins.seconds {
            let percent = 100.0 * seconds / width.as_secs_f64() / f64::from(workload.gpus());
            let _ = write!(path, "V{:.1}h1", 100.0 - percent);
        }
        Layer { name: name.into(), path: path + "V100z" }
    };
    let (mut held, mut useful) = (Bins::new(width, workload.end), Bins::new(width, workload.end));
    schedule.runs().for_each(|run| held.add(run.gpus().into(), run.start, run.end));
    for stretch in (0..schedule.services.len()).flat_map(|service| supply(workload, schedule, service)) {
        useful.add(stretch.served, stretch.from, stretch.until);
    }
    let served = (!schedule.services.is_empty()).then(|| area("served demand", &useful));
    for (index, runs) in schedule.jobs.iter().enumerate() {
        schedule
            .progress(workload, index)
            .zip(runs)
            .for_each(|((from, until), run)| useful.add(run.gpus().into(), from, until));
    }
    [area("held, but not working", &held), area("jobs' progress", &useful)].into_iter().chain(served).collect()
}

/// A row for each GPU, or for every few, coloured by who holds it in the middle of each column.
fn timeline(workload: &Workload, schedule: &Schedule) -> (usize, Vec<Layer>) {
    let stride = (workload.gpus() as usize).div_ceil(ROWS_MAX).max(1);
    let first_gpus: Vec<usize> =
        workload.nodes.iter().scan(0, |next, node| Some(std::mem::replace(next, *next + node.gpus as usize))).collect();
    let mut cells = vec![[None; COLUMNS as usize]; (workload.gpus() as usize).div_ceil(stride)];
    let mut layers: Vec<Layer> = Vec::new();
    let width = column_width(workload).as_millis();
    let column = |at: Timestamp| ((at.as_millis() + width / 2) / width).min(COLUMNS) as usize;
    let mut paint = |name: &str, runs: &[Run]| {
        let colour = layers.iter().position(|layer| layer.name == name).unwrap_or(layers.len().min(COLOURS - 1));
        if colour == layers.len() {
            layers.push(Layer { name: if colour < COLOURS - 1 { name } else { "others" }.into(), ..Layer::default() });
        }
        for run in runs {
            let gpus = run.blocks.iter().flat_map(|&(node, gpus)| gpus.iter().map(move |gpu| (node, gpu as usize)));
            for gpu in gpus.map(|(node, gpu)| first_gpus[node] + gpu).filter(|gpu| gpu % stride == 0) {
                cells[gpu / stride][column(run.start)..column(run.end)].fill(Some(colour));
            }
        }
    };
    workload.services().zip(&schedule.services).for_each(|((spec, _), runs)| paint(spec.name.as_str(), runs));
    for (job, runs) in workload.jobs.iter().zip(&schedule.jobs) {
        let name = match &job.budget {
            _ if !workload.funds(job) => "free jobs",
            Some(budget) => budget.as_str(),
            None if job.is_gang() => "multi-node jobs",
            None => "single-node jobs",
        };
        paint(name, runs);
    }
    for (row, cells) in cells.iter().enumerate() {
        let mut from = 0;
        for stretch in cells.chunk_by(|a, b| a == b) {
            if let Some(colour) = stretch[0] {
                let _ = write!(layers[colour].path, "M{from} {row}.5h{}", stretch.len());
            }
            from += stretch.len();
        }
    }
    (cells.len(), layers)
}

/// For each kind of job: its name, how many there are, and their median, p90, p99 and longest wait.
fn waits(workload: &Workload, schedule: &Schedule) -> Vec<(&'static str, usize, [String; 4])> {
    let row = |name, counts: &dyn Fn(&Job) -> bool| {
        let waits = Waits::of(workload, schedule, counts);
        let quantile = |share| waits.quantile(share).unwrap_or_default().rough().to_string();
        (waits.count() > 0).then(|| (name, waits.count(), [0.5, 0.9, 0.99, 1.0].map(quantile)))
    };
    let rows = [
        row("debug", &Job::is_debug),
        row("up to 1 GPU", &|job| job.shape.total_gpus() <= 1),
        row("several GPUs of one node", &|job| job.shape.gpus > 1 && !job.is_gang()),
        row("several nodes", &Job::is_gang),
    ];
    rows.into_iter().flatten().collect()
}
