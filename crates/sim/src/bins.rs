//! GPU time, added up over equal slices of a simulation.

use slotwise_model::{Span, Timestamp};

/// GPU-seconds in each slice from the start.
#[derive(Debug, Clone)]
pub struct Bins {
    width: Span,
    end: Timestamp,
    pub seconds: Vec<f64>,
}

impl Bins {
    pub fn new(width: Span, end: Timestamp) -> Self {
        let count = end.as_millis().unsigned_abs().div_ceil(width.as_millis().unsigned_abs());
        Self { width, end, seconds: vec![0.0; count as usize] }
    }

    pub fn add(&mut self, gpus: f64, mut from: Timestamp, until: Timestamp) {
        let until = until.min(self.end);
        while from < until {
            let bin = from.as_millis() / self.width.as_millis();
            let next = Timestamp::from_millis((bin + 1) * self.width.as_millis()).min(until);
            self.seconds[bin as usize] += gpus * next.since(from).as_secs_f64();
            from = next;
        }
    }

    pub fn total(&self) -> f64 {
        self.seconds.iter().sum()
    }
}
