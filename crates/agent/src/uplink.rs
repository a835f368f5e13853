//! Talking to the replicas.

pub(crate) mod certificate;
pub(crate) mod login;
pub(crate) mod orphans;
pub(crate) mod replicas;
pub(crate) mod session;
