//! Runs a workload through the real state machine, planner and forecasters on a virtual clock.
//! Internal to Slotwise: no interface here is stable.

mod bins;
mod delivery;
mod engine;
mod estimates;
mod failures;
mod figures;
pub mod report;
mod schedule;
mod signal;
mod workload;
mod workload_file;

pub use delivery::{BudgetDelivery, ServiceDelivery};
pub use engine::{Outcome, Refused, simulate};
pub use estimates::Estimates;
pub use failures::Failures;
pub use figures::Figures;
pub use schedule::{Ending, Run, Schedule};
pub use slotwise_scheduler::Strategy;
pub use workload::{Job, Workload, simulated_node};
