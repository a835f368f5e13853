//! Services, their replicas and their demand.

pub(crate) mod demand;
pub(crate) mod replicas;
mod rollout;
pub(crate) mod service;
pub(crate) mod settings;
mod team_cap;
