//! What is usual at each time of day and day of the week.
//!
//! Each step's profile comes only from the days before it. Its residual is then an honest forecast error, and the
//! past and the future are treated alike.

use crate::statistics::{mean, quantile};

/// How far back residuals are taken: two of each weekday.
const DAYS_SCORED: usize = 14;
/// The weight of the weekly pattern before there is evidence, which counts for as much as a day of it.
const WEEKLY_WEIGHT_PRIOR: f64 = 0.4;
/// Neighbours within this part of a day (20 minutes) are averaged.
const SMOOTHING_PER_DAY: usize = 72;

pub(super) struct Profile {
    /// Level less profile, for the last steps up to the present.
    pub residuals: Vec<Option<f64>>,
    /// The profile of the present step and of a day after it.
    pub ahead: Vec<Option<f64>>,
}

pub(super) fn fit(levels: &[Option<f64>], day: usize) -> Profile {
    let first = levels.len().saturating_sub(DAYS_SCORED * day);
    let steps = || first..levels.len() + day;
    let earlier = |step: usize, period: usize| {
        (1..=step / period).map(move |periods| levels.get(step - periods * period).copied().flatten())
    };
    let radius = day / SMOOTHING_PER_DAY;

    // A median, so that one day's burst does not come back as tomorrow's forecast.
    let mut week = Vec::with_capacity(7);
    let daily = steps().map(|step| {
        week.clear();
        week.extend(earlier(step, day).take(7).flatten());
        quantile(&mut week, 0.5)
    });
    let daily = smooth(&daily.collect::<Vec<_>>(), radius);

    // How this weekday differs, trusted more with each week that shows it.
    let weekly = steps().zip(&daily).map(|(step, &daily)| {
        let weeks = earlier(step, 7 * day).flatten().count() as f64;
        Some((mean(earlier(step, 7 * day).flatten())? - daily?) * weeks / (weeks + 1.0))
    });
    let weekly: Vec<f64> =
        smooth(&weekly.collect::<Vec<_>>(), radius).into_iter().map(Option::unwrap_or_default).collect();

    let scored = &levels[first..];
    let weight = weekly_weight(&differences(scored, &daily), &weekly, day);
    let usual: Vec<Option<f64>> =
        daily.iter().zip(&weekly).map(|(&daily, weekly)| Some(daily? + weight * weekly)).collect();
    Profile { residuals: differences(scored, &usual), ahead: usual[scored.len() - 1..].to_vec() }
}

/// How much of what the daily profile missed the weekly one foresaw: a ridge regression towards the prior. A service
/// whose weekdays are all alike learns to ignore last week's accidents.
fn weekly_weight(missed: &[Option<f64>], weekly: &[f64], day: usize) -> f64 {
    let pairs = || missed.iter().zip(weekly).filter_map(|(&missed, &weekly)| Some((missed?, weekly)));
    let ridge = mean(pairs().map(|(missed, _)| missed * missed)).unwrap_or_default() * day as f64 + f64::EPSILON;
    let foreseen: f64 = pairs().map(|(missed, weekly)| missed * weekly).sum();
    let claimed: f64 = pairs().map(|(_, weekly)| weekly * weekly).sum();
    ((foreseen + ridge * WEEKLY_WEIGHT_PRIOR) / (claimed + ridge)).clamp(0.0, 1.25)
}

fn differences(levels: &[Option<f64>], usual: &[Option<f64>]) -> Vec<Option<f64>> {
    levels.iter().zip(usual).map(|(&level, &usual)| Some(level? - usual?)).collect()
}

/// The mean of the values within `radius` of each place, which also closes short gaps.
pub(super) fn smooth(values: &[Option<f64>], radius: usize) -> Vec<Option<f64>> {
    let mut totals = vec![(0.0, 0u32); values.len() + 1];
    for (index, value) in values.iter().enumerate() {
        let (sum, count) = totals[index];
        totals[index + 1] = value.map_or((sum, count), |value| (sum + value, count + 1));
    }
    let around = |index: usize| {
        let (from, to) = (totals[index.saturating_sub(radius)], totals[(index + radius + 1).min(values.len())]);
        (to.1 > from.1).then(|| (to.0 - from.0) / f64::from(to.1 - from.1))
    };
    (0..values.len()).map(around).collect()
}
