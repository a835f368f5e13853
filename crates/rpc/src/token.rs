//! Secrets that people carry. The control plane stores only their hashes, and `Debug` shows none of them.

use std::{fmt, io, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_model::Digest;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Token(pub String);

impl Token {
    pub fn generate() -> io::Result<Self> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)?;
        Ok(Self(format!("sw1_{:032x}", u128::from_le_bytes(secret))))
    }

    pub fn digest(&self) -> Digest {
        Digest::of([&self.0])
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Token(hidden)")
    }
}

/// Lets an agent join. It pins the authority, so the secret is shown only to the control plane that made it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinToken {
    pub secret: Token,
    pub pin: u128,
}

impl JoinToken {
    pub fn reveal(&self) -> Token {
        Token(format!("{}.{:032x}", self.secret.0, self.pin))
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (secret, pin) =
                text.trim().split_once('.').filter(|(secret, pin)| secret.starts_with("sw1_") && pin.len() == 32)?;
            Some(Self { secret: Token(secret.into()), pin: u128::from_str_radix(pin, 16).ok()? })
        };
        read().ok_or("it is not a whole join token: copy all that `slotwise node token` printed")
    }
}
