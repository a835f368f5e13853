//! Finds the job that goes next without looking at every lane.
//!
//! Within a pass a job's seniority is fixed, and a start only ever moves its lane and its user back. So heaps can hold
//! stale keys, and mend each one when it comes to the top.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    ops::Range,
};

use slotwise_state::Standings;
use smallvec::SmallVec;

use super::{
    Scene, Strategy,
    line::{Ask, Front},
    order::{Seniority, Tier, Turns},
};

pub struct Queue<'a> {
    scene: Scene<'a>,
    /// In the line's order of lanes. A lane keeps its index when others have gone.
    fronts: Vec<Option<Front<'a>>>,
    classes: Vec<ClassQueue<'a>>,
}

/// The lanes of one [`Class`](super::line::Class). Most passes never reach most classes, so the heaps wait until asked.
struct ClassQueue<'a> {
    /// Any one of them.
    ask: &'a Ask,
    lanes: Range<usize>,
    by_seniority: Option<Users<Seniority>>,
    by_turn: Option<Users<(u64, Seniority)>>,
}

/// Each user's range of lanes, under a key that is no later than the true one.
struct Users<K>(BinaryHeap<Reverse<(K, usize, usize)>>);

impl<'a> Queue<'a> {
    /// `fronts` are in the line's order of lanes.
    pub fn new(scene: Scene<'a>, fronts: impl Iterator<Item = Front<'a>>) -> Self {
        let mut queue = Self { scene, fronts: Vec::with_capacity(fronts.size_hint().0), classes: Vec::new() };
        for (index, front @ Front { ask, .. }) in fronts.enumerate() {
            queue.fronts.push(Some(front));
            match queue.classes.last_mut().filter(|class| class.ask.class == ask.class) {
                Some(class) => class.lanes.end += 1,
                None => {
                    queue.classes.push(ClassQueue { ask, lanes: index..index + 1, by_seniority: None, by_turn: None });
                }
            }
        }
        queue
    }

    pub fn fronts(&self) -> impl Iterator<Item = Front<'a>> {
        self.fronts.iter().flatten().copied()
    }

    pub fn get(&self, lane: usize) -> Option<Front<'a>> {
        self.fronts[lane]
    }

    /// Moves a lane on to its next job.
    pub fn advance(&mut self, lane: usize) {
        self.fronts[lane] = self.fronts[lane].and_then(Front::next);
    }

    pub fn remove(&mut self, lane: usize) {
        self.fronts[lane] = None;
    }

    /// The job that goes first, and its lane. `skips` says whether a debug job may skip the line.
    pub fn first(
        &mut self,
        standings: &Standings,
        turns: &Turns,
        skips: impl Fn(&Ask) -> bool,
    ) -> Option<(usize, Front<'a>)> {
        let (scene, fronts) = (self.scene, &self.fronts[..]);
        let senior = |lanes: Range<usize>| {
            lanes.filter_map(|lane| fronts[lane].map(|front| (Seniority::of(&front, scene), lane))).min()
        };
        let by_turn = |lanes| {
            let (seniority, lane) = senior(lanes)?;
            Some(((turns.last(&fronts[lane]?.ask.user), seniority), lane))
        };
        let senior_of = |class: &mut ClassQueue| {
            class.by_seniority.get_or_insert_with(|| Users::new(fronts, class.lanes.clone(), senior)).first(senior)
        };
        if scene.strategy == Strategy::Fifo {
            let (_, lane) = self.classes.iter_mut().filter_map(senior_of).min()?;
            return Some((lane, fronts[lane]?));
        }

        let ranks = standings.ranks();
        let group = |class: &ClassQueue| (Tier::of(class.ask, &skips), ranks[class.ask.class.budget]);
        loop {
            let leading = self.classes.iter().map(group).min()?;
            let leads = |class: &ClassQueue| ranks[class.ask.class.budget] == leading.1 && group(class) == leading;
            let mut rivals: SmallVec<[_; 16]> = self.classes.iter_mut().filter(|class| leads(class)).collect();
            let seniors = rivals.iter_mut().filter_map(|class| Some((senior_of(class)?, class.ask.class.priority)));
            let Some((_, priority)) = seniors.min() else {
                drop(rivals);
                self.classes.retain(|class| !leads(class));
                continue;
            };
            // Waiting has decided which priority is served. Among its jobs, users take turns.
            let peers = rivals.into_iter().filter(|class| class.ask.class.priority == priority).filter_map(|class| {
                class.by_turn.get_or_insert_with(|| Users::new(fronts, class.lanes.clone(), by_turn)).first(by_turn)
            });
            let (_, lane) = peers.min()?;
            return Some((lane, fronts[lane]?));
        }
    }
}

/// `best` gives the key and the lane of the first job in a range of lanes.
impl<K: Ord + Copy> Users<K> {
    fn new(fronts: &[Option<Front>], lanes: Range<usize>, best: impl Fn(Range<usize>) -> Option<(K, usize)>) -> Self {
        let mut owners = lanes.filter_map(|lane| Some((lane, fronts[lane]?.ask.user_number))).peekable();
        let users = std::iter::from_fn(|| {
            let (start, user) = owners.next()?;
            let mut end = start + 1;
            while let Some((lane, _)) = owners.next_if(|&(_, owner)| owner == user) {
                end = lane + 1;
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
                Some((key, lane)) if key == filed => return Some((key, lane)),
                Some((key, _)) => *top = Reverse((key, start, end)),
                None => drop(PeekMut::pop(top)),
            }
        }
    }
}
