//! How much of the present deviation from the profile will last, and how far above that demand may go.
//!
//! For a few lead times, a ridge regression predicts each residual from what was known that long before. The upper
//! quantile of its own errors is the margin. Leads in between are interpolated.

use nalgebra::{Matrix4, Vector4};

use super::profile::smooth;
use crate::statistics::{mean, quantile};

const COVERAGE: f64 = 0.95;
/// Half-lives of the two running means of the residual.
const RECENT_HOURS: f64 = 4.0;
const LEVEL_HOURS: f64 = 24.0;
/// The priors count for as much as this many independent errors.
const PRIOR_STRENGTH: f64 = 30.0;
/// Errors also count on their own over this many last days, so that a margin widens at once and narrows slowly.
const ALERT_DAYS: usize = 2;
/// Neighbouring errors overlap: a day of day-ahead errors holds only about this many independent ones.
const SURPRISES_PER_LEAD: f64 = 5.0;

/// What is known at a step: its residual, the two running means, and the last change.
type Signals = Vector4<f64>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Predictions {
    /// The median deviation from the profile.
    pub shift: f64,
    /// From the median up to the bound.
    pub margin: f64,
}

pub(super) struct Deviation {
    /// By lead in steps, from zero up to a day.
    outlooks: Vec<(usize, Predictions)>,
    /// How rough demand is at each time of day, around 1, counted from the first residual.
    roughness: Vec<f64>,
    last_step: usize,
}

/// `residuals` ends with the latest sample.
pub(super) fn fit(residuals: &[Option<f64>], day: usize) -> Deviation {
    let steps_per_hour = day as f64 / 24.0;
    let signals = signals(residuals, steps_per_hour);
    let unrest = unrest(residuals, steps_per_hour);
    let roughness = roughness(residuals, day);
    let scales: Vec<f64> = roughness.iter().copied().cycle().take(residuals.len()).collect();
    let last_step = residuals.len() - 1;

    let mut outlooks = vec![(0, Predictions { shift: signals[last_step][0], margin: 0.0 })];
    let leads =
        std::iter::successors(Some(1), |&lead| (lead < day).then(|| if 3 * lead > day { day } else { 2 * lead }));
    for lead in leads {
        let cases = || (lead..residuals.len()).filter_map(|step| Some((step, residuals[step]?)));
        let prior = prior(lead as f64 / steps_per_hour);
        let weights = regress(cases().map(|(step, residual)| (signals[step - lead], residual)), prior, lead);
        let mut errors: Vec<f64> = cases()
            .map(|(step, residual)| {
                (residual - weights.dot(&signals[step - lead])) / (unrest[step - lead] * scales[step])
            })
            .collect();
        let margin = upper_error(&mut errors, lead, day) * unrest[last_step];
        outlooks.push((lead, Predictions { shift: weights.dot(&signals[last_step]), margin }));
    }
    Deviation { outlooks, roughness, last_step }
}

impl Deviation {
    /// The deviation expected `lead` steps after the latest sample. Beyond a day it stays as it is.
    pub fn predicted(&self, lead: usize) -> Predictions {
        let next = self.outlooks.partition_point(|&(at, _)| at < lead).clamp(1, self.outlooks.len() - 1);
        let ((from, near), (to, far)) = (self.outlooks[next - 1], self.outlooks[next]);
        let between = |near: f64, far: f64| near + (far - near) * (lead.min(to) - from) as f64 / (to - from) as f64;
        let roughness = self.roughness[(self.last_step + lead) % self.roughness.len()];
        Predictions { shift: between(near.shift, far.shift), margin: between(near.margin, far.margin) * roughness }
    }
}

/// The share of a new value in a running mean.
fn gain(half_life_steps: f64) -> f64 {
    1.0 - 0.5f64.powf(1.0 / half_life_steps)
}

/// Through a gap, what was last known still stands.
fn signals(residuals: &[Option<f64>], steps_per_hour: f64) -> Vec<Signals> {
    let gains = [RECENT_HOURS, LEVEL_HOURS].map(|hours| gain(hours * steps_per_hour));
    let (mut known, mut previous) = (Signals::zeros(), None);
    let advance = |&residual: &Option<f64>| {
        if let Some(now) = residual {
            let [recent, level] = [0, 1].map(|index| known[index + 1] + gains[index] * (now - known[index + 1]));
            known = Signals::new(now, recent, level, now - previous.unwrap_or(now));
        }
        previous = residual;
        known
    };
    residuals.iter().map(advance).collect()
}

/// Before any evidence: the latest residual fades over four hours into half of the running means.
fn prior(lead_hours: f64) -> Signals {
    let (latest, recent) = ((-lead_hours / 4.0).exp(), (-lead_hours / 12.0).exp());
    let rest = (1.0 - latest) / 2.0;
    Signals::new(latest, rest * recent, rest * (1.0 - recent), 0.0)
}

/// Ridge regression towards `prior`. Errors less than `lead` steps apart overlap, so that many count as one.
fn regress(cases: impl Iterator<Item = (Signals, f64)>, prior: Signals, lead: usize) -> Signals {
    let (mut gram, mut moments, mut squares, mut count) = (Matrix4::zeros(), Signals::zeros(), 0.0, 0.0f64);
    for (signals, residual) in cases {
        let error = residual - prior.dot(&signals);
        gram += signals * signals.transpose();
        moments += signals * error;
        squares += error * error;
        count += 1.0;
    }
    let ridge = PRIOR_STRENGTH * lead as f64 * squares / count.max(1.0) + 1e-9;
    (gram + Matrix4::identity() * ridge).cholesky().map_or(prior, |factors| prior + factors.solve(&moments))
}

/// The error that the next one stays under, from `errors` in order of time.
fn upper_error(errors: &mut [f64], lead: usize, day: usize) -> f64 {
    // The quantile of n independent errors covers the next only n / (n + 1) as often, so few errors ask for a higher one.
    let independent = SURPRISES_PER_LEAD * errors.len() as f64 / lead as f64;
    let share = (COVERAGE * (1.0 + 1.0 / independent)).min(0.995);
    let alert_from = errors.len().saturating_sub(ALERT_DAYS * day);
    let lately = quantile(&mut errors[alert_from..], share).unwrap_or_default();
    quantile(errors, share).unwrap_or_default().max(lately).max(0.0)
}

/// Halfway from 1 to `size / usual`: an estimate of scale is itself noisy.
fn tempered(size: f64, usual: f64) -> f64 {
    if usual > 1e-9 { (1.0 + size / usual) / 2.0 } else { 1.0 }
}

/// How large the last day's residuals were at each step, around 1.
fn unrest(residuals: &[Option<f64>], steps_per_hour: f64) -> Vec<f64> {
    let usual = mean(residuals.iter().flatten().map(|residual| residual.abs())).unwrap_or_default();
    let (gain, mut size) = (gain(LEVEL_HOURS * steps_per_hour), usual);
    let advance = |residual: &Option<f64>| {
        size += residual.map_or(0.0, |residual| gain * (residual.abs() - size));
        tempered(size, usual)
    };
    residuals.iter().map(advance).collect()
}

/// How much the residual moves from step to step, within two hours of each time of day.
fn roughness(residuals: &[Option<f64>], day: usize) -> Vec<f64> {
    let movement = |step: usize| Some((residuals[step]? - residuals[step.checked_sub(1)?]?).abs());
    let by_time: Vec<_> =
        (0..day).map(|time| mean((time..residuals.len()).step_by(day).filter_map(movement))).collect();
    let usual = mean(by_time.iter().flatten().copied()).unwrap_or_default();
    // Three days in a row, so that smoothing wraps around midnight.
    smooth(&by_time.repeat(3), day / 12)[day..2 * day]
        .iter()
        .map(|size| tempered(size.unwrap_or(usual), usual))
        .collect()
}
