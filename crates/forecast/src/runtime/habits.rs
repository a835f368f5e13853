//! How long earlier jobs like this one ran: a Kaplan-Meier curve for each group of alike runs.
//!
//! Run times are lumpy, with quick failures beside day-long successes, so no shape is assumed. A job belongs to ever
//! closer groups, and each outweighs the looser ones as it gathers runs.

use std::collections::BTreeMap;

use slotwise_model::Span;

use crate::runtime::{
    basis::Likeness,
    job::{Job, Run},
};

/// A group keeps its latest runs, as habits change.
const GROUP_RUNS_MAX: usize = 500;

#[derive(Debug, Clone, Default)]
pub(super) struct Habits {
    groups: BTreeMap<Key<String>, Group>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key<Text> {
    likeness: Likeness,
    /// Classes of time limit and of size.
    classes: [Option<i32>; 2],
    texts: [Text; 3],
}

#[derive(Debug, Clone)]
pub(super) struct Group {
    pub likeness: Likeness,
    pub runs: usize,
    /// Each run's seconds in ascending order, and the chance of outlasting them.
    steps: Vec<(f64, f64)>,
}

/// The groups that a job belongs to, from the loosest to the closest.
fn keys<'a>(job: &Job<'a>) -> impl Iterator<Item = Key<&'a str>> {
    let Job { user, name, command, .. } = *job;
    // Limits within a factor of about 1.4 are alike, and sizes within one of 2.
    let limit =
        job.time_limit.filter(|&limit| limit != Span::FOREVER).map(|limit| (2.0 * limit.as_secs_f64().log2()) as i32);
    let size = job.gpus.map(|gpus| gpus.max(1).ilog2() as i32);
    [
        (true, Likeness::Limit, [limit, None], ["", "", ""]),
        (size.is_some(), Likeness::LimitAndGpus, [limit, size], ["", "", ""]),
        (!user.is_empty(), Likeness::User, [limit, None], [user, "", ""]),
        (!name.is_empty(), Likeness::Name, [None, None], [user, name, ""]),
        (!name.is_empty(), Likeness::NameAndLimit, [limit, size], [user, name, ""]),
        (!command.is_empty(), Likeness::Command, [None, size], [user, name, command]),
    ]
    .into_iter()
    .filter_map(|(known, likeness, classes, texts)| known.then_some(Key { likeness, classes, texts }))
}

impl Key<&str> {
    fn owned(&self) -> Key<String> {
        Key { likeness: self.likeness, classes: self.classes, texts: self.texts.map(str::to_owned) }
    }
}

impl Habits {
    pub fn train(runs: &[Run]) -> Self {
        let mut members: BTreeMap<Key<&str>, Vec<(Span, bool)>> = BTreeMap::new();
        for run in runs.iter().rev() {
            for key in keys(&run.job) {
                let group = members.entry(key).or_default();
                if group.len() < GROUP_RUNS_MAX {
                    group.push((run.ran, run.finished));
                }
            }
        }
        Self { groups: members.into_iter().map(|(key, runs)| (key.owned(), Group::of(key.likeness, runs))).collect() }
    }

    /// The job's groups that have runs, from `loosest` to the closest.
    pub fn groups(&self, job: &Job, loosest: Likeness) -> Vec<&Group> {
        keys(job).filter(|key| key.likeness >= loosest).filter_map(|key| self.groups.get(&key.owned())).collect()
    }
}

impl Group {
    fn of(likeness: Likeness, mut runs: Vec<(Span, bool)>) -> Self {
        // A run that was cut at some moment outlasted one that finished then.
        runs.sort_unstable_by_key(|&(ran, finished)| (ran, !finished));
        let mut survival = 1.0;
        let steps = runs.iter().enumerate().map(|(index, &(ran, finished))| {
            if finished {
                survival *= 1.0 - 1.0 / (runs.len() - index) as f64;
            }
            (ran.as_secs_f64(), survival)
        });
        Self { likeness, runs: runs.len(), steps: steps.collect() }
    }

    pub fn longest_secs(&self) -> f64 {
        self.steps.last().map_or(0.0, |&(secs, _)| secs)
    }

    /// Weighed together with what the looser groups say, of `secs` and of this group's longest run.
    fn survival(&self, secs: f64, looser: f64, looser_at_longest: f64) -> f64 {
        let own = match self.steps.partition_point(|&(ran, _)| ran <= secs) {
            0 => 1.0,
            ended if ended < self.steps.len() => self.steps[ended - 1].1,
            // If the longest run was cut, the group cannot say how it would have gone on, and the looser ones do.
            all => self.steps[all - 1].1 * looser / looser_at_longest.max(f64::MIN_POSITIVE),
        };
        self.weight() * own + (1.0 - self.weight()) * looser
    }

    /// One run of the very same command says more than many with only a time limit in common.
    fn weight(&self) -> f64 {
        let runs_for_half = match self.likeness {
            Likeness::Limit | Likeness::LimitAndGpus => 5.0,
            Likeness::User => 3.0,
            Likeness::Name => 2.0,
            Likeness::NameAndLimit => 1.0,
            Likeness::Command => 0.5,
        };
        self.runs as f64 / (self.runs as f64 + runs_for_half)
    }
}

/// The chance of running longer than some seconds, given `groups` from the loosest to the closest and a `prior` under them.
pub(super) fn survival(groups: &[&Group], prior: impl Fn(f64) -> f64) -> impl Fn(f64) -> f64 {
    let mixed = move |known: &[(&Group, f64)], secs| {
        known.iter().fold(prior(secs), |looser, &(group, at_longest)| group.survival(secs, looser, at_longest))
    };
    let mut known = Vec::new();
    for &group in groups {
        known.push((group, mixed(&known, group.longest_secs())));
    }
    move |secs| mixed(&known, secs)
}
