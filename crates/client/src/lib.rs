//! The caller's side of the HTTP API. Internal to Slotwise: no interface here is stable.

mod client;
mod config;
mod error;
mod failover;
mod learnt;
mod submission;
mod tls;

pub use client::{Client, Output, block_on, new_key, with_client};
pub use config::{Config, LOGIN_SOCKET, api_url, host_and_port, write_private};
pub use error::ClientError;
pub use submission::{own_folder, own_job, own_umask, own_variables, variables_for_new_job};
