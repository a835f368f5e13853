//! The HTTP API: its routes, who is calling, and what an error looks like.

mod budgets;
mod endpoints;
mod fleet;
mod health;
mod jobs;
mod output;
mod predictions;
mod services;
mod usage;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::to_bytes,
    extract::{DefaultBodyLimit, FromRequestParts, State as Shared},
    http::{HeaderMap, StatusCode, header, request::Parts},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use metrics_exporter_prometheus::PrometheusHandle;
use slotwise_consensus::Unavailable;
use slotwise_state::{Author, Command, Outcome, Refusal, State};

use crate::{Token, json::Problem, office::Office, replica::Replica, telemetry};

/// Six weeks of demand by the minute fit, and so does any job.
const BODY_BYTES_MAX: usize = 8 << 20;

pub(crate) fn router(replica: Replica, metrics: PrometheusHandle) -> Router {
    let render = async move |Shared(replica): Shared<Replica>| telemetry::render(&metrics, &replica.consensus.state());
    Router::new()
        .route("/metrics", get(render))
        .route("/v1/leader", get(fleet::leader))
        .route("/v1/status", get(fleet::status))
        .route("/v1/tokens", post(fleet::issue_token))
        .route("/v1/apply", post(fleet::apply))
        .route("/v1/changes", get(fleet::changes))
        .route("/v1/nodes", get(fleet::nodes))
        .route("/v1/nodes/{name}", delete(fleet::delete_node))
        .route("/v1/nodes/{name}/drain", post(fleet::drain))
        .route("/v1/nodes/{name}/undrain", post(fleet::undrain))
        .route("/v1/nodes/{name}/declare-lost", post(fleet::declare_lost))
        .route("/v1/nodes/{name}/inject", post(health::inject))
        .route("/v1/jobs", post(jobs::submit).get(jobs::list))
        .route("/v1/jobs/cancel", post(jobs::cancel))
        .route("/v1/jobs/{id}", get(jobs::show))
        .route("/v1/jobs/{id}/protect", post(jobs::protect))
        .route("/v1/jobs/{id}/output", get(output::read))
        .route("/v1/runs", get(predictions::past_runs))
        .route("/v1/services", get(services::list))
        .route("/v1/services/{name}", delete(services::delete))
        .route("/v1/services/{name}/demand", get(services::demand).post(services::push_demand))
        .route("/v1/endpoints", get(endpoints::plain))
        .route("/v1/endpoints/prometheus", get(endpoints::prometheus))
        .route("/v1/endpoints/traefik", get(endpoints::traefik))
        .route("/v1/budgets", get(budgets::list))
        .route("/v1/budgets/{*name}", delete(budgets::delete))
        .route("/v1/usage", get(usage::report))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(map_response(errors_as_json))
        .with_state(replica)
}

type Answer<T> = Result<Json<T>, ApiError>;

#[derive(Debug, thiserror::Error)]
enum ApiError {
    #[error("this replica is not the leader")]
    Elsewhere { url: String },
    #[error("there is no working leader: try again, or try another replica")]
    Unavailable(#[from] Unavailable),
    #[error("the token is missing or unknown: send `Authorization: Bearer TOKEN`; an admin can run `slotwise token`")]
    Unauthenticated,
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
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::Node(_) => StatusCode::BAD_GATEWAY,
            Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Refused(refusal) => match refusal {
                Refusal::AdminOnly { .. } | Refusal::NotOwner { .. } => StatusCode::FORBIDDEN,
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
            return Err(ApiError::Elsewhere { url: format!("http://{}{path}", leader.api) });
        };
        Ok(Self { author: authenticate(&request.headers, &office.consensus.state())?, office })
    }
}

impl Caller {
    async fn propose(&self, command: Command) -> Result<Outcome, ApiError> {
        Ok(self.office.consensus.propose(self.office.reign, self.author.clone(), command).await??)
    }

    async fn order(&self, command: Command) -> Answer<crate::json::Done> {
        self.propose(command).await.map(|_| Json(crate::json::Done {}))
    }
}

fn authenticate(headers: &HeaderMap, state: &State) -> Result<Author, ApiError> {
    let (scheme, token) =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' ')).unzip();
    let token = token.filter(|_| scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("bearer")));
    let credential = token.and_then(|token| state.credential(&Token(token.trim().into()).digest()));
    credential.cloned().map(Author::User).ok_or(ApiError::Unauthenticated)
}
