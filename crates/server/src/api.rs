//! The HTTP API: its routes, who is calling, and what an error looks like.

mod access;
mod budgets;
mod endpoints;
mod events;
mod explanations;
mod fleet;
mod health;
mod jobs;
mod operations;
mod output;
mod predictions;
mod queue;
mod services;
mod usage;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::to_bytes,
    extract::FromRequestParts,
    handler::Handler,
    http::{StatusCode, header, request::Parts},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{self, MethodRouter},
};
use slotwise_consensus::Unavailable;
use slotwise_model::{Role, Timestamp};
use slotwise_rpc::Token;
use slotwise_state::{Author, Command, Job, Outcome, Refusal, State};

use crate::{
    https::{self, BODY_BYTES_MAX},
    json::Problem,
    office::Office,
    replica::Replica,
    telemetry,
};

/// A method, a path and their handler.
struct Route(&'static str, &'static str, MethodRouter<Replica>);

/// Every route there is. The table of who may call what, in `tests/e2e/access.rs`, must have a row for each.
fn routes() -> Vec<Route> {
    vec![
        get("/metrics", telemetry::render),
        get("/healthz", operations::health),
        get("/readyz", operations::readiness),
        get("/v1/leader", fleet::leader),
        get("/v1/status", fleet::status),
        get("/v1/me", access::me),
        get("/v1/tokens", access::tokens),
        post("/v1/tokens", access::issue_token),
        delete("/v1/tokens/{user}", access::revoke_tokens),
        delete("/v1/tokens/{user}/{name}", access::revoke_tokens),
        post("/v1/join-tokens", access::issue_join_token),
        get("/v1/audit", access::audit),
        post("/v1/apply", fleet::apply),
        get("/v1/nodes", fleet::nodes),
        delete("/v1/nodes/{name}", fleet::delete_node),
        post("/v1/nodes/{name}/drain", fleet::drain),
        post("/v1/nodes/{name}/undrain", fleet::undrain),
        post("/v1/nodes/{name}/declare-lost", fleet::declare_lost),
        post("/v1/nodes/{name}/inject", health::inject),
        post("/v1/nodes/{name}/revoke", access::revoke_node),
        post("/v1/nodes/{name}/vouch", access::let_vouch),
        post("/v1/replicas/{name}/lead", operations::lead),
        delete("/v1/replicas/{name}", operations::remove_replica),
        post("/v1/backups", operations::backup),
        post("/v1/clusters/{name}/pause", operations::pause),
        post("/v1/clusters/{name}/resume", operations::resume),
        get("/v1/maintenance", operations::windows),
        post("/v1/maintenance", operations::set_window),
        delete("/v1/maintenance/{name}", operations::remove_window),
        get("/v1/jobs", queue::list),
        post("/v1/jobs", jobs::submit),
        post("/v1/jobs/preview", explanations::preview),
        post("/v1/jobs/cancel", queue::cancel),
        post("/v1/jobs/hold", queue::hold),
        post("/v1/jobs/release", queue::release),
        post("/v1/jobs/prioritize", queue::prioritize),
        get("/v1/jobs/{id}", jobs::show),
        post("/v1/jobs/{id}/protect", jobs::protect),
        get("/v1/jobs/{id}/environment", jobs::environment),
        get("/v1/jobs/{id}/output", output::read),
        post("/v1/jobs/{id}/input", output::write),
        get("/v1/jobs/{id}/explanation", explanations::explain),
        get("/v1/arrays/{id}", queue::array),
        get("/v1/events", events::list),
        get("/v1/runs", predictions::past_runs),
        get("/v1/services", services::list),
        delete("/v1/services/{name}", services::delete),
        get("/v1/services/{name}/demand", services::demand),
        post("/v1/services/{name}/demand", services::push_demand),
        get("/v1/endpoints", endpoints::plain),
        get("/v1/endpoints/prometheus", endpoints::prometheus),
        get("/v1/endpoints/traefik", endpoints::traefik),
        get("/v1/budgets", budgets::list),
        delete("/v1/budgets/{*name}", budgets::delete),
        get("/v1/usage", usage::report),
    ]
}

fn get<T: 'static>(path: &'static str, handler: impl Handler<T, Replica>) -> Route {
    Route("GET", path, routing::get(handler))
}

fn post<T: 'static>(path: &'static str, handler: impl Handler<T, Replica>) -> Route {
    Route("POST", path, routing::post(handler))
}

fn delete<T: 'static>(path: &'static str, handler: impl Handler<T, Replica>) -> Route {
    Route("DELETE", path, routing::delete(handler))
}

/// Like `GET /v1/jobs/{id}`.
pub fn route_names() -> Vec<String> {
    routes().into_iter().map(|Route(method, path, _)| format!("{method} {path}")).collect()
}

pub(crate) fn router(replica: Replica) -> Router {
    let router =
        routes().into_iter().fold(Router::new(), |router, Route(_, path, handler)| router.route(path, handler));
    https::limited(router).layer(map_response(errors_as_json)).with_state(replica)
}

type Answer<T> = Result<Json<T>, ApiError>;

#[derive(Debug, thiserror::Error)]
enum ApiError {
    #[error("this replica is not the leader")]
    Elsewhere { url: String },
    #[error("there is no working leader: try again, or try another replica")]
    Unavailable(#[from] Unavailable),
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A node did not deliver.
    #[error("{0}")]
    Node(String),
    #[error(transparent)]
    Internal(#[from] std::io::Error),
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Elsewhere { url } => {
                return (StatusCode::TEMPORARY_REDIRECT, [(header::LOCATION, url)], self.to_string()).into_response();
            }
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Node(_) => StatusCode::BAD_GATEWAY,
            Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Refused(refusal) => match refusal {
                Refusal::UnknownToken | Refusal::ExpiredToken(_) => StatusCode::UNAUTHORIZED,
                Refusal::NeedsRole { .. } | Refusal::NotOwner { .. } | Refusal::NotTypist { .. } => {
                    StatusCode::FORBIDDEN
                }
                Refusal::NotMember { .. } | Refusal::NotManager { .. } => StatusCode::FORBIDDEN,
                Refusal::NoSuchJob(_) | Refusal::Unknown { .. } => StatusCode::NOT_FOUND,
                Refusal::Invalid { .. } | Refusal::NeverFits { .. } => StatusCode::UNPROCESSABLE_ENTITY,
                Refusal::QueueFull { .. } => StatusCode::TOO_MANY_REQUESTS,
                _ => StatusCode::CONFLICT,
            },
        };
        (status, self.to_string()).into_response()
    }
}

/// Gives the handlers' errors and axum's own the same shape.
async fn errors_as_json(response: Response) -> Response {
    if response.status().is_success() {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let text = to_bytes(body, BODY_BYTES_MAX).await.unwrap_or_default();
    let error = if text.is_empty() { parts.status.to_string() } else { String::from_utf8_lossy(&text).into() };
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts.status, parts.headers, Json(Problem { error })).into_response()
}

/// A known user, calling the working leader. Any other replica sends them there.
struct Caller {
    office: Arc<Office>,
    author: Author,
}

impl FromRequestParts<Replica> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, replica: &Replica) -> Result<Self, ApiError> {
        let Some(office) = replica.office_within(Duration::ZERO).await else {
            let leader =
                replica.consensus.leader().filter(|leader| leader != replica.consensus.me()).ok_or(Unavailable)?;
            let path = request.uri.path_and_query().map_or("/", |path| path.as_str());
            return Err(ApiError::Elsewhere { url: format!("{}{path}", leader.api) });
        };
        Ok(Self { author: authenticate(request, &office.consensus.state(), office.consensus.now())?, office })
    }
}

impl Caller {
    async fn propose(&self, command: Command) -> Result<Outcome, ApiError> {
        Ok(self.office.consensus.propose(self.office.reign, self.author.clone(), command).await??)
    }

    /// A job's environment and output may hold secrets.
    fn require_inside(&self, job: &Job, part: &str) -> Result<(), Refusal> {
        self.author.require(Role::User, "look inside a job")?;
        self.author.require_owner(&job.owner, Role::Admin, format_args!("the {part} of job {}", job.id))
    }

    async fn order(&self, command: Command) -> Answer<crate::json::Done> {
        self.propose(command).await.map(|_| Json(crate::json::Done {}))
    }
}

/// A viewer gets no further than this with anything but a GET. What the other roles may do, `apply` decides.
fn authenticate(request: &Parts, state: &State, now: Timestamp) -> Result<Author, Refusal> {
    let offered = request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let (_, token) =
        offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or(Refusal::UnknownToken)?;
    let author = Author::User(state.credential(&Token(token.trim().into()).digest(), now)?);
    if !request.method.is_safe() {
        author.require(Role::User, "change anything")?;
    }
    Ok(author)
}
