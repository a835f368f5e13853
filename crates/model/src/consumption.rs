//! What a job has really used, beside what it held.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::{Memory, Span};

/// Times add up over ranks and attempts. A peak is that of the one that had most, and 0 if it was never sampled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumption {
    pub cpu_time: Span,
    pub peak_memory: Memory,
    /// The time for which its GPUs' utilization is known, and that times the utilization.
    pub gpus_watched: Span,
    pub gpus_busy: Span,
    /// On one GPU.
    pub peak_gpu_memory: Memory,
}

impl Consumption {
    pub fn gpu_utilization_percent(self) -> Option<f64> {
        (self.gpus_watched > Span::ZERO).then(|| 100.0 * self.gpus_busy.as_secs_f64() / self.gpus_watched.as_secs_f64())
    }
}

impl Add for Consumption {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpu_time: self.cpu_time + other.cpu_time,
            peak_memory: self.peak_memory.max(other.peak_memory),
            gpus_watched: self.gpus_watched + other.gpus_watched,
            gpus_busy: self.gpus_busy + other.gpus_busy,
            peak_gpu_memory: self.peak_gpu_memory.max(other.peak_gpu_memory),
        }
    }
}
