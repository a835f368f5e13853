//! Where services' ready replicas listen, in the formats that load balancers and Prometheus poll.
//!
//! Any replica of the control plane answers these from its own state, as long as it hears a leader. One that does not
//! refuses, and the poller keeps the list that it has.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::{FromRequestParts, Query},
    http::request::Parts,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use slotwise_api::Endpoint;
use slotwise_model::{ServiceName, host_and_port};
use slotwise_state::{Attempt, Presence, Refusal, Service, State};

use crate::{
    http::{caller::Known, context::Context, error::ApiError},
    leader::demand::serving,
};

/// A silent node may be dead, so its replicas are left out, unless that would leave none: then the fault is more likely
/// between the nodes and the control plane.
pub(crate) fn of(state: &State, service: &Service) -> Vec<Endpoint> {
    let mut attempts: Vec<_> = serving(state, service).into_iter().filter_map(|id| state.attempt(id)).collect();
    let is_heard = |attempt: &&Attempt| {
        attempt
            .ranks
            .iter()
            .all(|rank| state.nodes().get(&rank.block.node).is_some_and(|node| node.presence == Presence::Up))
    };
    if !state.is_cut_off(&service.cluster) && attempts.iter().any(is_heard) {
        attempts.retain(is_heard);
    }
    attempts.into_iter().map(|attempt| endpoint(state, service, attempt)).collect()
}

pub(crate) fn endpoint(state: &State, service: &Service, attempt: &Attempt) -> Endpoint {
    let node = &state.nodes()[&attempt.ranks[0].block.node];
    let address = host_and_port(&node.spec.address, attempt.port);
    Endpoint { service: service.spec.name.clone(), address, node: node.name.clone(), job: attempt.id.job }
}

/// The services that a known user asked about.
pub(crate) struct Polled {
    state: Arc<State>,
    services: Vec<Arc<Service>>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Only {
    service: Option<ServiceName>,
}

impl FromRequestParts<Context> for Polled {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, replica: &Context) -> Result<Self, Self::Rejection> {
        let Known(state) = Known::from_request_parts(request, replica).await?;
        let services = match Query::<Only>::try_from_uri(&request.uri)
            .map_err(|cause| Refusal::invalid("query", cause))?
            .0
            .service
        {
            Some(name) => vec![state.service(&name)?.clone()],
            None => state.services().values().cloned().collect(),
        };
        Ok(Self { state, services })
    }
}

pub(crate) async fn plain(Polled { state, services }: Polled) -> Json<Vec<Endpoint>> {
    Json(services.iter().flat_map(|service| of(&state, service)).collect())
}

/// With the services that have none.
pub(crate) async fn by_service(Polled { state, services }: Polled) -> Json<BTreeMap<ServiceName, Vec<Endpoint>>> {
    Json(services.iter().map(|service| (service.spec.name.clone(), of(&state, service))).collect())
}

/// Prometheus's HTTP service discovery. The targets are the replicas' metrics.
pub(crate) async fn prometheus(Polled { state, services }: Polled) -> Json<Vec<Value>> {
    let groups = services.iter().flat_map(|service| {
        let scrape = service.spec.scrape.as_ref();
        let (path, port_offset) = scrape.map_or(("/metrics", 0), |scrape| (&scrape.path, scrape.port_offset));
        let state = &state;
        of(state, service).into_iter().filter_map(move |endpoint| {
            let port = state.jobs()[&endpoint.job].current()?.port + port_offset;
            Some(json!({
                "targets": [host_and_port(&state.nodes()[&endpoint.node].spec.address, port)],
                "labels": { "service": endpoint.service, "node": endpoint.node, "__metrics_path__": path },
            }))
        })
    });
    Json(groups.collect())
}

/// Traefik's HTTP provider. It defines services only: a router in the operator's own file points at `NAME@http`.
pub(crate) async fn traefik(Polled { state, services }: Polled) -> Json<Map<String, Value>> {
    let balancers = services.iter().map(|service| {
        let urls =
            of(&state, service).into_iter().map(|endpoint| json!({ "url": format!("http://{}", endpoint.address) }));
        // Traefik refuses a table with nothing in it, so one of its defaults is spelled out. To it, `@` begins a provider's name.
        (
            service.spec.name.as_str().replace('@', "-"),
            json!({ "loadBalancer": { "servers": Value::from_iter(urls), "passHostHeader": true } }),
        )
    });
    Json(Map::from_iter(
        (!services.is_empty()).then(|| ("http".into(), json!({ "services": Value::from_iter(balancers) }))),
    ))
}
