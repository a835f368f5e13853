//! What a caller, a shim and a runner say to each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use slotwise_model::Stream;

use crate::Demand;

pub const TASKS_PER_NODE_MAX: u32 = 1024;
/// These describe the caller's machine, and would hide an image's own.
pub const HOST_VARIABLES: [&str; 9] =
    ["PATH", "HOME", "PWD", "HOSTNAME", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV"];

/// The first message of a connection, which says what the rest are.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// To the first node. It answers `None` if the step must wait, and then a `StepGrant`, which lasts as the connection does.
    Reserve(Demand),
    /// [`ToTasks`] and [`FromTasks`] follow.
    Run { step: Option<u32>, container: Option<Container> },
    /// The answer is whether there was anything to signal.
    Signal { signal: i32, to: Recipient },
    /// To the first node of a job whose submitter runs its command. It answers `true`, and `false` when the job is being
    /// stopped. The submitter ends the job by sending an exit code, or by going away.
    Hold,
    /// To the first node. Chunks of the command's standard input follow, until the caller closes.
    Input,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recipient {
    /// The command's own process.
    Command,
    Steps,
    Step(u32),
    /// The steps, and the command with all that it has started.
    All,
}

/// One of a step's own, on each of its nodes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Container {
    pub image: String,
    pub mounts: Vec<Mount>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: String,
    pub target: String,
    pub read_only: bool,
}

/// One node's part of a step.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tasks {
    pub command: Vec<String>,
    /// Unset, the job's or the image's.
    pub folder: Option<String>,
    /// Whether `variables` are added to the job's or the image's. What describes the node is set either way.
    pub inherit: bool,
    pub variables: BTreeMap<String, String>,
    pub tasks: Vec<TaskSpec>,
    /// Task 0 gets a terminal of these rows and columns.
    pub terminal: Option<(u16, u16)>,
    /// Whether the tasks' files are emptied first.
    pub overwrite: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TaskSpec {
    /// Across the step.
    pub id: u32,
    pub variables: Vec<(String, String)>,
    /// Places in the list of the job's GPUs on this node. Unset, all of them.
    pub gpus: Option<Vec<u32>>,
    pub input: TaskInput,
    /// Files on its node. Unset, they go to the caller.
    pub output: Option<String>,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskInput {
    #[default]
    Nothing,
    Caller,
    File(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ToTasks {
    Start(Tasks),
    /// No more follows until [`FromTasks::InputTaken`], so a signal never waits behind input.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    InputEnd,
    Resize(u16, u16),
    /// SIGTERM stops the step as a job is stopped, with the job's grace.
    Signal(i32),
    /// From the shim: the whole attempt is being stopped.
    JobStops,
    /// In place of `Start`: the one task is a connection to this port, as the job sees its own machine.
    Connect(u16),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromTasks {
    Output {
        task: u32,
        stream: Stream,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    InputTaken,
    Ended {
        task: u32,
        end: TaskEnd,
    },
    JobStops,
    /// No task was started, for this reason.
    Refused(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskEnd {
    Exited(i32),
    Killed(i32),
    NotStarted { errno: i32, reason: String },
}

impl TaskEnd {
    /// As a shell would give it.
    pub fn code(&self) -> i32 {
        match *self {
            Self::Exited(code) => code,
            Self::Killed(signal) => 128 + signal,
            Self::NotStarted { .. } => 127,
        }
    }
}
