//! Telling a job's owner what has become of it.

use std::{collections::BTreeSet, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notify {
    pub on: BTreeSet<Occasion>,
    /// Mail addresses and webhooks' URLs. A URL may be a secret.
    pub to: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    Start,
    End,
    Failure,
    Preemption,
    Idle,
}

impl fmt::Display for Occasion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl Notify {
    pub const DESTINATIONS_MAX: usize = 4;

    pub fn is_webhook(destination: &str) -> bool {
        destination.contains("://")
    }
}
