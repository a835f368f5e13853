//! Decides what starts, stops and is reserved now in one cluster, the same live and simulated. `docs/scheduling.md`
//! states the policy. Internal to Slotwise: no interface here is stable.
//!
//! A [`pass`] works on a draft of the [`cluster`]. It first scales the [`services`], and works out the headroom that
//! their forecasts leave for protected time. Then it starts what a layout over the horizon starts now, and takes the
//! other waiting jobs in their [`order`], asking [`placement`] where each fits. [`explain`] says why the rest wait.

mod cluster;
mod explain;
mod inputs;
mod memory;
mod order;
mod pass;
mod placement;
mod planner;
mod predictions;
pub mod run_times;
mod services;

pub use explain::{
    inquiry::{Change, Inquiry},
    predicted_start::PredictedStart,
    reasons::Reasons,
    sentences::Explanation,
    waiting::{Obstacle, Waiting},
};
pub use inputs::Strategy;
pub use planner::{Plan, Planner};
pub use predictions::{Demand, Predictions};

#[cfg(test)]
mod shortcut_tests;
