//! The id that ties together what every process logs about one job.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ControlPlaneId, Digest, Environment, JobId};

/// As in W3C Trace Context.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceId(u128);

impl TraceId {
    /// That of the `TRACEPARENT` which the job was submitted with, or else one of its own.
    pub fn of(control_plane: ControlPlaneId, job: JobId, environment: &Environment) -> Self {
        let inherited = environment.0.get(Environment::TRACE_PARENT).and_then(|parent| {
            let id = parent.split('-').nth(1).filter(|id| id.len() == 32)?;
            u128::from_str_radix(id, 16).ok().filter(|&id| id != 0)
        });
        Self(inherited.unwrap_or_else(|| Digest::of([control_plane.0, job.0].map(u64::to_le_bytes)).half()))
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
