//! What will happen: a service's demand and a job's run time. Internal to Slotwise: no interface here is stable.
//!
//! Values in, values out: nothing here reads a clock or a file.

pub mod demand;
pub mod runtime;
mod statistics;
