//! What the node actor gives the uplinks to report.

use std::{collections::BTreeMap, time::SystemTime};

use slotwise_model::{AttemptId, GpuSet, HealthReport, Lease, Observed, Report, Span};
use slotwise_protocol::{Activity, GpuStatus, Heartbeat};

use crate::node::message::Seen;

#[derive(Clone)]
pub(crate) struct NodeStatus {
    pub unusable: GpuSet,
    pub health: HealthReport,
    pub attempts: BTreeMap<AttemptId, Seen>,
    pub gpus: Vec<GpuStatus>,
    pub activity: Vec<(AttemptId, Activity)>,
}

impl NodeStatus {
    /// Whether it should be reported at once. New readings wait for the next heartbeat.
    pub fn is_news_after(&self, before: &Self) -> bool {
        fn readiness((id, seen): (&AttemptId, &Seen)) -> (AttemptId, Option<bool>) {
            (*id, if let Seen::Running { ready, .. } = seen { Some(*ready) } else { None })
        }
        (self.unusable, &self.health) != (before.unusable, &before.health)
            || self.attempts.iter().map(readiness).ne(before.attempts.iter().map(readiness))
    }

    pub fn into_heartbeat(self, leases: Vec<Lease>, actor_restarts: u64) -> Heartbeat {
        let Self { unusable, health, attempts, gpus, activity } = self;
        let (mut loads, mut consumption) = (Vec::new(), Vec::new());
        let observe = |(id, seen)| match seen {
            Seen::Running { ready, load } => {
                loads.extend(load.map(|load| (id, load)));
                (id, Observed::Running { ready })
            }
            Seen::Ended(ending, used) => {
                consumption.push((id, used));
                (id, Observed::Ended { ago: ending.ago(), exit: ending.exit, epilog_failure: ending.epilog_failure })
            }
        };
        let report =
            Report { unusable, health, attempts: attempts.into_iter().map(observe).collect(), leases, consumption }
                .shortened();
        let (version, sent_at) = (env!("CARGO_PKG_VERSION").into(), SystemTime::now().into());
        Heartbeat {
            version,
            report,
            sent_at,
            loads,
            gpus,
            activity,
            actor_restarts,
            in_touch_for: Span::ZERO,
            full_disk: None,
            trust: 0,
        }
    }
}
