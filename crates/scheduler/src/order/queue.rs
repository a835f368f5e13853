//! Finds the job that goes next without looking at every group.
//!
//! Within a pass a job's seniority is fixed, and a start only ever moves its group and its user back. So heaps can hold
//! stale keys, and mend each one when it comes to the top.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    ops::Range,
};

use slotwise_state::Standings;
use smallvec::SmallVec;

use crate::{
    Strategy,
    inputs::Inputs,
    order::{
        arrears::Arrears,
        groups::GroupHead,
        terms::JobKind,
        turns::{Seniority, Tier, Turns},
    },
};

pub struct Queue<'a> {
    inputs: Inputs<'a>,
    /// In the line's order of groups. A group keeps its index when others have gone.
    heads: Vec<Option<GroupHead<'a>>>,
    classes: Vec<ClassQueue<'a>>,
}

/// The groups of one [`Class`](super::terms::Class). Most passes start nothing of most classes, so the heaps wait until asked.
struct ClassQueue<'a> {
    /// Any one of them.
    kind: &'a JobKind,
    groups: Range<usize>,
    /// Its most senior job and that one's group, until one of its groups moves.
    senior: Option<(Seniority, usize)>,
    by_seniority: Option<Users<Seniority>>,
    by_turn: Option<Users<(u64, Seniority)>>,
}

/// Each user's range of groups, under a key that is no later than the true one.
struct Users<K>(BinaryHeap<Reverse<(K, usize, usize)>>);

impl<'a> Queue<'a> {
    /// `heads` are in the line's order of groups.
    pub fn new(inputs: Inputs<'a>, heads: impl Iterator<Item = GroupHead<'a>>) -> Self {
        let mut queue = Self { inputs, heads: Vec::with_capacity(heads.size_hint().0), classes: Vec::new() };
        for (index, head @ GroupHead { kind, .. }) in heads.enumerate() {
            queue.heads.push(Some(head));
            match queue.classes.last_mut().filter(|class| class.kind.class == kind.class) {
                Some(class) => class.groups.end += 1,
                None => {
                    queue.classes.push(ClassQueue {
                        kind,
                        groups: index..index + 1,
                        senior: None,
                        by_seniority: None,
                        by_turn: None,
                    });
                }
            }
        }
        for class in &mut queue.classes {
            class.senior = senior(&queue.heads, class.groups.clone(), inputs);
        }
        queue
    }

    pub fn heads(&self) -> impl Iterator<Item = GroupHead<'a>> {
        self.heads.iter().flatten().copied()
    }

    pub fn get(&self, group: usize) -> Option<GroupHead<'a>> {
        self.heads[group]
    }

    /// Moves a group on to its next job.
    pub fn advance(&mut self, group: usize) {
        self.set(group, self.heads[group].and_then(GroupHead::next));
    }

    pub fn remove(&mut self, group: usize) {
        self.set(group, None);
    }

    fn set(&mut self, group: usize, head: Option<GroupHead<'a>>) {
        self.heads[group] = head;
        let place = self.classes.partition_point(|class| class.groups.end <= group);
        let Some(class) = self.classes.get_mut(place).filter(|class| class.senior.is_some_and(|(_, of)| of == group))
        else {
            return;
        };
        let senior = |groups| senior(&self.heads, groups, self.inputs);
        class.senior = class
            .by_seniority
            .get_or_insert_with(|| Users::new(&self.heads, class.groups.clone(), senior))
            .first(senior);
    }

    /// The job that goes first, and its group. `skips` says whether a debug job may skip the line.
    pub fn first(
        &mut self,
        standings: &Standings,
        arrears: &Arrears,
        turns: &Turns,
        skips: impl Fn(&JobKind) -> bool,
    ) -> Option<(usize, GroupHead<'a>)> {
        let (inputs, heads) = (self.inputs, &self.heads[..]);
        if inputs.strategy == Strategy::Fifo {
            let (_, group) = self.classes.iter().filter_map(|class| class.senior).min()?;
            return Some((group, heads[group]?));
        }
        // Each budget names its own first job.
        let mut named: SmallVec<[_; 32]> = SmallVec::from_elem(None, standings.rows().len());
        for class in &self.classes {
            let Some((seniority, group)) = class.senior else { continue };
            let (own, next) = (&mut named[class.kind.class.budget], (Tier::of(class.kind, &skips), seniority, group));
            *own = Some(own.map_or(next, |known: (Tier, Seniority, usize)| known.min(next)));
        }
        // From the leaves up, each sends on the best of its own and its children's.
        let bid = |(tier, _, group): (Tier, Seniority, usize), points: f64| {
            let points = points + heads[group].map_or(0.0, |head| head.entry.outward_points(head.kind, inputs));
            (tier, Reverse((points * 1e12) as i64))
        };
        let mut best: SmallVec<[_; 32]> = (named.iter().enumerate())
            .map(|(row, named)| named.map(|named| (bid(named, Arrears::own_points(standings, row)), named)))
            .collect();
        for row in (1..best.len()).rev() {
            let sent = best[row].map(|(_, named)| (bid(named, arrears.points(standings, row)), named));
            let parent = &mut best[standings.rows()[row].parent];
            *parent = sent.into_iter().chain(*parent).min();
        }
        let (_, (tier, _, group)) = best[0]?;

        // Waiting has decided which jobs are served. Among those with the same points, users take turns.
        let served = heads[group]?.kind.class;
        let by_turn = |groups| {
            let (seniority, group) = senior(heads, groups, inputs)?;
            Some(((turns.last(&heads[group]?.kind.user), seniority), group))
        };
        let peers = self.classes.iter_mut().filter(|ClassQueue { kind, .. }| {
            (kind.class.budget, kind.class.points) == (served.budget, served.points) && Tier::of(kind, &skips) == tier
        });
        let firsts = peers.filter_map(|class| {
            class.by_turn.get_or_insert_with(|| Users::new(heads, class.groups.clone(), by_turn)).first(by_turn)
        });
        let (_, group) = firsts.min()?;
        Some((group, heads[group]?))
    }
}

fn senior(heads: &[Option<GroupHead>], groups: Range<usize>, inputs: Inputs) -> Option<(Seniority, usize)> {
    groups.filter_map(|group| heads[group].map(|head| (Seniority::of(&head, inputs), group))).min()
}

/// `best` gives the key and the group of the first job in a range of groups.
impl<K: Ord + Copy> Users<K> {
    fn new(
        heads: &[Option<GroupHead>],
        groups: Range<usize>,
        best: impl Fn(Range<usize>) -> Option<(K, usize)>,
    ) -> Self {
        let mut owners = groups.filter_map(|group| Some((group, heads[group]?.kind.user_number))).peekable();
        let users = std::iter::from_fn(|| {
            let (start, user) = owners.next()?;
            let mut end = start + 1;
            while let Some((group, _)) = owners.next_if(|&(_, owner)| owner == user) {
                end = group + 1;
            }
            Some(Reverse((best(start..end)?.0, start, end)))
        });
        Self(users.collect())
    }

    fn first(&mut self, best: impl Fn(Range<usize>) -> Option<(K, usize)>) -> Option<(K, usize)> {
        loop {
            let mut top = self.0.peek_mut()?;
            let Reverse((filed, start, end)) = *top;
            match best(start..end) {
                Some((key, group)) if key == filed => return Some((key, group)),
                Some((key, _)) => *top = Reverse((key, start, end)),
                None => drop(PeekMut::pop(top)),
            }
        }
    }
}
