//! One pass over a cluster, which makes the decisions.

pub(crate) mod backfill;
pub(crate) mod by_plan;
pub(crate) mod flexible;
pub(crate) mod last_layout;
pub(crate) mod layout;
pub(crate) mod reservations;
pub(crate) mod start;
