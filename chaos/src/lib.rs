//! The faults to break a disposable control plane with, and the checker. Internal to Slotwise: no interface here
//! is stable.
//!
//! A [`run`] starts a sandbox, keeps it busy with stand-in jobs, and deals it the faults of a [`scenario`]. What
//! clients were told and what the jobs noted make up a [`history`], which is all that the [`checker`] reads. The
//! [`drill`] on a live control plane and the simulation in `tests/` hand it histories of their own.

pub mod checker;
pub mod drill;
mod faults;
pub mod history;
mod network;
pub mod preload;
mod replacement;
pub mod report;
pub mod run;
pub mod scenario;
mod traffic;
mod witness;
