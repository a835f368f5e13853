//! What the forecasters tell the planner.

use std::sync::Arc;

use imbl::OrdMap;
use slotwise_forecast::demand::Forecast;
use slotwise_model::{JobId, ServiceName, Span};

#[derive(Debug, Clone, Default)]
pub struct Predictions {
    /// A service that is missing here keeps the replicas that it has, and lends nothing that cannot be taken back.
    pub demand: OrdMap<ServiceName, Demand>,
    /// How long attempts are expected to take from their start. No promise rests on these.
    pub run_times: OrdMap<JobId, Span>,
}

/// In GPUs.
#[derive(Debug, Clone)]
pub struct Demand {
    pub forecast: Arc<Forecast>,
    /// Unset while the signal is missing, which is not the same as zero.
    pub latest: Option<f64>,
}
