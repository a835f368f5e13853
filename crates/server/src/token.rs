//! Bearer tokens. The control plane stores only their hashes.

use serde::{Deserialize, Serialize};
use slotwise_model::Digest;

/// It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Token(pub String);

impl Token {
    pub fn generate() -> std::io::Result<Self> {
        let mut secret = [0; 24];
        getrandom::fill(&mut secret)?;
        Ok(Self(format!("sw1_{}", hex::encode(secret))))
    }

    pub fn digest(&self) -> Digest {
        Digest::of([&self.0])
    }
}
