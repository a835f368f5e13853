//! What the leader does with an answer before it is sent: it audits a refusal, and tells a known caller where the replicas
//! are.

use std::time::Instant;

use axum::{
    extract::{Request, State as Shared},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::Response,
};
use slotwise_api::{AUTHORITY_HEADER, REPLICAS_HEADER};
use slotwise_state::{Access, Author, Command, Refusal};

use crate::http::{
    caller::{bearer, identify},
    context::Context,
};

const PATH_CHARS_MAX: usize = 200;

pub(crate) async fn follow_up(Shared(replica): Shared<Context>, request: Request, next: Next) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let offered = request.headers().get(header::AUTHORIZATION).cloned();
    let mut response = next.run(request).await;
    let Some(leader) = replica.leader.now() else { return response };
    let leadership = &leader.leadership;
    if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        let author = match identify(offered.as_ref(), &replica, &leadership.state(), leadership.now()) {
            // Every login runs out, and is then renewed.
            Err(Refusal::ExpiredToken(_))
                if bearer(offered.as_ref()).is_some_and(|it| leadership.state().is_login(&it.digest())) =>
            {
                return response;
            }
            known => known.unwrap_or(Author::Scheduler),
        };
        if let Some(unlisted) =
            replica.audit_gate.refusal(matches!(author, Author::User(_)).then(|| author.name()), Instant::now())
        {
            let call = format!("{method} {}", uri.path()).chars().take(PATH_CHARS_MAX).collect();
            let _ = replica
                .consensus
                .propose(leadership.term, author, Command::Note(Access::Refused { call, unlisted }))
                .await;
        }
    } else if response.status().is_success() && offered.is_some() {
        let replicas = Vec::from_iter(replica.consensus.members().1.into_iter().map(|member| member.api)).join(",");
        let authority = (!replica.has_own_certificate).then(|| (AUTHORITY_HEADER, format!("{:032x}", replica.trust)));
        for (name, value) in [(REPLICAS_HEADER, replicas)].into_iter().chain(authority) {
            HeaderValue::try_from(value).into_iter().for_each(|value| drop(response.headers_mut().insert(name, value)));
        }
    }
    response
}
