//! The ways in to a leader's actors, for callers from outside: mailboxes to write to, and what the actors publish.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use slotwise_actors::{Mailbox, Mailboxes};
use slotwise_model::{NodeName, ServiceName};
use slotwise_scheduler::Predictions;
use tokio::{sync::watch, time::timeout};

use crate::leader::{
    contacts::Contacts,
    estimator::Estimates,
    forecaster::{Forecasts, ToForecaster},
    leadership::Leadership,
    node_monitor::Heard,
    output_connections::OutputConnections,
    planner::Plans,
    waiters::Waiters,
};

/// What the API's handlers use. They can read what an actor has published, and never change it.
pub(crate) struct ApiHandles {
    pub leadership: Leadership,
    pub waiters: Waiters,
    pub outputs: OutputConnections,
    pub forecasters: Mailboxes<ServiceName, ToForecaster>,
    pub contacts: Contacts,
    pub plans: watch::Receiver<Plans>,
    pub forecasts: watch::Receiver<Forecasts>,
    pub estimates: watch::Receiver<Estimates>,
    pub fence_failures: watch::Receiver<BTreeMap<NodeName, String>>,
}

/// What the links with agents use.
pub(crate) struct LinkHandles {
    pub leadership: Leadership,
    pub waiters: Waiters,
    pub outputs: OutputConnections,
    pub forecasters: Mailboxes<ServiceName, ToForecaster>,
    pub node_monitor: Mailbox<Heard>,
}

impl ApiHandles {
    pub fn predictions(&self) -> Predictions {
        let demand =
            self.forecasts.borrow().iter().map(|(name, outlook)| (name.clone(), outlook.demand.clone())).collect();
        Predictions { demand, run_times: self.estimates.borrow().run_times.expected.clone() }
    }
}

/// The handles of the latest term in which this replica has led.
pub(crate) struct WhileLeading<Handles>(watch::Sender<Option<(Leadership, Arc<Handles>)>>);

impl<Handles> WhileLeading<Handles> {
    pub fn set(&self, handles: Option<(Leadership, Handles)>) {
        self.0.send_replace(handles.map(|(leadership, handles)| (leadership, Arc::new(handles))));
    }

    pub fn now(&self) -> Option<Arc<Handles>> {
        self.0.borrow().as_ref().filter(|(leadership, _)| leadership.is_current()).map(|(_, handles)| handles.clone())
    }

    /// If this replica leads, or does within `patience`.
    pub async fn within(&self, patience: Duration) -> Option<Arc<Handles>> {
        let mut terms = self.0.subscribe();
        let current = terms.wait_for(|term| term.as_ref().is_some_and(|(leadership, _)| leadership.is_current()));
        Some(timeout(patience, current).await.ok()?.ok()?.as_ref()?.1.clone())
    }
}

impl<Handles> Default for WhileLeading<Handles> {
    fn default() -> Self {
        Self(watch::Sender::new(None))
    }
}

impl<Handles> Clone for WhileLeading<Handles> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
