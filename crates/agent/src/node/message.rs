//! What the other actors tell the node actor.

use std::{collections::BTreeMap, path::PathBuf};

use slotwise_actors::Message;
use slotwise_model::{Assignments, AttemptId};
use slotwise_protocol::{Activity, Load};

use crate::{
    attempts::folder::Ending,
    gpu::device::{Reading, Unreadable},
};

#[derive(Clone)]
pub(crate) enum ToNode {
    /// From the uplink to the replica at `address`, which may be behind another.
    Assigned {
        address: String,
        assignments: Assignments,
    },
    Xid {
        gpu: u32,
        code: u32,
    },
    /// With what ran on the GPU as the probe began.
    Probed {
        gpu: u32,
        attempt: Option<AttemptId>,
        reading: Result<Reading, Unreadable>,
    },
    Attempt(AttemptId, Seen),
    /// The control plane has its ending, and its folder has gone.
    Forgotten(AttemptId),
    Activity(Vec<(AttemptId, Activity)>),
    /// The state of each InfiniBand port, and how the operator's check failed.
    Checked {
        period: Option<u64>,
        ports: BTreeMap<PathBuf, String>,
        failure: Option<String>,
    },
    Repaired {
        failure: Option<String>,
    },
    BurnedIn {
        failure: Option<String>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Seen {
    Running { ready: bool, load: Option<Load> },
    Ended(Ending, slotwise_model::Consumption),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    Uplink(String),
    Xid(u32, u32),
    Gpu(u32),
    Attempt(AttemptId),
    Activity,
    Check,
    Repair,
    BurnIn,
}

impl Message for ToNode {
    type Topic = Topic;

    fn topic(&self) -> Topic {
        match *self {
            Self::Assigned { ref address, .. } => Topic::Uplink(address.clone()),
            Self::Xid { gpu, code } => Topic::Xid(gpu, code),
            Self::Probed { gpu, .. } => Topic::Gpu(gpu),
            Self::Attempt(id, _) | Self::Forgotten(id) => Topic::Attempt(id),
            Self::Activity(_) => Topic::Activity,
            Self::Checked { .. } => Topic::Check,
            Self::Repaired { .. } => Topic::Repair,
            Self::BurnedIn { .. } => Topic::BurnIn,
        }
    }

    /// The others go into the journal, which outlasts the actor.
    fn is_replayed(&self) -> bool {
        matches!(self, Self::Assigned { .. } | Self::Probed { .. } | Self::Attempt(..) | Self::Activity(_))
    }
}
