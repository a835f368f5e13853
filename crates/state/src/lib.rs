//! The replicated state machine. Internal to Slotwise: no interface here is stable.
//!
//! [`State::apply`] is the only way to change a [`State`]. It is deterministic, and it trusts no proposer: whatever a
//! stale planner or a slow agent sends, a GPU has one owner and a protected job keeps running. A state is made of
//! persistent maps, so a clone costs nothing, and readers work on clones while commands go on being applied.

mod access;
mod accounting;
mod apply;
mod budgets;
mod command;
mod deadlines;
mod event_log;
mod events;
mod jobs;
mod nodes;
mod refusal;
mod replicas;
mod restore;
mod secrets;
mod services;
mod settings;
mod state;
pub mod testing;
mod upgrade;

pub use access::{
    author::{Author, Credential},
    grant::{Grant, Login, NewGrant, Permission, ProviderLogin},
    trail::{Access, Change, Difference, Subject},
    user::{Disabling, User, Voucher},
};
pub use accounting::backlog::{Backlog, Record};
pub use budgets::{
    ledger::{Account, Capacity, Ledger, Meter},
    standings::{Standing, Standings},
    tree::Budgets,
};
pub use command::{Command, Decision, Entry, Outcome, Submission, Target};
pub use events::{Condition, Event, EventKind};
pub use jobs::{
    admission::check_program,
    array::Array,
    footprint::Footprint,
    hold::{Hold, HoldReason},
    job::{Attempt, Block, Claim, Job, Origin, Rank, Reservation, Stop, StopCause},
    notice::Notice,
    past_run::{JobFeatures, PastRun},
};
pub use nodes::{
    drain_reason::DrainReason,
    index::Totals,
    node::{Drain, Health, HealthProblem, Holding, Maintenance, Node, Presence, Quarantine},
    window::{Pause, Window},
};
pub use refusal::Refusal;
pub use services::service::{Delivery, Service, Trial, TrialState, Version};
pub use state::State;
