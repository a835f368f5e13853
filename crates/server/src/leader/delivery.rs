//! What scaling a service has cost and gained: its time short of demand, and the GPU-hours that it lent.

use slotwise_model::{Span, Timestamp};
use slotwise_state::{Delivery, Service, State};

use crate::leader::demand::serving_gpus;

/// A look adds up the cluster's accounts.
const INTERVAL: Span = Span::from_secs(1);

/// Of the present step, which a failover loses.
#[derive(Default)]
pub(crate) struct DeliveryMeter {
    pub so_far: Delivery,
    looked_at: Option<Timestamp>,
}

impl DeliveryMeter {
    /// Returns a step that has ended, if it has anything to record.
    pub fn look(
        &mut self,
        state: &State,
        service: &Service,
        demand: Option<f64>,
        now: Timestamp,
    ) -> Option<(Timestamp, Delivery)> {
        let before = *self.looked_at.get_or_insert(now);
        let span = Some(now.since(before)).filter(|&span| span >= INTERVAL)?;
        self.looked_at = Some(now);
        let short_for = if is_short(state, service, demand) { span } else { Span::ZERO };
        self.so_far += Delivery { short_for, lent_gpu_hours: lent_gpus(state, service) * span.as_secs_f64() / 3600.0 };
        let step = Some(service.step_of(before)).filter(|&step| step != service.step_of(now))?;
        Some((step, std::mem::take(&mut self.so_far))).filter(|(_, delivery)| *delivery != Delivery::default())
    }
}

pub(crate) fn is_short(state: &State, service: &Service, demand: Option<f64>) -> bool {
    serving_gpus(state, service) < demand.unwrap_or(0.0)
}

/// Idle GPUs are taken to be the services' first, so this counts only work that could not have run beside their peaks.
fn lent_gpus(state: &State, service: &Service) -> f64 {
    let unused = |service: &Service| {
        let replicas = service.spec.max_replicas.saturating_sub(service.replicas.len() as u32);
        f64::from(replicas) * f64::from(service.spec.replica_gpus())
    };
    let ledger = state.ledger();
    let accounts = ledger.accounts().iter().filter(|(account, _)| account.cluster == service.cluster);
    let held = accounts.map(|(_, meter)| meter.level()).sum::<i64>() as f64;
    let available = ledger.capacity().get(&service.cluster).map_or(0, |capacity| capacity.available.level()) as f64;
    let neighbours = || state.services().values().filter(|other| other.cluster == service.cluster);
    let all_unused: f64 = neighbours().map(|other| unused(other)).sum();
    let serving: f64 =
        neighbours().map(|other| other.replicas.len() as f64 * f64::from(other.spec.replica_gpus())).sum();
    let lent = (all_unused - (available - held)).min(held - serving);
    if lent > 0.0 && all_unused > 0.0 { lent.min(all_unused) * unused(service) / all_unused } else { 0.0 }
}
