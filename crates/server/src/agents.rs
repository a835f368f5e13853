//! What a replica serves to agents.

pub(crate) mod declined;
pub(crate) mod enrolment;
pub(crate) mod issuer;
mod lease_offer;
pub(crate) mod listener;
pub(crate) mod node_link;
