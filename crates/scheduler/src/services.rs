//! How many replicas services get, and what they leave for jobs.

pub(crate) mod headroom;
pub(crate) mod need;
pub(crate) mod scaling;
pub(crate) mod target;
