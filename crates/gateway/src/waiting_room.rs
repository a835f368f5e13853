//! Holding the requests to a service that has no replica, until it has one.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{StatusCode, header},
    response::Response,
};
use slotwise_client::Client;
use slotwise_model::ServiceName;
use tokio::{
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};

use crate::routes::{BODY_BYTES_MAX, Endpoints};

const WAIT_MAX: Duration = Duration::from_secs(15 * 60);
const WAKE_INTERVAL: Duration = Duration::from_millis(250);
/// Of all the bodies that are held. Each request counts for the least below, which bounds their number too.
const HELD_BYTES_MAX: usize = 1 << 30;
const REQUEST_BYTES_MIN: usize = 256 << 10;

pub struct WaitingRoom {
    endpoints: watch::Receiver<Endpoints>,
    /// Each request that waits for a service shares one count.
    waiting: Mutex<BTreeMap<ServiceName, Weak<()>>>,
    space: Semaphore,
    http: reqwest::Client,
}

type Refusal = (StatusCode, &'static str);

impl WaitingRoom {
    pub fn new(endpoints: watch::Receiver<Endpoints>) -> reqwest::Result<Self> {
        let http = reqwest::Client::builder().tls_certs_only([]).no_proxy().redirect(reqwest::redirect::Policy::none());
        Ok(Self { endpoints, waiting: Mutex::default(), space: Semaphore::new(HELD_BYTES_MAX), http: http.build()? })
    }

    /// One call for each service, however many requests wait for it.
    pub async fn wake_services(&self, client: &Client) -> Infallible {
        loop {
            sleep(WAKE_INTERVAL).await;
            let names = {
                let mut waiting = self.waiting.lock().unwrap();
                waiting.retain(|_, requests| requests.strong_count() > 0);
                Vec::from_iter(waiting.keys().cloned())
            };
            for name in names {
                let woken = client.order(&format!("services/{name}/wake"), &()).await;
                woken.unwrap_or_else(|why| eprintln!("warning: the gateway cannot wake {name}: {why}"));
            }
        }
    }

    async fn first_replica(&self, name: &ServiceName) -> Result<String, Refusal> {
        let _counted = {
            let mut waiting = self.waiting.lock().unwrap();
            let count = waiting.get(name).and_then(Weak::upgrade).unwrap_or_default();
            waiting.insert(name.clone(), Arc::downgrade(&count));
            count
        };
        let mut endpoints = self.endpoints.clone();
        let settled = endpoints.wait_for(|all| all.get(name).is_none_or(|replicas| !replicas.is_empty()));
        let too_late =
            (StatusCode::SERVICE_UNAVAILABLE, "the service got no replica in 15 min: see `slotwise services`\n");
        let all = timeout(WAIT_MAX, settled).await.ok().and_then(Result::ok).ok_or(too_late)?;
        all.get(name).map(|replicas| replicas[0].address.clone()).ok_or(NO_SERVICE)
    }
}

const NO_SERVICE: Refusal = (StatusCode::NOT_FOUND, "there is no such service\n");

pub async fn hold(State(room): State<Arc<WaitingRoom>>, request: Request) -> Result<Response, Refusal> {
    let (mut head, body) = request.into_parts();
    let target = head.uri.path_and_query().and_then(|target| target.as_str().strip_prefix('/')?.split_once('/'));
    let (name, rest) = target.and_then(|(name, rest)| Some((name.parse().ok()?, rest))).ok_or(NO_SERVICE)?;

    let stated = head.headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let is_chunked = head.headers.remove(header::TRANSFER_ENCODING).is_some();
    let length = stated.unwrap_or(if is_chunked { BODY_BYTES_MAX } else { 0 }).min(BODY_BYTES_MAX);
    let full = (StatusCode::SERVICE_UNAVAILABLE, "too many requests wait for services to start: try again\n");
    let _space = room.space.try_acquire_many(length.max(REQUEST_BYTES_MIN) as u32).map_err(|_| full)?;
    let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "a request of over 32 MiB cannot wait for its service to start\n");
    let body = to_bytes(body, length).await.map_err(|_| too_large)?;

    let url = format!("http://{}/{rest}", room.first_replica(&name).await?);
    let sent = room.http.request(head.method, url).headers(head.headers).body(body).send().await;
    let answer = sent.map_err(|_| (StatusCode::BAD_GATEWAY, "the service's replica did not answer\n"))?;
    let (status, headers) = (answer.status(), answer.headers().clone());
    let chunks = futures::stream::try_unfold(answer, async |mut answer| {
        answer.chunk().await.map(|chunk| Some((chunk?, answer)))
    });
    let mut response = Response::new(Body::from_stream(chunks));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}
