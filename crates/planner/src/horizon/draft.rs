//! A plan in the making: which tasks are seated, and what that leaves for the rest.

use std::{ops::Range, rc::Rc};

use super::{
    fit::{Bias, fit},
    grid::{Grid, Pieces},
    instance::{Instance, Seat, Task},
    services::Holdings,
};

/// How closely a draft looks at the cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// A task fits wherever enough GPUs are spare. This relaxation settles when things run, at a fraction of the cost.
    Counts,
    /// A task needs particular GPUs, of its shape.
    Gpus,
}

/// What a task may take from the services.
#[derive(Clone, Copy)]
pub enum Claim {
    Nothing,
    /// GPUs that they hold, if enough are left for them to move to, or at most `overdraft` too few.
    Displace {
        overdraft: usize,
    },
}

#[derive(Clone)]
pub struct Draft<'a> {
    pub instance: &'a Instance<'a>,
    pub detail: Detail,
    pub seats: Vec<Option<Seat>>,
    /// What the seated tasks earn.
    pub value: f64,
    /// The GPUs at each step that neither a job nor the services need. Negative where jobs cut into demand.
    pub spare: Vec<i32>,
    /// The GPUs that jobs have, or that are unavailable.
    pub busy: Grid,
    pub services: Rc<Holdings>,
    /// Work done so far, in the units of [`Effort`](super::Effort).
    pub work: u64,
}

impl<'a> Draft<'a> {
    pub fn new(instance: &'a Instance<'a>, detail: Detail, services: Rc<Holdings>) -> Self {
        let spare = |step| (instance.capacity[step] - services.all.count_at(step)) as i32;
        let (seats, spare) = (vec![None; instance.tasks.len()], (0..instance.steps).map(spare).collect());
        Self { instance, detail, seats, value: 0.0, spare, busy: instance.fixed.clone(), services, work: 0 }
    }

    pub fn objective(&self) -> f64 {
        self.value - self.services.cost
    }

    pub fn seat(&mut self, index: usize, seat: Seat) {
        let task = &self.instance.tasks[index];
        let stay = self.instance.stay(task, seat.start);
        self.spare[stay.clone()].iter_mut().for_each(|spare| *spare -= task.gpus as i32);
        self.busy.insert(&seat.gpus, stay);
        self.value += self.instance.value(task, seat.start);
        self.seats[index] = Some(seat);
    }

    pub fn unseat(&mut self, index: usize) -> Option<Seat> {
        let (task, seat) = (&self.instance.tasks[index], self.seats[index].take()?);
        let stay = self.instance.stay(task, seat.start);
        self.spare[stay.clone()].iter_mut().for_each(|spare| *spare += task.gpus as i32);
        self.busy.remove(&seat.gpus, stay);
        self.value -= self.instance.value(task, seat.start);
        Some(seat)
    }

    /// Seats each task that still waits, in turn, as early as it fits around the services.
    pub fn fill(&mut self, order: impl IntoIterator<Item = usize>) {
        for index in order {
            if self.seats[index].is_none()
                && let Some(seat) = self.earliest(index, 0, Bias::default(), Claim::Nothing)
            {
                self.seat(index, seat);
            }
        }
    }

    /// The first seat for a task at step `from` or later.
    pub fn earliest(&mut self, index: usize, from: usize, bias: Bias, claim: Claim) -> Option<Seat> {
        let task = &self.instance.tasks[index];
        let needed = match claim {
            Claim::Nothing => task.gpus as i32,
            Claim::Displace { overdraft } => task.gpus as i32 - overdraft as i32,
        };
        self.work += 2;
        let mut start = from.max(task.release);
        while start < self.instance.steps {
            let stay = self.instance.stay(task, start);
            // No start up to the last step that is too full can work, so most are never looked at.
            if let Some(full) = self.spare[stay.clone()].iter().rposition(|&spare| spare < needed) {
                start += full + 1;
            } else if let Some(gpus) = self.gpus_for(task, stay, bias, claim) {
                return Some(Seat { start, gpus });
            } else {
                start += 1;
            }
        }
        None
    }

    fn gpus_for(&mut self, task: &Task, stay: Range<usize>, bias: Bias, claim: Claim) -> Option<Pieces> {
        if self.detail == Detail::Counts {
            return Some(Pieces::new());
        }
        self.work += 1 + self.instance.words() as u64;
        let (layout, pool) = (&self.instance.layout, self.instance.pool(task.pool));
        let open = |word: usize| pool[word] & !self.busy.ever(word, stay.clone());
        let vacant = |word: usize| open(word) & !self.services.all.ever(word, stay.clone());
        fit(layout, task.shape, bias, vacant).or_else(|| match claim {
            Claim::Nothing => None,
            Claim::Displace { .. } => fit(layout, task.shape, bias, open),
        })
    }
}
