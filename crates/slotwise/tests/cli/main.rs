//! The commands that need no cluster, run as a user runs them.

mod doctor;
mod estimate;
mod folder;
mod forecast;
mod import;
mod init;
mod plan;
mod simulate;
