//! Logging in through an OpenID Connect provider.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_model::{Session, Token};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SignOnOffer {
    /// Unset if there is no single sign-on.
    pub issuer: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignOnRequest {
    /// Where the provider is to send the browser back to. It has to be registered there.
    pub redirect_uri: String,
}

/// The caller sends a browser to `url`, and keeps the rest until that comes back with the same `state`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SignOnChallenge {
    pub url: String,
    pub state: String,
    pub nonce: String,
    pub verifier: Token,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignOnAnswer {
    pub redirect_uri: String,
    /// What the browser came back with.
    pub code: Token,
    pub nonce: String,
    pub verifier: Token,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignOnRenewal {
    pub refresh_token: Token,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SignedOn {
    pub session: Session,
    /// The provider's, if it gave a new one. No replica keeps it.
    pub refresh_token: Option<Token>,
}
