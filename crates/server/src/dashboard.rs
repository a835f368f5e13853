//! The dashboard's files, from the binary. They hold no data, so they need no token.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use slotwise_consensus::Consensus;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../dashboard/", $name)))),*] };
}

#[rustfmt::skip]
const FILES: &[(&str, &str)] = files![
    "index.html", "style.css", "icon.svg", "main.js", "api.js", "dom.js", "format.js", "chart.js", "timeline.js",
    "plan.js", "queue.js", "job.js", "services.js", "budgets.js", "nodes.js", "sign-on.js", "replicas.js"
];

pub(crate) fn router<S>(consensus: Consensus) -> Router<S> {
    Router::new().route("/", get(index)).route("/dashboard/{file}", get(file)).with_state(consensus)
}

async fn index(consensus: State<Consensus>) -> Response {
    file(consensus, Path("index.html".into())).await
}

async fn file(State(consensus): State<Consensus>, Path(name): Path<String>) -> Response {
    let replicas: Vec<_> = consensus.members().1.into_iter().map(|member| member.api).collect();
    if name == "replicas.json" {
        return Json(replicas).into_response();
    }
    let Some(&(_, text)) = FILES.iter().find(|(known, _)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    // The page runs only its own scripts, calls only the replicas, and cannot be framed.
    let policy = format!(
        "default-src 'self'; connect-src 'self' {}; frame-ancestors 'none'; base-uri 'none'",
        replicas.join(" ")
    );
    let headers = [
        (header::CONTENT_TYPE, format!("{kind}; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::CACHE_CONTROL, "no-cache".into()),
    ];
    (headers, text).into_response()
}
