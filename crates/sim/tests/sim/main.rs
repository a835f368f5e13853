//! Whole simulations of generated workloads.

mod budgets;
mod engine;
mod services;
mod workloads;
