//! The API's port: TLS, and limits on what a caller can tie up.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Router,
    body::HttpBody,
    extract::{DefaultBodyLimit, Request, State},
    http::StatusCode,
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tower_http::timeout::RequestBodyTimeoutLayer;

use crate::{api, capacity::Capacity, replica::Replica, throttle::Overload};

const HEAD_BYTES_MAX: usize = 32 << 10;
/// Six weeks of demand by the minute fit, and so does any job.
pub(crate) const BODY_BYTES_MAX: usize = 8 << 20;
const ALL_BODIES_BYTES_MAX: usize = 256 << 20;
/// This much of each body does not count, so that large ones cannot keep a cancel or a revocation out.
const SMALL_BODY_BYTES: u64 = 32 << 10;
/// For a handshake, for a whole head, and between two pieces of a body.
const STALL: Duration = Duration::from_secs(5);
/// For a whole call, and for a caller who does not read the answer. No route waits as long.
const CALL_TIME_MAX: Duration = Duration::from_secs(40);

pub(crate) async fn serve(mut listener: TcpListener, tls: Option<TlsAcceptor>, replica: Replica, capacity: Capacity) {
    let rooms = [
        (capacity.callers, api::router(replica.clone())),
        (capacity.turned_away, api::when_full(replica, capacity.callers)),
    ]
    .map(|(places, router)| (Arc::new(Semaphore::new(places)), router));
    loop {
        // axum's way of accepting waits out a lack of file descriptors.
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        let free = rooms.iter().find_map(|(room, router)| Some((room.clone().try_acquire_owned().ok()?, router)));
        if let Some((place, router)) = free {
            let answering = answer(stream, tls.clone(), router.clone());
            tokio::spawn(async { (answering.await, drop(place)) });
        }
    }
}

async fn answer(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router) -> io::Result<()> {
    stream.set_nodelay(true)?;
    rustix::net::sockopt::set_tcp_user_timeout(&stream, CALL_TIME_MAX.as_millis() as u32)?;
    match tls {
        Some(tls) => converse(timeout(STALL, tls.accept(stream)).await??, router).await,
        None => converse(stream, router).await,
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) -> io::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(STALL).max_buf_size(HEAD_BYTES_MAX);
    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await.map_err(io::Error::other)
}

/// Bounds the size of each request's body, of all of them together, and the time that they take.
pub(crate) fn limited<S: Clone + Send + Sync + 'static>(router: Router<S>) -> Router<S> {
    let room = Arc::new(Semaphore::new(ALL_BODIES_BYTES_MAX));
    router
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(RequestBodyTimeoutLayer::new(STALL))
        .layer(from_fn_with_state(room, admit))
}

async fn admit(State(room): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    // Only a POST's body is ever read.
    let bytes = if request.method() == "POST" {
        request.body().size_hint().upper().unwrap_or(BODY_BYTES_MAX as u64)
    } else {
        0
    };
    if bytes > BODY_BYTES_MAX as u64 {
        return (StatusCode::PAYLOAD_TOO_LARGE, "the body is over 8 MiB: send it in parts").into_response();
    }
    let Ok(_room) = room.try_acquire_many(bytes.saturating_sub(SMALL_BODY_BYTES) as u32) else {
        return Overload::Bodies.into_response();
    };
    let answer = timeout(CALL_TIME_MAX, next.run(request)).await;
    answer.unwrap_or_else(|_| (StatusCode::REQUEST_TIMEOUT, "the request took too long").into_response())
}
