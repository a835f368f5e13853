//! What an error looks like: a status, a stable code for programs, and a sentence for people.

use axum::{
    Json,
    body::to_bytes,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use slotwise_api::{ErrorCode, Problem};
use slotwise_consensus::Unavailable;
use slotwise_state::Refusal;

use crate::{capacity::REFUSED_FOR_LOAD, http::throttle::Overload, provider::ProviderError};

/// Of what axum says about a request that it cannot read.
const COMPLAINT_BYTES_MAX: usize = 1 << 20;

pub(crate) type Answer<T> = Result<Json<T>, ApiError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("this replica is not the leader")]
    Elsewhere { url: String },
    #[error("there is no working leader: try again, or try another replica")]
    Unavailable(#[from] Unavailable),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Overloaded(#[from] Overload),
    /// A node did not deliver.
    #[error("{0}")]
    Node(String),
    #[error("single sign-on failed: {0}")]
    Provider(#[from] ProviderError),
    #[error(transparent)]
    Internal(#[from] std::io::Error),
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let ((status, code), header) = match &self {
            Self::Elsewhere { url } => {
                ((StatusCode::TEMPORARY_REDIRECT, ErrorCode::NotLeader), Some((header::LOCATION, url.as_str())))
            }
            Self::Overloaded(overload) => {
                metrics::counter!(REFUSED_FOR_LOAD, "limit" => overload.limit()).increment(1);
                ((StatusCode::TOO_MANY_REQUESTS, ErrorCode::Overloaded), Some((header::RETRY_AFTER, "1")))
            }
            Self::Unavailable(_) => ((StatusCode::SERVICE_UNAVAILABLE, ErrorCode::NoLeader), None),
            Self::Node(_) => ((StatusCode::BAD_GATEWAY, ErrorCode::NodeUnreachable), None),
            Self::Provider(ProviderError::Refused(_)) => ((StatusCode::FORBIDDEN, ErrorCode::AccessDenied), None),
            Self::Provider(ProviderError::Failed(_)) => ((StatusCode::BAD_GATEWAY, ErrorCode::ProviderFailed), None),
            Self::Internal(_) => ((StatusCode::INTERNAL_SERVER_ERROR, ErrorCode::Internal), None),
            Self::Refused(refusal) => (classify(refusal), None),
        };
        let field = if let Self::Refused(Refusal::Invalid { field, .. }) = &self { Some(field.clone()) } else { None };
        (status, header.map(|header| [header]), Json(Problem { error: self.to_string(), code, field })).into_response()
    }
}

fn classify(refusal: &Refusal) -> (StatusCode, ErrorCode) {
    use {ErrorCode as Code, Refusal::*, StatusCode as Status};
    match refusal {
        UnknownToken => (Status::UNAUTHORIZED, Code::UnknownToken),
        ExpiredToken(_) => (Status::UNAUTHORIZED, Code::ExpiredToken),
        Disabled(_) | AccountGone(_) | Suspended => (Status::FORBIDDEN, Code::AccessDenied),
        NeedsRole { .. } => (Status::FORBIDDEN, Code::NeedsRole),
        NotOwner { .. } | OwnerOnly { .. } => (Status::FORBIDDEN, Code::NotOwner),
        NotMember { .. } => (Status::FORBIDDEN, Code::NotMember),
        NotManager { .. } => (Status::FORBIDDEN, Code::NotManager),
        NoSuchJob(_) | Unknown { .. } => (Status::NOT_FOUND, Code::NotFound),
        Invalid { .. } => (Status::UNPROCESSABLE_ENTITY, Code::Invalid),
        NeverFits { .. } => (Status::UNPROCESSABLE_ENTITY, Code::NeverFits),
        QueueFull { .. } | TooManyBytes { .. } => (Status::TOO_MANY_REQUESTS, Code::QueueFull),
        IsArray(_) => (Status::CONFLICT, Code::IsArray),
        KeyReused(_) => (Status::CONFLICT, Code::KeyReused),
        InUse { .. } | NameTaken(_) => (Status::CONFLICT, Code::InUse),
        NoMajorityWithout(_) => (Status::CONFLICT, Code::NoMajority),
        WrongState { .. } | NodeIsUp(_) | NotEnrolled(_) | Revoked(_) | NotLoginNode(_) | ReplicaUnfit(_) => {
            (Status::CONFLICT, Code::WrongState)
        }
        Failed => (Status::INTERNAL_SERVER_ERROR, Code::Internal),
        // Only a planner is told these.
        Claimed(_) | BadPlacement | Paused(_) | NoRoom(_) | NotEvictable(_) | ServiceLimit(_) | UserCap { .. } => {
            (Status::CONFLICT, Code::WrongState)
        }
    }
}

/// Gives axum's own errors, which are plain text, the shape of the handlers'.
pub(crate) async fn as_json(response: Response) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || response.status().is_success() {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let text = to_bytes(body, COMPLAINT_BYTES_MAX).await.unwrap_or_default();
    let error = if text.is_empty() { parts.status.to_string() } else { String::from_utf8_lossy(&text).into() };
    let code = match parts.status {
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => ErrorCode::NoSuchRoute,
        StatusCode::PAYLOAD_TOO_LARGE => ErrorCode::TooLarge,
        StatusCode::REQUEST_TIMEOUT => ErrorCode::Timeout,
        status if status.is_client_error() => ErrorCode::Malformed,
        _ => ErrorCode::Internal,
    };
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts.status, parts.headers, Json(Problem { error, code, field: None })).into_response()
}
