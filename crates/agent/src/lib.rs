//! What runs on each node. Internal to Slotwise: no interface here is stable.
//!
//! The agent's actors share two values: what the control plane has assigned, and what is seen on the node. An uplink
//! to each replica fills in the first and reports the second. A workload actor for each attempt brings the second into
//! line with the first. None of them owns a job: that is the [`shim`], a process of its own that outlives the agent.

mod agent;
mod folder;
mod gpu;
mod load;
mod node;
mod output;
mod prober;
mod processes;
mod reconcile;
pub mod shim;
mod uplink;
mod workload;

pub use agent::{AgentError, Settings, run, stop_every_job};
pub use gpu::{Gpus, Health, SimulatedGpus};
