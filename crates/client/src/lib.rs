//! The caller's side of the HTTP API. Internal to Slotwise: no interface here is stable.

pub mod client;
pub mod config;
