//! A service's demand on a regular grid, for as long as it is useful.

use std::collections::VecDeque;

use slotwise_model::{Span, Timestamp};

/// Five of each weekday average out a holiday; older weeks describe another service.
const DAYS_KEPT: usize = 35;

/// The highest sample of each step, with steps counted from the epoch. A step without a sample is a gap.
#[derive(Debug, Clone, PartialEq)]
pub struct History {
    step: Span,
    steps_per_day: usize,
    /// The number of the step in `cells[0]`.
    first: i64,
    cells: VecDeque<Option<f64>>,
}

impl History {
    /// `day` is the length of the service's rhythm and of the forecast, and should be a whole number of steps. Memory
    /// and the time to forecast grow with that number; 144 is typical.
    pub fn new(step: Span, day: Span) -> Self {
        let step = step.max(Span::from_millis(1));
        let steps_per_day = ((day.as_secs_f64() / step.as_secs_f64()).round() as usize).max(1);
        Self { step, steps_per_day, first: 0, cells: VecDeque::new() }
    }

    /// Takes samples in any order. Ignores one that is too old to keep, or is no amount of demand.
    pub fn record(&mut self, time: Timestamp, demand: f64) {
        let (number, kept) = (self.number(time), self.steps_kept());
        if !(0.0..=f64::from(f32::MAX)).contains(&demand) {
            return;
        }
        let expired = number.saturating_sub(self.first).saturating_sub(kept - 1).clamp(0, self.cells.len() as i64);
        self.cells.drain(..expired as usize);
        self.first = if self.cells.is_empty() { number } else { self.first + expired };
        if number < self.first.saturating_add(self.cells.len() as i64 - kept) {
            return;
        }
        while number < self.first {
            self.cells.push_front(None);
            self.first -= 1;
        }
        let index = (number - self.first) as usize;
        self.cells.resize(self.cells.len().max(index + 1), None);
        self.cells[index] = Some(self.cells[index].map_or(demand, |earlier| earlier.max(demand)));
    }

    pub fn step(&self) -> Span {
        self.step
    }

    pub fn steps_per_day(&self) -> usize {
        self.steps_per_day
    }

    /// When the step of `now` began, and the cells that end with it.
    pub(super) fn up_to(&self, now: Timestamp) -> (Timestamp, Vec<Option<f64>>) {
        let last = self.number(now);
        let cell = |number: i64| *self.cells.get(usize::try_from(number.saturating_sub(self.first)).ok()?)?;
        let cells = (last.saturating_sub(self.steps_kept() - 1)..=last).map(cell).skip_while(Option::is_none);
        (Timestamp::from_millis(last.saturating_mul(self.step.as_millis())), cells.collect())
    }

    fn number(&self, time: Timestamp) -> i64 {
        time.as_millis().div_euclid(self.step.as_millis())
    }

    fn steps_kept(&self) -> i64 {
        (DAYS_KEPT * self.steps_per_day) as i64
    }
}
