//! The vocabulary that every other crate shares. Internal to Slotwise: no interface here is stable.
//!
//! Most of these types are stored and sent with bincode, which is not self-describing: a new field or a reordered
//! variant is a new format version. The layouts in `crates/codec` catch any such change.

mod array;
mod assignment;
mod budget;
mod changes;
mod consumption;
mod dependency;
mod destinations;
mod environment;
mod fault_class;
mod gpus;
mod health;
mod ids;
mod job;
mod job_access;
mod lease;
mod manifest;
mod node;
mod node_choice;
pub mod node_list;
mod notify;
mod pattern;
pub mod planted;
mod policy;
mod profile;
mod resources;
mod role;
mod schemas;
mod scrape;
mod service;
mod sign_on;
mod start_time;
mod streams;
mod text;
mod time;
mod token;
mod trace;
mod warning;
pub mod work;

pub use array::{ArraySpec, ArrayTask};
pub use assignment::{Assignment, Assignments, Exit, Launch, Observed, Order, OrphanedAttempt, Report, Serving};
pub use budget::{BudgetKey, BudgetSpec};
pub use changes::Changes;
pub use consumption::Consumption;
pub use dependency::{Dependency, End};
pub use environment::Environment;
pub use fault_class::FaultClass;
pub use gpus::GpuSet;
pub use health::{CheckFailure, Fault, HealthReport, Incident, Repair, RepairOutcome, simulated_uuid};
pub use ids::{
    AgentId, AttemptId, BudgetPath, ClusterName, ControlPlaneId, Digest, Feature, GpuType, JobId, NodeName, Principal,
    ProfileName, RackName, ReplicaName, ServiceName, TokenName, UserName, WindowName,
};
pub use job::NodeRange;
pub use job::{Clusters, Contract, Image, JobSpec, JobState, Priority, Program, Runs, Shape};
pub use job_access::{JOB_DIR, JobAccess, JobNode};
pub use lease::{Lease, Witness};
pub use manifest::Manifest;
pub use node::{NodeSpec, host_and_port};
pub use node_choice::{Features, NodeChoice};
pub use notify::{Notify, Occasion};
pub use pattern::OutputNames;
pub use policy::Policy;
pub use profile::Profile;
pub use resources::{Cpus, Memory, Resources};
pub use role::Role;
pub use scrape::{Preset, Scrape};
pub use service::{ExpectedDemand, ServiceSpec};
pub use sign_on::SignOn;
pub use start_time::StartTime;
pub use streams::{INPUT_BYTES_MAX, Stream};
pub use text::ParseError;
pub use time::{Span, Timestamp};
pub use token::{Session, Token};
pub use trace::TraceId;
pub use warning::{Warning, WarningSignal};
