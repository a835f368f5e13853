//! What is usual at each time of day and day of the week.
//!
//! Each step's profile comes only from the days before it. Its residual is then an honest forecast error, and the
//! past and the future are treated alike.

use crate::statistics::{mean, quantile};

/// How far back residuals are taken: two of each weekday.
const DAYS_SCORED: usize = 14;
/// The weight of the weekly pattern before there is evidence, which counts for as much as a day of it.
const WEEKLY_WEIGHT_PRIOR: f64 = 0.25;
/// Neighbours within this part of a day (40 minutes) are averaged.
const SMOOTHING_PER_DAY: usize = 36;
/// Yesterday's difference from the usual counts up to this much, so that a burst is not expected again.
const YESTERDAY_MAX: f64 = 0.3;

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
    let scored = &levels[first..];

    // A median, so that one day's burst does not come back as tomorrow's forecast.
    let mut week = Vec::with_capacity(7);
    let medians = steps().map(|step| {
        week.clear();
        week.extend(earlier(step, day).take(7).flatten());
        quantile(&mut week, 0.5)
    });
    let medians: Vec<_> = medians.collect();
    let weekdays: Vec<_> = steps().map(|step| mean(earlier(step, 7 * day).flatten())).collect();

    let mut usual = smooth(&medians, radius);
    let weekly = smooth(&differences(&weekdays, &usual), radius);
    refine(&mut usual, &weekly, WEEKLY_WEIGHT_PRIOR, scored, day);
    // A client that came yesterday tends to come again at the same hour, days before the median has heard of it.
    let yesterday: Vec<_> = steps().map(|step| earlier(step, day).next().flatten()).collect();
    let mut news = smooth(&differences(&yesterday, &usual), day / 24);
    news.iter_mut().flatten().for_each(|change| *change = change.clamp(-YESTERDAY_MAX, YESTERDAY_MAX));
    refine(&mut usual, &news, 0.0, scored, day);
    // What smoothing took out is noise for most services, but a sharp edge for one that jumps at nine every day.
    for rough in [medians, weekdays] {
        refine(&mut usual, &differences(&rough, &smooth(&rough, radius)), 0.0, scored, day);
    }
    Profile { residuals: differences(scored, &usual), ahead: usual[scored.len() - 1..].to_vec() }
}

/// Adds as much of `pattern` as has foreseen what `usual` missed: a ridge regression towards `prior`. So a service
/// whose weekdays are all alike learns to ignore last week's accidents.
fn refine(usual: &mut [Option<f64>], pattern: &[Option<f64>], prior: f64, levels: &[Option<f64>], day: usize) {
    let missed = differences(levels, usual);
    let pairs = || missed.iter().zip(pattern).filter_map(|(&missed, &pattern)| missed.zip(pattern));
    let ridge = mean(pairs().map(|(missed, _)| missed * missed)).unwrap_or_default() * day as f64 + f64::EPSILON;
    let foreseen: f64 = pairs().map(|(missed, pattern)| missed * pattern).sum();
    let claimed: f64 = pairs().map(|(_, pattern)| pattern * pattern).sum();
    let weight = ((foreseen + ridge * prior) / (claimed + ridge)).clamp(0.0, 1.0);
    for (usual, pattern) in usual.iter_mut().zip(pattern) {
        *usual = usual.map(|usual| usual + weight * pattern.unwrap_or_default());
    }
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
