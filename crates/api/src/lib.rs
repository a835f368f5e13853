//! The bodies of the HTTP API, which are also what the CLI prints with `--json`. `docs/api.md` describes them.
//!
//! These are public and kept for ever: fields are only ever added. They are apart from the stored types, so that each
//! can change without the other.

mod access;
mod budgets;
mod error;
mod fleet;
mod job_options;
mod jobs;
mod operations;
mod queue;
mod services;
mod shown_options;
mod sign_on;
mod timeline;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    access::*, budgets::*, error::*, fleet::*, job_options::*, jobs::*, operations::*, queue::*, services::*,
    shown_options::*, sign_on::*, timeline::*,
};

/// The body of a success that has nothing to say.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Done {}
