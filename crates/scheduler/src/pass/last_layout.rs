//! What one search over the horizon leaves for the next.

use std::collections::BTreeMap;

use slotwise_horizon::Gpus;
use slotwise_model::{JobId, Timestamp};

/// The jobs that the last search put off. The next starts from there.
pub type LastLayout = BTreeMap<JobId, PutOff>;

#[derive(Debug, Clone)]
pub struct PutOff {
    /// The end of the horizon, with no GPUs, for a job that found no place before it.
    pub start: Timestamp,
    pub gpus: Vec<Gpus>,
    /// The latest start that it is held to: a step after the one that it was first given.
    pub due: Timestamp,
}
