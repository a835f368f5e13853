//! The cost of a demand forecast, and of training and asking the run-time estimator.

use divan::Bencher;
use slotwise_forecast::{
    demand::History,
    runtime::{Estimator, Job, Run},
};
use slotwise_model::{
    Span, Timestamp,
    work::{Count, Work, WorkForm},
};

fn main() {
    divan::main();
}

/// From 0 to 1, with no pattern that matters here.
fn scatter(index: usize) -> f64 {
    (index as f64 * index as f64 * 0.618_033_988_75).fract()
}

/// Five weeks of history.
#[divan::bench(args = [10, 1])]
fn demand_at_minutes_a_step(bencher: Bencher, minutes: i64) {
    let (mut history, mut now) = (History::new(Span::from_mins(minutes), Span::from_days(1)), Timestamp::EPOCH);
    for step in 0..35 * history.steps_per_day() {
        now = now + history.step();
        history.record(now, 100.0 + 60.0 * (now.as_secs_f64() / 13_751.0).sin() + 30.0 * scatter(step));
    }
    bencher.bench(|| history.forecast(now));
}

fn works() -> Vec<Work> {
    let form = |index| WorkForm {
        method: Some("sft".into()),
        params_b: Some(1.0 + 69.0 * scatter(index)),
        tokens: Some(Count(1e8)),
        ..WorkForm::default()
    };
    (0..500).filter_map(|index| form(index).check().ok()?).collect()
}

/// 35,000 runs of 300 names, the last of them described by `works`.
fn runs<'a>(names: &'a [String], works: &'a [Work]) -> Vec<Run<'a>> {
    let run = |index: usize| {
        let (name, work) = (names[index % names.len()].as_str(), works.get(34_999 - index));
        let job =
            Job { user: &name[..2], name, gpus: Some(1 << (index % 4)), gpu_type: "H100", work, ..Job::default() };
        Run { job, ran: Span::from_secs_f64(3e4 * (0.5 + scatter(index))), finished: !index.is_multiple_of(10) }
    };
    (0..35_000).map(run).collect()
}

fn names() -> Vec<String> {
    (100..400).map(|number| number.to_string()).collect()
}

#[divan::bench(args = [0, 500], sample_count = 5)]
fn train_with_described_runs(bencher: Bencher, described: usize) {
    let (names, works) = (names(), works());
    let runs = runs(&names, &works[..described]);
    bencher.bench(|| Estimator::train(&runs));
}

#[divan::bench(args = [false, true])]
fn estimate_when_described(bencher: Bencher, described: bool) {
    let (names, works) = (names(), works());
    let runs = runs(&names, &works);
    let (estimator, job) = (Estimator::train(&runs), runs[if described { runs.len() - 1 } else { 0 }].job);
    bencher.bench(|| estimator.estimate(&job));
}
