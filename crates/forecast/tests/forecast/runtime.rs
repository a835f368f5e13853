use proptest::prelude::*;
use slotwise_forecast::runtime::{Checked, Estimate, Estimator, Folds, Job, Likeness, Run, backtest, memory_shortfall};
use slotwise_model::{
    Span,
    work::{Count, Work, WorkForm},
};

use crate::noise;

const HOUR: Span = Span::from_hours(1);

fn word(word: &str) -> Option<String> {
    Some(word.into())
}

fn training(method: &str) -> WorkForm {
    WorkForm {
        method: word(method),
        adapter: word("full"),
        params_b: Some(8.0),
        precision: word("bf16"),
        tokens: Some(Count(1e8)),
        seq_len: Some(Count(2048.0)),
        batch_size: Some(Count(512.0)),
        ..WorkForm::default()
    }
}

fn work(form: WorkForm) -> Work {
    form.check().unwrap().unwrap()
}

fn job(work: &Work) -> Job<'_> {
    Job { gpus: Some(8), gpu_type: "A100-80GB", work: Some(work), ..Job::default() }
}

fn prior(form: WorkForm) -> Estimate {
    Estimator::default().estimate(&job(&work(form)))
}

fn secs(form: WorkForm) -> f64 {
    prior(form).p50.as_secs_f64()
}

fn run(job: Job<'_>, secs: f64, finished: bool) -> Run<'_> {
    Run { job, ran: Span::from_secs_f64(secs), finished }
}

#[track_caller]
fn assert_near(actual: Span, secs: f64, share: f64) {
    assert!((actual.as_secs_f64() / secs - 1.0).abs() <= share, "{actual} is not near {secs} s");
}

#[test]
fn each_method_pays_for_its_own_models_and_says_whether_that_was_checked() {
    let estimates = ["cpt", "sft", "dpo", "rlvr", "rlhf"].map(|method| prior(training(method)));
    assert!(estimates.is_sorted_by(|cheaper, dearer| cheaper.p50 < dearer.p50), "{estimates:?}");
    assert_eq!(estimates.map(|estimate| estimate.basis.checked == Checked::Never), [false, false, true, true, true]);
    let answering = |method, tokens| secs(WorkForm { tokens_out: Some(Count(tokens)), ..training(method) });
    assert_eq!(answering("dpo", 100.0), answering("dpo", 1900.0), "DPO samples nothing");
    assert!(answering("rlvr", 1900.0) > 1.2 * answering("rlvr", 100.0));
}

#[test]
fn epochs_evaluation_and_checkpoints_all_take_time() {
    let plain = secs(training("sft"));
    assert_near(prior(WorkForm { epochs: Some(3.0), ..training("sft") }).p50, 3.0 * plain, 0.001);
    assert_near(prior(WorkForm { eval_tokens: Some(Count(3e8)), ..training("sft") }).p50, 2.0 * plain, 0.001);
    assert_near(prior(WorkForm { checkpoints: Some(Count(10.0)), ..training("sft") }).p50, plain + 960.0, 0.001);
}

#[test]
fn a_token_out_costs_more_than_a_token_in() {
    let serving = |tokens_in, tokens_out| {
        let [requests, tokens_in, tokens_out] = [1e6, tokens_in, tokens_out].map(|count| Some(Count(count)));
        secs(WorkForm { requests, tokens_in, tokens_out, params_b: Some(8.0), ..WorkForm::default() })
    };
    assert!(serving(100.0, 2000.0) > 1.5 * serving(2000.0, 100.0));
}

/// The times that llm-compressor and Hugging Face publish for Llama 3 8B.
#[test]
fn quantization_priors_land_within_the_published_times() {
    for (method, minutes) in [("awq", 10.0..=30.0), ("gptq", 23.0..=30.0), ("bitsandbytes", 0.33..=1.0)] {
        let secs = secs(WorkForm { method: word(method), model: word("Llama-3-8B"), ..WorkForm::default() });
        assert!(minutes.contains(&(secs / 60.0)), "{method}: {secs}");
    }
}

#[test]
fn each_missing_feature_widens_the_estimate_and_is_named() {
    let width = |estimate: &Estimate| estimate.p90.as_secs_f64() / estimate.p50.as_secs_f64();
    let full = work(training("sft"));
    let runs: Vec<_> = (0..30).map(|index| run(job(&full), 5000.0 * (1.0 + noise(index) / 10.0), true)).collect();
    for estimator in [Estimator::default(), Estimator::train(&runs)] {
        for (field, form) in [
            ("tokens", WorkForm { tokens: None, ..training("sft") }),
            ("params_b", WorkForm { params_b: None, ..training("sft") }),
            ("seq_len", WorkForm { seq_len: None, ..training("sft") }),
            ("batch_size", WorkForm { batch_size: None, ..training("sft") }),
            ("adapter", WorkForm { adapter: None, ..training("sft") }),
        ] {
            let estimate = estimator.estimate(&job(&work(form)));
            assert_eq!(estimate.basis.assumed, [field]);
            assert!(width(&estimate) > width(&estimator.estimate(&job(&full))), "{field}");
        }
    }
}

#[test]
fn a_slow_stack_is_learned_with_a_calibrated_p90_despite_dry_runs() {
    let forms = (0..150).map(|index| WorkForm {
        params_b: Some([1.0, 8.0, 30.0][index % 3]),
        tokens: Some(Count(1e7 * (1 + index) as f64)),
        stack: word(["quick", "slow"][index % 2]),
        ..training("sft")
    });
    let cases: Vec<_> = forms.map(|form| (secs(form.clone()), work(form))).collect();
    let actual = |index: usize| match index {
        7 | 90 => 3.0,
        _ => cases[index].0 * [1.2, 2.5][index % 2] * (0.15 * noise(index as i64)).exp(),
    };
    let runs: Vec<_> = (0..cases.len()).map(|index| run(job(&cases[index].1), actual(index), true)).collect();
    let score = backtest(&runs, Folds::ByRun).unwrap();
    assert!(score.median_error < 0.05 && (0.85..=0.96).contains(&score.p90_coverage), "{score:?}");
    assert!(backtest(&runs, Folds::NoHistory).unwrap().median_error > 0.2);
}

#[test]
fn a_cut_run_is_a_lower_bound() {
    let (work, expected) = (work(training("sft")), secs(training("sft")));
    let after = |secs| Estimator::train(&[run(job(&work), secs, false); 5]).estimate(&job(&work)).p50;
    assert_near(after(expected / 10.0), expected, 0.001);
    assert_near(after(expected / 2.0), expected, 0.1);
    assert!(after(expected * 2.0).as_secs_f64() > expected * 2.0);

    let plain = Job { user: "ana", name: "sweep", ..Job::default() };
    let mut runs = vec![run(plain, 600.0, false); 20];
    runs.extend([run(plain, 7200.0, true); 5]);
    assert_near(Estimator::train(&runs).estimate(&plain).p50, 7200.0, 0.001);
    assert!(Estimator::train(&[run(plain, 86_400.0, false); 5]).estimate(&plain).p50 > Span::from_days(1));
}

#[test]
fn the_closest_history_decides() {
    let job = |user, name, command| Job { user, name, command, gpus: Some(1), ..Job::default() };
    let mut runs = vec![run(job("ben", "train", "a.py"), 30_000.0, true); 100];
    runs.extend([run(job("ana", "eval", "b.py"), 60.0, true); 20]);
    runs.extend([run(job("ana", "eval", "c.py"), 900.0, true); 2]);
    let estimator = Estimator::train(&runs);
    for (job, secs, likeness) in [
        (job("ana", "eval", "c.py"), 900.0, Likeness::Command),
        (job("ana", "eval", "new.py"), 60.0, Likeness::NameAndLimit),
        (Job { time_limit: Some(HOUR), ..job("ana", "eval", "") }, 60.0, Likeness::Name),
        (job("ana", "new", "new.py"), 60.0, Likeness::User),
        (job("new", "eval", "c.py"), 30_000.0, Likeness::LimitAndGpus),
    ] {
        let estimate = estimator.estimate(&job);
        assert_near(estimate.p50, secs, 0.001);
        assert_eq!(estimate.basis.alike_in, Some(likeness));
    }
}

#[test]
fn a_job_that_outlives_the_quick_failures_is_expected_to_run_like_the_successes() {
    let job = Job { name: "train", ..Job::default() };
    let runs: Vec<_> = (0..30).map(|index| run(job, if index % 3 == 0 { 36_000.0 } else { 40.0 }, true)).collect();
    let estimator = Estimator::train(&runs);
    assert_near(estimator.estimate(&job).p50, 40.0, 0.001);
    assert_near(estimator.estimate_after(&job, HOUR).p50, 36_000.0, 0.001);
    assert!(estimator.estimate_after(&job, Span::from_hours(11)).p50 > Span::from_hours(13));
}

#[test]
fn a_model_that_cannot_fit_is_noticed() {
    let needed = |adapter| {
        let work = work(WorkForm { params_b: Some(70.0), adapter: word(adapter), ..training("sft") });
        memory_shortfall(&Job { gpus: Some(1), ..job(&work) }).map(|shortfall| shortfall.needed_gb)
    };
    assert_eq!(["full", "lora", "qlora"].map(needed), [Some(560.0), Some(140.0), None]);
}

proptest! {
    #[test]
    fn any_estimate_lies_between_the_time_run_and_the_limit(
        method in prop::sample::select(&["", "sft", "dpo", "rlhf", "rlvr"][..]),
        sizes in [prop::option::of(0.0..8.0), prop::option::of(0.0..8.0), prop::option::of(0.0..8.0)],
        history in prop::collection::vec((0.0..1e7, any::<bool>()), 0..8),
        (elapsed, spare) in (0..10_000_000i64, 1..10_000_000i64),
    ) {
        let [tokens, seq_len, tokens_out] = sizes.map(|digits| digits.map(|digits| Count(10f64.powf(digits))));
        let work = (!method.is_empty()).then(|| work(WorkForm { tokens, seq_len, tokens_out, ..training(method) }));
        let (elapsed, limit) = (Span::from_secs(elapsed), Span::from_secs(elapsed + spare));
        let job = Job { name: "a", time_limit: Some(limit), work: work.as_ref(), ..Job::default() };
        let runs: Vec<_> = history.iter().map(|&(secs, finished)| run(job, secs, finished)).collect();
        let Estimate { p50, p90, .. } = Estimator::train(&runs).estimate_after(&job, elapsed);
        prop_assert!(elapsed < p50 && p50 <= p90 && p90 <= limit, "{p50} {p90}");
    }
}

#[test]
fn an_estimate_does_not_claim_to_rest_on_runs_that_were_all_cut_far_sooner() {
    use slotwise_forecast::runtime::{Estimator, Job, Run};
    let job =
        || Job { user: "ann", name: "try", command: "", gpus: Some(1), gpu_type: "", time_limit: None, work: None };
    let after = |finished| {
        let runs = Vec::from_iter((5..14).map(|secs| Run {
            job: job(),
            ran: slotwise_model::Span::from_secs(secs),
            finished,
        }));
        Estimator::train(&runs).estimate(&job())
    };
    assert_eq!(after(false).basis.to_string(), "a guess, since 9 runs like it stopped far sooner");
    assert!(after(true).p50.as_secs_f64() < 14.0 && after(true).basis.alike_runs == 9);
}
