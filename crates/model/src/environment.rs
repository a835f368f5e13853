//! A job's variables, which may hold secrets.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Digest;

/// No variable can have this name.
const SEALED: &str = "";

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Environment(pub BTreeMap<String, String>);

impl Environment {
    /// Holds the submitter's umask, in octal.
    pub const UMASK: &str = "SLOTWISE_UMASK";
    pub const TRACE_PARENT: &str = "TRACEPARENT";
    pub const RESTART_REASON: &str = "SLOTWISE_RESTART_REASON";
    pub const CANNOT_BE_UNSEALED: &str =
        "it was encrypted under an authority that the leader's file lacks: put the right file back, or submit again";

    /// What the state keeps in the place of this: its ciphertext, and the trace's parent, which is no secret.
    pub fn sealed_as(&self, ciphertext: String) -> Self {
        let parent = self.0.get_key_value(Self::TRACE_PARENT).map(|(name, value)| (name.clone(), value.clone()));
        Self(parent.into_iter().chain([(SEALED.into(), ciphertext)]).collect())
    }

    /// Set if this is sealed.
    pub fn ciphertext(&self) -> Option<&str> {
        self.0.get(SEALED).map(String::as_str)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.0.iter().flat_map(|(name, value)| [name, value]))
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(name, value)| name.len() + value.len() + 2).sum()
    }
}

/// Libraries log whole messages.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Environment({} hidden)", self.0.len())
    }
}
