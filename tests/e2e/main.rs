//! The promises, tested on real processes through the command line. What a test believes about a job comes from the
//! job's own notes and from `/proc`, not only from the scheduler.

mod access;
mod actors;
mod agents;
mod budgets;
mod changes;
mod chaos;
mod compatibility;
mod containers;
mod contracts;
mod daily;
mod dev;
mod estimates;
mod gpus;
mod inside;
mod isolation;
mod jobs;
mod leases;
mod leavers;
mod limits;
mod lost_answers;
mod moves;
mod operations;
mod plane;
mod replicas;
mod restores;
mod scripts;
mod secrets;
mod services;
mod site;
mod slurm;
mod small_disk;
mod steps;
mod terminals;
mod trust;
mod user;
