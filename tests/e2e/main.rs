//! The promises, tested on real processes through the command line. What a test believes about a job comes from the
//! job's own notes and from `/proc`, not only from the scheduler.

mod agents;
mod budgets;
mod contracts;
mod dev;
mod estimates;
mod jobs;
mod plane;
mod replicas;
mod services;
mod user;
