use std::f64::consts::TAU;

use proptest::prelude::*;
use slotwise_forecast::demand::{Band, History, Knowledge, backtest};
use slotwise_model::{Span, Timestamp};

use crate::noise;

const STEP: Span = Span::from_mins(10);
const DAY: i64 = 144;

fn at(step: i64) -> Timestamp {
    Timestamp::from_secs(step * 600)
}

/// Peaks at noon, halves at the weekend, and wanders from hour to hour.
fn office(step: i64) -> f64 {
    let daily = 60.0 - 50.0 * (step as f64 / DAY as f64 * TAU).cos();
    let weekly = if step / DAY % 7 >= 5 { 0.5 } else { 1.0 };
    let wander: f64 = (0..36).map(|back| noise(step + 36 - back)).sum::<f64>() / 6.0;
    daily * weekly * (1.0 + 0.3 * wander)
}

fn history(steps: i64, demand: impl Fn(i64) -> f64) -> History {
    let mut history = History::new(STEP, Span::from_days(1));
    (0..steps).for_each(|step| history.record(at(step), demand(step)));
    history
}

#[test]
fn a_weekly_rhythm_is_forecast_better_than_by_repeating_and_the_bound_is_calibrated() {
    let samples: Vec<_> = (0..70 * DAY).map(|step| (at(step), office(step))).collect();
    let score = backtest(&samples, STEP, Span::from_days(1), 21).unwrap();
    assert!(score.error < 0.9 * score.last_week_error.unwrap().min(score.yesterday_error.unwrap()), "{score:?}");
    assert!((0.92..=0.99).contains(&score.p95_coverage), "{score:?}");
}

#[test]
fn the_bound_is_tighter_minutes_ahead_than_hours_ahead() {
    let now = 23 * DAY + 70;
    let history = history(now + 1, office);
    let margin = |from: i64| {
        let band = history.forecast(at(from)).at(at(now + 1));
        band.p95 / band.p50 - 1.0
    };
    assert!(margin(now) < margin(now - 60) / 2.0, "{} {}", margin(now), margin(now - 60));
}

#[test]
fn an_unforeseen_doubling_is_followed_at_once() {
    let now = 23 * DAY + 70;
    let doubled = |step| office(step) * if step >= now { 2.0 } else { 1.0 };
    let next = history(now + 1, doubled).forecast(at(now)).at(at(now + 1));
    assert!(next.p50 > 0.85 * doubled(now + 1), "{next:?}");
}

#[test]
fn a_jump_at_the_same_minute_every_day_is_foreseen() {
    let shift = |step: i64| if (54..108).contains(&(step % DAY)) { 100.0 } else { 5.0 } * (1.0 + noise(step) / 10.0);
    let nine = 15 * DAY + 54;
    let forecast = history(nine, shift).forecast(at(nine - 1));
    assert!(forecast.at(at(nine)).p50 > 90.0, "{:?}", forecast.at(at(nine)));
}

#[test]
fn nothing_is_lent_until_a_day_has_been_seen_twice() {
    let knowledge = |steps| history(steps, office).forecast(at(steps - 1)).knowledge;
    assert_eq!([0, 1, DAY + 10].map(knowledge), [Knowledge::Cold; 3]);
    assert_eq!([2 * DAY, 7 * DAY].map(knowledge), [Knowledge::Daily, Knowledge::Weekly]);
    let cold = history(5, |_| 8.0).forecast(at(4));
    assert!(!cold.knowledge.may_lend() && cold.at(at(5)).p95 >= 10.0 && cold.at(at(100)).p95 == 16.0);
}

#[test]
fn when_samples_stop_at_the_peak_nothing_more_is_lent() {
    let noon = 21 * DAY + 72;
    let forecast = history(noon + 1, office).forecast(at(noon + 6));
    assert_eq!(forecast.knowledge, Knowledge::Stale);
    assert!(!forecast.knowledge.may_lend() && forecast.bands.iter().all(|band| band.p95 >= office(noon)));
}

#[test]
fn after_a_long_outage_the_old_peak_stands_and_nothing_is_lent() {
    let back = 20 * DAY;
    let forecast = history(back + 3, |step| if (10 * DAY..back).contains(&step) { f64::NAN } else { office(step) });
    let forecast = forecast.forecast(at(back + 2));
    assert!(!forecast.knowledge.may_lend() && forecast.weekly_peak > 110.0, "{forecast:?}");
}

#[test]
fn the_bound_one_step_ahead_is_calibrated_too() {
    let mut history = history(14 * DAY, office);
    let covered = (14 * DAY..18 * DAY).filter(|&step| {
        let bound = history.forecast(at(step - 1)).at(at(step)).p95;
        history.record(at(step), office(step));
        office(step) <= bound
    });
    let share = covered.count() as f64 / (4 * DAY) as f64;
    assert!((0.92..=0.98).contains(&share), "{share}");
}

#[test]
fn gaps_are_not_zeros() {
    let forecast = history(9 * DAY, |step| if noise(step / 9) > 0.1 { f64::NAN } else { 17.0 }).forecast(at(9 * DAY));
    assert_eq!(forecast.bands, [Band { p50: 17.0, p95: 17.0 }; 145]);
}

#[test]
fn no_traffic_forecasts_none() {
    let forecast = history(8 * DAY, |_| 0.0).forecast(at(8 * DAY - 1));
    assert_eq!((forecast.upper_between(at(0), Timestamp::NEVER), forecast.knowledge), (0.0, Knowledge::Weekly));
}

#[test]
fn beyond_the_curve_is_the_weekly_peak() {
    let forecast =
        history(15 * DAY, |step| if step == 10 * DAY { 500.0 } else { office(step) }).forecast(at(15 * DAY - 1));
    assert!(forecast.upper_between(at(15 * DAY), at(16 * DAY - 1)) < 200.0, "one burst is not a habit");
    assert_eq!(forecast.upper_between(at(15 * DAY), at(16 * DAY)), 500.0);
}

#[test]
fn a_day_that_passes_in_seconds_is_forecast_like_any_other() {
    let mut quick = History::new(Span::from_millis(100), Span::from_millis(100 * DAY));
    (0..9 * DAY).for_each(|step| quick.record(Timestamp::from_millis(100 * step), office(step)));
    let bands = quick.forecast(Timestamp::from_millis(100 * (9 * DAY - 1))).bands;
    assert_eq!(bands, history(9 * DAY, office).forecast(at(9 * DAY - 1)).bands);
}

proptest! {
    #[test]
    fn any_history_gives_ordered_finite_bands_whatever_came_later_and_in_whatever_order(
        samples in prop::collection::vec((-40..160i64, prop_oneof![Just(0.0), 0.0..10.0, 0.0..1e12]), 0..300),
        steps_per_day in 6..30i64,
        now in -50..400i64,
    ) {
        let record = |samples: &mut dyn Iterator<Item = &(i64, f64)>| {
            let mut history = History::new(STEP, Span::from_mins(10 * steps_per_day));
            samples.for_each(|&(step, demand)| history.record(at(step), demand));
            history.forecast(at(now))
        };
        let forecast = record(&mut samples.iter());
        prop_assert_eq!(forecast.bands.len() as i64, steps_per_day + 1);
        prop_assert!(forecast.bands.iter().all(|band| 0.0 <= band.p50 && band.p50 <= band.p95 && band.p95.is_finite()));
        prop_assert_eq!(forecast, record(&mut samples.iter().rev().filter(|sample| sample.0 <= now)));
    }
}

#[test]
fn old_samples_are_forgotten_and_a_wild_clock_costs_nothing() {
    let mut history = history(40 * DAY, office);
    let before = history.clone();
    history.record(at(0), 1e6);
    history.record(Timestamp::from_millis(i64::MIN), 1e6);
    assert_eq!(history, before);
    history.record(Timestamp::NEVER, 3.0);
    assert_eq!(history.forecast(Timestamp::NEVER).bands[0].p50, 3.0);
}
