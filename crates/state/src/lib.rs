//! The replicated state machine. Internal to Slotwise: no interface here is stable.
//!
//! [`State::apply`] is the only way to change a [`State`]. It is deterministic, and it trusts no proposer: whatever a
//! stale planner or a slow agent sends, a GPU has one owner and a protected job keeps running. A state is made of
//! persistent maps, so a clone costs nothing, and readers work on clones while commands go on being applied.

// What the state holds.
mod audit;
mod budgets;
mod events;
mod job;
mod ledger;
mod node;
mod roster;
mod runs;
mod service;
mod shared_specs;
mod standings;
mod state;
mod tallies;

// What goes in, and what comes out.
mod assignments;
mod command;
mod refusal;

// How each command is applied.
mod access;
mod admission;
mod configuring;
mod deadlines;
mod ending;
mod faults;
mod fencing;
mod fleet;
mod launches;
mod maintenance;
mod queueing;
mod replicas;
mod restoring;
mod starting;
mod trouble;
mod trust;

pub mod testing;

pub use access::{Grant, Login, NewGrant, Power};
pub use audit::Change;
pub use budgets::Budgets;
pub use command::{Author, Block, Command, Credential, Decision, Entry, Outcome, Submission, Target};
pub use configuring::Difference;
pub use events::{Condition, Event, Happening};
pub use job::{Attempt, Claim, Job, Origin, Rank, Reservation, Stop, StopCause};
pub use ledger::{Account, Capacity, Ledger, Meter};
pub use maintenance::{Maintenance, Pause, Window};
pub use node::{Drain, Health, Holding, Node, Presence, Quarantine, Trouble};
pub use queueing::{Array, Hold};
pub use refusal::Refusal;
pub use runs::{PastRun, Traits};
pub use service::Service;
pub use standings::{Standing, Standings};
pub use state::State;
