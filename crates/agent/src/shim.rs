//! The process that owns one attempt and outlives the agent, and the two that it starts as the job's user: the runner of
//! a step, and a container's first process.

pub(crate) mod cgroups;
pub(crate) mod container;
mod container_mounts;
pub(crate) mod descriptors;
pub(crate) mod device_filter;
mod environment;
pub(crate) mod forker;
pub(crate) mod init;
pub(crate) mod job_folder;
pub(crate) mod launch;
pub(crate) mod main;
pub(crate) mod meter;
pub(crate) mod processes;
pub(crate) mod runner;
mod steps;
mod stopping;
mod supervisor;
mod task;
pub(crate) mod terminal;
mod umask;
