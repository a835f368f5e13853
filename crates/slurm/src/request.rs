//! From the options of `sbatch`, `salloc` and `srun` to a job.

pub mod job;
pub mod mail;
pub mod script;
pub mod shape;
mod site;
pub mod table;
pub mod variables;
