//! Commands for whoever runs jobs.

pub mod array_logs;
pub mod attach;
pub mod change;
pub mod checkpoint;
pub mod events;
pub mod exec;
pub mod explain;
pub mod job_file;
pub mod list;
pub mod logs;
pub mod run;
pub mod show;
pub mod slurm;
pub mod submit;
pub mod tunnels;
pub mod wait;
