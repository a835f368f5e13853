//! Commands that set up a control plane, run its processes and let people in.

pub mod accounting;
pub mod agent;
pub mod audit;
pub mod authority;
pub mod backup;
pub mod init;
pub mod join;
pub mod login;
pub mod replica;
pub mod server;
pub mod token;
pub mod user;
