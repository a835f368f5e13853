//! The commands that need no cluster, run as a user runs them.

mod estimate;
mod folder;
mod forecast;
mod import;
mod plan;
mod simulate;
