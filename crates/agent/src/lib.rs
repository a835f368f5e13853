//! What runs on each node. Internal to Slotwise: no interface here is stable.
//!
//! ```text
//! gpu × 8 ──────── Probed, Xid ──────►┐      ┌─ Wanted ─► attempt × n ──► shim
//! health-checker ─ Checked, Repaired ─► node ◄─ Attempt ──┘
//! uplink × 3 ───── Assigned ─────────►┘      ├─ status ─► uplink × 3
//!      └────────── Answered ─► lease-keeper ◄┘ Followed
//! ```
//!
//! No actor owns a job: that is the [`shim`], a process of its own that outlives the agent.

mod attempts;
mod config;
mod disk;
mod error;
mod gpu;
mod health;
mod lease;
mod node;
mod shim;
mod start;
mod unix_user;
mod uplink;
mod uptime;
mod watchdog;

pub use attempts::{reconcile, shutdown::stop_every_job};
pub use config::{NodeConfig, RunAs};
pub use error::AgentError;
pub use gpu::{device::Device, source::GpuSource};
pub use shim::{init::run as run_init, main::run as run_shim, runner::run as run_runner};
pub use start::{Settings, run};
pub use uplink::certificate::has_joined;

#[cfg(test)]
#[path = "../../../tests/formats/layout.rs"]
mod layout;

#[test]
fn what_an_agent_stores_has_the_recorded_layout_and_a_place_for_all_that_earlier_ones_stored() {
    use attempts::folder::{ENDING, Ending, INTENT, Intent};
    use gpu::inventory::{CARDS, Cards};
    use health::journal::{JOURNAL, Journal};
    use slotwise_model::{Exit, Fault, Preset, Runs, WarningSignal};
    use uplink::certificate::{REGISTRATION, Registration};

    layout::assert_recorded(layout::trace!(
        WarningSignal,
        Runs,
        Fault,
        Exit,
        Preset,
        RunAs,
        shim::cgroups::Controller,
        health::startup::Phase,
        slotwise_model::Lease,
        Journal,
        Cards,
        Registration,
        uplink::replicas::Learnt,
        Intent,
        Ending,
    ));
    let losses = [JOURNAL.losses(), CARDS.losses(), REGISTRATION.losses(), INTENT.losses(), ENDING.losses()];
    assert_eq!(losses.concat(), [""; 0]);
}
