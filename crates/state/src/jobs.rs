//! A job from its admission, through the queue and its start, to its end.

pub(crate) mod admission;
pub(crate) mod array;
mod checkpoints;
mod counting;
pub(crate) mod dependencies;
pub(crate) mod end;
pub(crate) mod failed_launches;
pub(crate) mod fit;
mod flexible;
pub(crate) mod footprint;
mod forgetting;
pub(crate) mod hold;
pub(crate) mod job;
mod limits;
pub(crate) mod notice;
mod notices;
pub(crate) mod past_run;
pub(crate) mod queue;
pub(crate) mod requeue;
mod retry;
pub(crate) mod run_history;
pub(crate) mod shared_specs;
pub(crate) mod start;
pub(crate) mod start_time;
pub(crate) mod suspicion;
pub(crate) mod suspicions;
mod update;
