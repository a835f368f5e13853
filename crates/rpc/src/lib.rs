//! What replicas and agents share: bytes on the wire and on disk, how they know each other, the services between them,
//! operators' scripts, and the supervision of their actors. Internal to Slotwise: no interface here is stable.

mod authority;
pub mod codec;
mod connection;
mod handshake;
mod link;
pub mod scripts;
mod services;
pub mod supervision;
pub mod tls;
mod token;

pub use authority::{Authority, Certificate, Holder, Identity, NodeKey, PublicKey};
pub use connection::Connection;
pub use handshake::{Gate, Purpose, fetch_authority};
pub use link::Link;
pub use services::*;
pub use tls::{Dialler, Renewing};
pub use token::{JoinToken, Token};
