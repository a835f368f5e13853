//! How replicas and nodes prove who they are. Internal to Slotwise: no interface here is stable.

mod authority;
mod crypto;
mod secret;
mod tokens;

pub use authority::{Authority, Certificate, Holder, Identity, NodeKey, PublicKey, REPLICA_HOST, fingerprint};
pub use crypto::{install_provider, provider};
pub use secret::{Secret, Secrets};
pub use tokens::{JoinToken, new_token};
