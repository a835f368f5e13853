//! The actor that starts the leader's actors when this replica leads, and keeps one planner for each cluster and one
//! forecaster for each service.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use slotwise_actors::{Actor, Failure, Mailbox, Mailboxes, NextTurn, Supervised, Tree};
use slotwise_certificates::Authority;
use slotwise_consensus::{Consensus, LeaderTerm};
use slotwise_model::{ClusterName, ServiceName};
use slotwise_state::State;
use tokio::sync::watch;

use crate::leader::{
    change_notifier::ChangeNotifier,
    contacts::Contacts,
    deadlines,
    estimator::EstimatorActor,
    fencer::{FenceHook, Fencer},
    forecaster::{Forecaster, ForecasterHandles, ToForecaster},
    handles::{ApiHandles, LinkHandles, WhileLeading},
    leadership::Leadership,
    node_monitor::NodeMonitor,
    notifier::Notifier,
    output_connections::OutputConnections,
    planner::{PlannerActor, Plans},
    sealer,
    waiters::Waiters,
};
use crate::links::Links;

const CLEANUP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Leader {
    pub consensus: Consensus,
    pub authority: Arc<Authority>,
    pub links: Links,
    pub fence_hook: Option<FenceHook>,
    pub for_api: WhileLeading<ApiHandles>,
    pub for_links: WhileLeading<LinkHandles>,
    pub tree: Tree,
}

/// The actors of one term. Dropping this ends them.
struct Term {
    forecasting: ForecasterHandles,
    forecaster_mailboxes: Mailboxes<ServiceName, ToForecaster>,
    plans: watch::Sender<Plans>,
    planners: BTreeMap<ClusterName, Supervised>,
    forecasters: BTreeMap<ServiceName, Supervised>,
    _others: Vec<Supervised>,
    _keeper: watch::Sender<()>,
}

impl Actor for Leader {
    type Message = Infallible;

    fn receive(&mut self, _: Infallible) {}

    async fn act(&mut self) -> NextTurn {
        let (mut terms, mut commits) = (self.consensus.watch_leader_term(), self.consensus.watch_state());
        loop {
            self.for_api.set(None);
            self.for_links.set(None);
            let current = terms.wait_for(Option::is_some).await?.expect("waited for");
            let mut term = self.begin(current);
            while *terms.borrow_and_update() == Some(current) {
                let state = commits.borrow_and_update().clone();
                term.follow(&state, &self.tree);
                drop(state);
                tokio::select! {
                    changed = terms.changed() => changed?,
                    changed = commits.changed() => changed?,
                }
            }
        }
    }
}

impl Leader {
    fn begin(&self, term: LeaderTerm) -> Term {
        let (tree, (leadership, _keeper)) = (&self.tree, Leadership::begin(self.consensus.clone(), term));
        let (waiters, planners, forecasters) =
            (Waiters::new(leadership.clone()), Mailboxes::default(), Mailboxes::default());
        let (outputs, node_monitor, told) =
            (OutputConnections::new(waiters.clone()), Mailbox::default(), watch::Sender::new(leadership.state()));
        let (contacts, plans, forecasts, estimates, failures) = (
            watch::Sender::default(),
            watch::Sender::default(),
            watch::Sender::default(),
            watch::Sender::default(),
            watch::Sender::default(),
        );
        let for_api = ApiHandles {
            leadership: leadership.clone(),
            waiters: waiters.clone(),
            outputs: outputs.clone(),
            forecasters: forecasters.clone(),
            contacts: Contacts { leadership: leadership.clone(), by_node: contacts.subscribe() },
            plans: plans.subscribe(),
            forecasts: forecasts.subscribe(),
            estimates: estimates.subscribe(),
            fence_failures: failures.subscribe(),
        };
        let notifier = ChangeNotifier {
            leadership: leadership.clone(),
            waiters: waiters.clone(),
            planners: planners.clone(),
            told,
        };
        let estimator = EstimatorActor { leadership: leadership.clone(), planners: planners.clone(), estimates };
        let (hook, monitoring, links) = (self.fence_hook.clone(), leadership.clone(), self.links.clone());
        let fencer = Fencer { leadership: leadership.clone(), contacts: for_api.contacts.clone(), hook, failures };
        let _others = vec![
            tree.spawn_loop("change-notifier", notifier, ChangeNotifier::run),
            tree.spawn("node-monitor", &node_monitor, move |_| {
                NodeMonitor::new(monitoring.clone(), contacts.clone(), links.clone())
            }),
            tree.spawn_loop("deadline-timer", leadership.clone(), deadlines::run),
            tree.spawn_loop("estimator", estimator, EstimatorActor::run),
            tree.spawn_loop("sealer", (leadership.clone(), self.authority.clone()), sealer::run),
            tree.spawn_loop("fencer", fencer, Fencer::run),
            tree.spawn_loop(
                "notifier",
                Notifier { leadership: leadership.clone(), contacts: for_api.contacts.clone() },
                Notifier::run,
            ),
            tree.spawn_loop("cleaner", (waiters.clone(), outputs.clone()), clean_up),
        ];
        let for_links = LinkHandles {
            leadership: leadership.clone(),
            waiters,
            outputs,
            forecasters: forecasters.clone(),
            node_monitor,
        };
        self.for_api.set(Some((leadership.clone(), for_api)));
        self.for_links.set(Some((leadership.clone(), for_links)));
        Term {
            forecasting: ForecasterHandles { leadership, planners, forecasts },
            forecaster_mailboxes: forecasters,
            plans,
            planners: BTreeMap::new(),
            forecasters: BTreeMap::new(),
            _others,
            _keeper,
        }
    }
}

impl Term {
    /// A planner's mailbox outlasts its cluster, which may come back with its services still there.
    fn follow(&mut self, state: &State, tree: &Tree) {
        let (clusters, services) = (state.clusters(), state.services());
        self.planners.retain(|cluster, _| clusters.contains(cluster));
        self.plans.send_if_modified(|plans| plans.extract_if(.., |cluster, _| !clusters.contains(cluster)).count() > 0);
        for cluster in clusters {
            self.planners.entry(cluster.clone()).or_insert_with(|| {
                let (leadership, own, plans) =
                    (self.forecasting.leadership.clone(), cluster.clone(), self.plans.clone());
                let make = move |_: &Tree| PlannerActor::new(leadership.clone(), own.clone(), plans.clone());
                tree.spawn(format!("planner {cluster}"), &self.forecasting.planners.of(cluster), make)
            });
        }
        for (gone, _) in self.forecasters.extract_if(.., |service, _| !services.contains_key(service)) {
            self.forecaster_mailboxes.retain(|service| *service != gone);
            self.forecasting.forecasts.send_modify(|forecasts| _ = forecasts.remove(&gone));
        }
        for service in services.keys() {
            self.forecasters.entry(service.clone()).or_insert_with(|| {
                let (handles, own) = (self.forecasting.clone(), service.clone());
                let make = move |_: &Tree| Forecaster::new(handles.clone(), own.clone());
                tree.spawn(format!("forecaster {service}"), &self.forecaster_mailboxes.of(service), make)
            });
        }
    }
}

/// Lets go of what nobody has come back for.
async fn clean_up((waiters, outputs): (Waiters, OutputConnections)) -> Result<Infallible, Failure> {
    loop {
        tokio::time::sleep(CLEANUP_INTERVAL).await;
        outputs.close_idle();
        waiters.drop_abandoned();
    }
}
