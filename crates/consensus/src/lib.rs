//! The replicated log and its storage: the only crate that names openraft. Internal to Slotwise: no interface here is
//! stable.
//!
//! A replica's folder holds `log.redb` (its Raft id, its vote and recent entries), `snapshot` (the state up to some
//! entry) and `accounting` (every accounting record). Raft runs on threads of its own, so that nothing the server does can delay a heartbeat.

mod acknowledged;
mod administration;
mod apply;
mod archive;
mod archiver;
pub mod backup;
mod bootstrap;
mod clock;
mod consensus;
mod failure;
mod folder;
mod formats;
mod leader_term;
mod log;
mod machine;
mod member;
mod membership;
mod monitor;
mod network;
mod peer;
mod peer_service;
mod proposer;
mod records;
mod routes;
mod settings;
mod standby;
mod start;

pub use consensus::{Consensus, LeaderTerm, Unavailable};
pub use failure::Failure;
pub use member::{Member, ReplicaStatus, Role};
pub use records::Bootstrap;
pub use settings::Settings;

#[cfg(test)]
#[path = "../../../tests/formats/layout.rs"]
mod layout;
#[cfg(test)]
mod tests;
