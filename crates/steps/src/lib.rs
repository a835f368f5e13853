//! Steps: processes that are started inside a running attempt. Internal to Slotwise: no interface here is stable.
//!
//! ```text
//! caller ── Reserve ──► the first node's shim, whose ledger shares out CPUs and GPUs
//!        ── Run ──────► each node's shim ──► runner, as the user ──► tasks
//! ```
//!
//! A caller dials a node's agent, which hands the connection to the attempt's shim and has no more part in it. Both ends
//! prove that they have the attempt's key. No replica takes part, and nothing enters the log.

mod caller;
mod channel;
mod connection;
mod console;
mod ledger;
mod message;
mod requests;
pub mod streams;

pub use caller::{Event, Outcome, Step};
pub use channel::{Receiver, Sender};
pub use connection::{Greeting, Keys};
pub use console::{Console, RawMode, Signals, signal_named, terminal_size};
pub use ledger::{Demand, Ledger, Need, Place, StepGrant};
pub use message::*;
pub use requests::{Allocation, Hold, Reservation};

#[cfg(test)]
#[path = "../../../tests/formats/layout.rs"]
mod layout;

#[test]
fn what_callers_and_shims_say_has_the_recorded_layout() {
    use slotwise_model::Stream;

    layout::assert_recorded(layout::trace!(
        Stream,
        Recipient,
        TaskEnd,
        TaskInput,
        Request,
        ToTasks,
        FromTasks,
        Option<StepGrant>
    ));
}
