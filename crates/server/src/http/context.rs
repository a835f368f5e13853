//! What every handler of the API may use, whether or not this replica leads.

use std::sync::Arc;

use metrics_exporter_prometheus::PrometheusHandle;
use slotwise_actors::Tree;
use slotwise_api as api;
use slotwise_consensus::Consensus;
use slotwise_state::State;

use crate::{
    http::{audit_gate::AuditGate, throttle::Throttle},
    leader::handles::{ApiHandles, WhileLeading},
    links::Links,
    provider::Provider,
    secrets::Secrets,
};

pub(crate) type Context = Arc<Replica>;

pub(crate) struct Replica {
    pub consensus: Consensus,
    pub leader: WhileLeading<ApiHandles>,
    pub throttle: Arc<Throttle>,
    pub metrics: PrometheusHandle,
    pub tree: Tree,
    pub links: Links,
    pub authority: Arc<slotwise_certificates::Authority>,
    /// The fingerprint of the authorities that it trusts.
    pub trust: u128,
    /// Whether the API shows the operator's certificate, and not one of the authority's.
    pub has_own_certificate: bool,
    pub provider: Provider,
    pub audit_gate: AuditGate,
    pub has_fence_hook: bool,
}

impl Replica {
    pub fn secrets<'a>(&'a self, state: &'a State) -> Secrets<'a> {
        Secrets { authority: &self.authority, state }
    }

    pub fn health(&self) -> api::Health {
        let (consensus, settings) = (&self.consensus, self.consensus.settings());
        let standing_by = consensus.is_standing_by();
        api::Health {
            name: settings.member.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            ready: standing_by || (consensus.is_voter() && consensus.current_state().is_some()),
            standing_by,
            leader: consensus.leader().map(|leader| leader.name),
            nodes_linked: self.links.nodes(),
            disk_free_bytes: rustix::fs::statvfs(&settings.folder).ok().map(|disk| disk.f_bavail * disk.f_frsize),
            clock_skew_s: consensus.skew_millis() as f64 / 1000.0,
            heartbeat: settings.heartbeat.into(),
            fence_hook: self.has_fence_hook,
            actor_restarts: self.tree.restarts(),
            authority: format!("{:032x}", self.trust),
        }
    }
}
