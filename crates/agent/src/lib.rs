//! What runs on each node. Internal to Slotwise: no interface here is stable.
//!
//! The agent's actors share two values: what the control plane has assigned, and what is seen on the node. An uplink
//! to each replica fills in the first and reports the second. A workload actor for each attempt brings the second into
//! line with the first. None of them owns a job: that is the [`shim`], a process of its own that outlives the agent.

mod activity;
mod agent;
mod caretaker;
mod cgroups;
mod container;
mod device_filter;
mod folder;
mod foundlings;
mod gpu;
mod journal;
mod launch;
mod load;
mod login;
mod monitor;
mod node;
mod nvml;
mod output;
mod passport;
mod prober;
mod processes;
pub mod reconcile;
mod repair;
pub mod shim;
mod site;
mod spare;
mod terminal;
mod unix_user;
mod uplink;
mod watchdog;
mod workload;

pub use agent::{AgentError, Settings, run, stop_every_job};
pub use gpu::{Device, GpuSource};
pub use site::{RunAs, Site};
use slotwise_rpc::scripts;
pub use uplink::supersedes;

#[cfg(test)]
#[path = "../../../tests/formats/layout.rs"]
mod layout;

#[test]
fn what_an_agent_stores_and_sends_keeps_its_layout() {
    use slotwise_model::{Exit, Observed, Order, Preset};
    use slotwise_rpc::{ControlRequest, Declined, Load, NodeOutputRequest, Stream};

    use crate::folder::{Ending, Intent};

    let layout = layout::layout!(
        slotwise_model::WarningSignal,
        slotwise_model::Fault,
        slotwise_model::FaultClass,
        slotwise_rpc::Obstacle,
        journal::Entries,
        nvml::Card,
        RunAs,
        cgroups::Controller,
        Exit,
        Observed,
        Preset,
        Order,
        Load,
        Stream,
        Declined,
        passport::Registration,
        slotwise_rpc::EnrolmentRequest,
        slotwise_rpc::RecoveryRequest,
        slotwise_rpc::Session,
        slotwise_rpc::Chunk,
        Intent,
        Ending,
        slotwise_rpc::Word,
        ControlRequest,
        NodeOutputRequest
    );
    expect_test::expect_file!["../../../tests/formats/agent.txt"].assert_eq(&layout);
}
