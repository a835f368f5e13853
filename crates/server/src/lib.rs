//! One replica of the control plane. Internal to Slotwise: no interface here is stable.
//!
//! A follower only replicates and redirects. The working leader also runs the actors in [`leader`], and answers
//! [`agents`] and callers of the [`http`] API.

mod agents;
mod capacity;
mod dashboard;
mod http;
mod leader;
mod links;
mod provider;
mod secrets;
mod start;

pub use http::routes::api_description;
pub use leader::fencer::FenceHook;
pub use start::{Runtimes, ServerError, Settings, run};
