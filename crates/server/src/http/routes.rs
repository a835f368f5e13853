//! Every route of the API. The table of who may call what, in `tests/e2e/access.rs`, must have a row for each.

use std::{sync::Arc, time::Duration};

use aide::{
    axum::{
        ApiRouter,
        routing::{delete_with, get_with, post_with},
    },
    openapi::OpenApi,
};
use axum::{
    Json, Router,
    http::header,
    middleware::{from_fn_with_state, map_response},
    response::Response,
    routing,
};
use tower_http::cors::CorsLayer;

use crate::{
    dashboard,
    http::{
        access, afterwards, budgets,
        context::Context,
        endpoints,
        error::{self, ApiError},
        events, explanations, fleet, health, jobs, limits, metrics,
        openapi::{self, about},
        operations, output, predictions, queue, rollouts, services, sign_on,
        throttle::Overload,
        timeline, usage, users,
    },
};

#[rustfmt::skip]
fn described_routes() -> ApiRouter<Context> {
    ApiRouter::new()
        .api_route("/metrics", get_with(metrics::render, about("Prometheus metrics of this replica")))
        .api_route("/healthz", get_with(operations::health, about("Whether this replica is running")))
        .api_route("/readyz", get_with(operations::readiness, about("Whether it hears a leader, and is up to date")))
        .api_route("/v1/actors", get_with(operations::actors, about("This replica's actors, and their restarts")))
        .api_route("/v1/leader", get_with(fleet::leader, about("Succeeds only on the working leader")))
        .api_route("/v1/status", get_with(fleet::status, about("The replicas, and totals")))
        .api_route("/v1/me", get_with(access::me, about("Whom the token speaks for")))
        .api_route("/v1/tokens", get_with(access::tokens, about("Your tokens or, for an admin, everyone's")))
        .api_route("/v1/tokens", post_with(access::issue_token, about("Make a token, in place of any namesake")))
        .api_route("/v1/tokens/{user}", delete_with(access::revoke_tokens, about("Revoke a user's tokens")))
        .api_route("/v1/tokens/{user}/{name}", delete_with(access::revoke_token, about("Revoke a token")))
        .api_route("/v1/join-tokens", post_with(access::issue_join_token, about("Make a token with which agents join")))
        .api_route("/v1/access/resume", post_with(access::resume, about("Let tokens and logins in again after a restore")))
        .api_route("/v1/authority", get_with(access::authority, about("The certificates to trust")))
        .api_route("/v1/sign-on", get_with(sign_on::offer, about("Whether there is single sign-on")))
        .api_route("/v1/sign-on/begin", post_with(sign_on::begin, about("Where to send a browser to log in")))
        .api_route("/v1/sign-on/finish", post_with(sign_on::finish, about("Log in with the code that it came back with")))
        .api_route("/v1/sign-on/renew", post_with(sign_on::renew, about("Log in again with the provider's refresh token")))
        .api_route("/v1/users", get_with(users::list, about("Users, and their part of the state")))
        .api_route("/v1/users/{name}/disable", post_with(users::disable, about("Shut a user out, and end their work")))
        .api_route("/v1/users/{name}/enable", post_with(users::enable, about("Let a user in again")))
        .api_route("/v1/groups", get_with(users::groups, about("Groups, and what names them")))
        .api_route("/v1/accounting", get_with(access::accounting, about("A page of ended attempts and changes, as JSON lines")))
        .api_route("/v1/audit", get_with(access::audit, about("A page of who changed what")))
        .api_route("/v1/apply", post_with(fleet::apply, about("Set the policy, budgets and services")))
        .api_route("/v1/catalog", get_with(fleet::catalog, about("The kinds of node, and the profiles")))
        .api_route("/v1/nodes", get_with(fleet::nodes, about("Nodes and their GPUs")))
        .api_route("/v1/nodes/{name}", delete_with(fleet::delete_node, about("Forget a node")))
        .api_route("/v1/nodes/{name}/drain", post_with(fleet::drain, about("Empty a node as contracts run out")))
        .api_route("/v1/nodes/{name}/undrain", post_with(fleet::undrain, about("Return a node to service")))
        .api_route("/v1/nodes/{name}/declare-lost", post_with(fleet::declare_lost, about("Give up on a silent node's jobs")))
        .api_route("/v1/nodes/{name}/inject", post_with(health::inject, about("Raise a fault on a simulated GPU")))
        .api_route("/v1/nodes/{name}/revoke", post_with(access::revoke_node, about("Shut a node out")))
        .api_route("/v1/nodes/{name}/vouch", post_with(access::set_login_node, about("Say whether users may log in at a node")))
        .api_route("/v1/replicas/{name}/lead", post_with(operations::lead, about("Hand leadership to a replica")))
        .api_route("/v1/replicas/{name}", delete_with(operations::remove_replica, about("Remove a replica")))
        .api_route("/v1/backups", post_with(operations::backup, about("The whole state, to restore from")))
        .api_route("/v1/clusters/{name}/pause", post_with(operations::pause, about("Start nothing more in a cluster")))
        .api_route("/v1/clusters/{name}/resume", post_with(operations::resume, about("End a pause")))
        .api_route("/v1/maintenance", get_with(operations::windows, about("Maintenance windows")))
        .api_route("/v1/maintenance", post_with(operations::set_window, about("Make or change a window")))
        .api_route("/v1/maintenance/{name}", delete_with(operations::remove_window, about("Remove a window")))
        .api_route("/v1/jobs", get_with(queue::list, about("A page of jobs")))
        .api_route("/v1/jobs/summaries", get_with(queue::summaries, about("The same, each in brief")))
        .api_route("/v1/jobs", post_with(jobs::submit, about("Submit a job, or an array")))
        .api_route("/v1/jobs/preview", post_with(explanations::preview, about("What would become of a submission")))
        .api_route("/v1/jobs/cancel", post_with(queue::cancel, about("Cancel jobs")))
        .api_route("/v1/jobs/kill", post_with(queue::kill, about("Cancel jobs, with no grace")))
        .api_route("/v1/jobs/hold", post_with(queue::hold, about("Keep jobs from starting")))
        .api_route("/v1/jobs/release", post_with(queue::release, about("End a hold")))
        .api_route("/v1/jobs/prioritize", post_with(queue::prioritize, about("Change jobs' priority")))
        .api_route("/v1/jobs/{id}", get_with(jobs::show, about("A job and its attempts")))
        .api_route("/v1/jobs/{id}/protect", post_with(jobs::protect, about("Lengthen a job's protection")))
        .api_route("/v1/jobs/{id}/requeue", post_with(jobs::requeue, about("Stop a job, and queue it again")))
        .api_route("/v1/jobs/{id}/update", post_with(jobs::update, about("Change a job, or an array")))
        .api_route("/v1/jobs/{id}/retry", post_with(jobs::retry, about("Queue an ended job again, with those that waited for it")))
        .api_route("/v1/jobs/{id}/checkpoint", post_with(jobs::checkpoint, about("Say that a job has saved or loaded a checkpoint")))
        .api_route("/v1/jobs/{id}/access", get_with(jobs::access, about("What it takes to start steps in a job")))
        .api_route("/v1/jobs/{id}/environment", get_with(jobs::environment, about("A job's environment")))
        .api_route("/v1/jobs/{id}/output", get_with(output::read, about("Up to 1 MiB of a job's output")))
        .api_route("/v1/jobs/{id}/input", post_with(output::write, about("Type at a job's terminal")))
        .api_route("/v1/jobs/{id}/explanation", get_with(explanations::explain, about("Why a job is as it is")))
        .api_route("/v1/arrays/{id}", get_with(queue::array, about("An array, summed up")))
        .api_route("/v1/events", get_with(events::list, about("A page of what has happened")))
        .api_route("/v1/runs", get_with(predictions::past_runs, about("The past jobs that estimates learn from")))
        .api_route("/v1/services", get_with(services::list, about("Services and their replicas")))
        .api_route("/v1/services/{name}", delete_with(services::delete, about("Stop and forget a service")))
        .api_route("/v1/services/{name}/demand", get_with(services::demand, about("A service's history of demand")))
        .api_route("/v1/services/{name}/demand", post_with(services::push_demand, about("Tell a service its demand")))
        .api_route("/v1/services/{name}/forecast", get_with(services::forecast, about("A service's demand against its forecast")))
        .api_route("/v1/services/{name}/expected", post_with(services::expect, about("Expect demand in a period")))
        .api_route("/v1/services/{name}/wake", post_with(services::wake, about("Say that a request waits for a replica")))
        .api_route("/v1/services/{name}/promote", post_with(rollouts::promote, about("Go on with a paused rollout")))
        .api_route("/v1/services/{name}/undo", post_with(rollouts::undo, about("Go back to the last good version")))
        .api_route("/v1/timeline", get_with(timeline::show, about("A cluster's GPUs over time")))
        .api_route("/v1/endpoints", get_with(endpoints::plain, about("Where ready replicas listen")))
        .api_route("/v1/endpoints/by-service", get_with(endpoints::by_service, about("The same, under every service's name")))
        .api_route("/v1/endpoints/prometheus", get_with(endpoints::prometheus, about("The same, for Prometheus's discovery")))
        .api_route("/v1/endpoints/traefik", get_with(endpoints::traefik, about("The same, for Traefik's provider")))
        .api_route("/v1/budgets", get_with(budgets::list, about("How each budget stands")))
        .api_route("/v1/budgets/{*name}", delete_with(budgets::delete, about("Remove a budget")))
        .api_route("/v1/budget-moves", post_with(budgets::rename, about("Rename or move a budget, with its history")))
        .api_route("/v1/usage", get_with(usage::report, about("GPU time by period, budget and user")))
}

/// The description that `/v1/openapi.json` serves.
pub fn api_description() -> OpenApi {
    openapi::describe(described_routes).1
}

pub(crate) fn router(context: Context) -> Router {
    let (described, description) = openapi::describe(described_routes);
    let description = Arc::new(description);
    let router = described
        .layer(from_fn_with_state(context.clone(), afterwards::follow_up))
        .route("/v1/openapi.json", routing::get(async move || Json(description)))
        .merge(dashboard::router(context.consensus.clone()));
    with_common_layers(limits::limited(router).with_state(context))
}

/// For callers past the limit on connections. A replica that is only busy must not be taken for dead, and restarted.
pub(crate) fn when_full(context: Context, limit: usize) -> Router {
    let refuse = move || async move { ApiError::from(Overload::Connections(limit)) };
    let hang_up = async |answer: Response| ([(header::CONNECTION, "close")], answer);
    let router = Router::new().route("/healthz", routing::get(operations::health)).fallback(refuse);
    with_common_layers(router.layer(map_response(hang_up)).with_state(context))
}

fn with_common_layers(router: Router) -> Router {
    // A dashboard from one replica calls another. No page gains by this, since a browser sends no token by itself.
    let from_any_page = CorsLayer::permissive()
        .allow_headers([header::AUTHORIZATION, header::CONTENT_TYPE])
        .max_age(Duration::from_secs(3600));
    router.layer(map_response(error::as_json)).layer(from_any_page).with_state(())
}
