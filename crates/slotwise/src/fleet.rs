//! Commands for whoever looks after nodes, services and budgets.

pub mod actors;
pub mod apply;
pub mod budgets;
pub mod dashboard;
pub mod doctor;
pub mod gateway;
pub mod maintenance;
pub mod nodes;
pub mod rollout;
pub mod selection;
pub mod services;
pub mod status;
pub mod usage;
