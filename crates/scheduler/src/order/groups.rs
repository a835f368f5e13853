//! The queue of one cluster, as groups of jobs that differ only in how long they have waited.
//!
//! If the first job of a group cannot start then neither can the rest, so a pass looks only at the first.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use slotwise_model::{JobId, Shape, Timestamp, UserName};
use slotwise_state::Standings;

use crate::{
    inputs::Inputs,
    order::terms::{JobKind, Terms, next_attempt},
};

/// A job in a group. The earliest is first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueEntry {
    pub since: Timestamp,
    pub job: JobId,
}

/// The first job of a group that a pass has not started.
#[derive(Debug, Clone, Copy)]
pub struct GroupHead<'a> {
    pub kind: &'a JobKind,
    pub entry: QueueEntry,
    behind: &'a BTreeSet<QueueEntry>,
}

#[derive(Debug, Default)]
pub struct Groups {
    groups: BTreeMap<JobKind, Group>,
    places: BTreeMap<JobId, (JobKind, QueueEntry)>,
    user_numbers: BTreeMap<UserName, usize>,
    /// By budget, of the jobs that do not scavenge.
    gpus_wanted: BTreeMap<usize, u64>,
    /// Of the groups.
    shapes: BTreeSet<Arc<Shape>>,
}

/// Every pass reads the first job of every group, so that one is kept at hand.
#[derive(Debug)]
struct Group {
    first: QueueEntry,
    behind: BTreeSet<QueueEntry>,
}

impl GroupHead<'_> {
    /// Its own, and those behind it.
    pub fn entries(self) -> impl Iterator<Item = QueueEntry> {
        std::iter::successors(Some(self), |head| head.next()).map(|head| head.entry)
    }

    /// Of the whole group.
    pub fn count(self) -> usize {
        1 + self.behind.len()
    }

    pub fn next(self) -> Option<Self> {
        Some(Self { entry: *self.behind.range((Excluded(self.entry), Unbounded)).next()?, ..self })
    }
}

impl Groups {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn heads(&self) -> impl Iterator<Item = GroupHead<'_>> {
        self.groups.iter().map(|(kind, group)| GroupHead { kind, entry: group.first, behind: &group.behind })
    }

    pub fn gpus_wanted(&self, budget: usize) -> u64 {
        self.gpus_wanted.get(&budget).copied().unwrap_or(0)
    }

    pub fn place(&self, job: JobId) -> Option<(&JobKind, QueueEntry)> {
        self.places.get(&job).map(|(kind, entry)| (kind, *entry))
    }

    /// Puts a job where the state says that it belongs, which may be nowhere.
    pub fn refile(&mut self, id: JobId, inputs: Inputs, standings: &Standings) {
        self.remove(id);
        let Inputs { state, cluster, .. } = inputs;
        if !state.pending().contains(&id) || state.claims().contains_key(&id) || state.pauses().contains_key(cluster) {
            return;
        }
        let job = &state.jobs()[&id];
        if !job.may_run_in(cluster) {
            return;
        }
        let unused = self.user_numbers.len();
        let user_number = *self.user_numbers.entry(job.owner.clone()).or_insert(unused);
        let terms = Terms::of(job, next_attempt(job).number, inputs, standings);
        let kind = JobKind::of(job, self.shared(&state.shape_of(job)), terms, user_number);
        let entry = QueueEntry { since: job.queued_at, job: id };
        *self.gpus_wanted.entry(terms.budget).or_default() += funded_gpus(&kind);
        self.places.insert(id, (kind.clone(), entry));
        let group = self.groups.entry(kind).or_insert(Group { first: entry, behind: BTreeSet::new() });
        if group.first != entry {
            group.behind.insert(group.first.max(entry));
            group.first = group.first.min(entry);
        }
    }

    fn shared(&mut self, shape: &Shape) -> Arc<Shape> {
        self.shapes.get(shape).cloned().unwrap_or_else(|| {
            let new = Arc::new(shape.clone());
            self.shapes.insert(new.clone());
            new
        })
    }

    fn remove(&mut self, job: JobId) {
        let Some((kind, entry)) = self.places.remove(&job) else { return };
        *self.gpus_wanted.entry(kind.terms.budget).or_default() -= funded_gpus(&kind);
        let group = self.groups.get_mut(&kind).expect("every place is in a group");
        if !group.behind.remove(&entry) {
            match group.behind.pop_first() {
                Some(next) => group.first = next,
                None => drop(self.groups.remove(&kind)),
            }
        }
        // The set's own, and this one.
        if Arc::strong_count(&kind.shape) == 2 {
            self.shapes.remove(&kind.shape);
        }
    }
}

fn funded_gpus(kind: &JobKind) -> u64 {
    if kind.terms.scavenges { 0 } else { kind.shape.total_gpus().into() }
}
