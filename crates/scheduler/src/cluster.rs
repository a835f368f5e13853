//! The cluster as the planner sees it, and as its decisions change it.

pub(crate) mod draft;
pub(crate) mod host;
pub(crate) mod hosts;
pub(crate) mod idle_index;
pub(crate) mod reservation;
pub(crate) mod view;
