//! Signing nodes' certificates.

use std::{sync::Arc, time::Duration};

use slotwise_certificates::{Authority, PublicKey};
use slotwise_model::NodeName;
use slotwise_protocol::{Declined, IssuedCertificate};
use slotwise_state::State;

use crate::agents::declined::declined_for;

#[derive(Clone)]
pub(crate) struct Issuer {
    pub authority: Arc<Authority>,
    pub life: Duration,
    /// The fingerprint of the authorities that it trusts.
    pub trust: u128,
}

impl Issuer {
    pub fn issue(&self, state: &State, node: &NodeName, key: &PublicKey) -> Result<IssuedCertificate, Declined> {
        // An agent of the first release has no place for these two.
        let is_told = state.nodes().get(node).is_some_and(|node| node.spec.protocol > 0);
        let previous_authority = self.authority.trusted().into_iter().nth(1).filter(|_| is_told);
        Ok(IssuedCertificate {
            chain: self.authority.chain().iter().filter(|_| previous_authority.is_some()).cloned().collect(),
            previous_authority,
            control_plane: state.id().ok_or(Declined::NotLeader)?,
            authority: self.authority.certificate().clone(),
            certificate: self.authority.certify_node(node, key, self.life).map_err(declined_for)?,
            life: self.life,
        })
    }
}
