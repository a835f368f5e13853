//! The actor that asks a service's replica whether it is ready, and how loaded it is.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use slotwise_actors::{Actor, NextTurn};
use slotwise_model::{Assignment, Order, Serving, Span, host_and_port};
use slotwise_protocol::Load;
use tokio::{task::JoinHandle, time::timeout};

use crate::attempts::{folder::AttemptFolder, load::LoadReader, reconcile::Wanted};

const INTERVAL_WARMING: Duration = Duration::from_millis(100);
const INTERVAL_READY: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(3);
/// SGLang's check generates a token, and waits up to 20 s for it. Scrapes go on meanwhile.
const READINESS_TIMEOUT: Duration = Duration::from_secs(30);
/// One bad answer from a busy replica is no reason to send its load to the others.
const FAILURES_TO_UNREADY: u32 = 3;
const BODY_BYTES_MAX: usize = 8 << 20;

#[derive(Clone, Default)]
pub(crate) struct Probe {
    pub ready: bool,
    pub load: Option<Load>,
    /// It is stopping, and has no request left.
    pub is_drained: bool,
}

pub(crate) struct Prober {
    address: String,
    folder: AttemptFolder,
    tell: Box<dyn Fn(Probe) + Send + Sync>,
    http: reqwest::Client,
    /// `apply` changes probes without a restart.
    subject: Option<Subject>,
    since: Instant,
    ready: bool,
    failures: u32,
    readiness_check: Option<JoinHandle<bool>>,
    load: LoadReader,
}

/// The server that is asked.
#[derive(Clone)]
pub(crate) struct Subject {
    serving: Serving,
    port: u16,
    /// Set while the replica is stopping: its first node, whose requests the others have to outlast.
    draining_at: Option<String>,
}

impl Subject {
    pub fn of(wanted: &Wanted, folder: &AttemptFolder) -> Option<Self> {
        match wanted {
            Wanted::Unknown => None,
            Wanted::Assigned(Assignment { order: Order::Run(launch), .. }) => {
                let serving = launch.serving.clone().filter(|_| launch.rank == 0)?;
                Some(Self { serving, port: launch.port, draining_at: None })
            }
            _ => {
                let launch = folder.intent().ok()??.launch;
                let serving = launch.serving.clone().filter(|serving| serving.drain_timeout > Span::ZERO)?;
                Some(Self { serving, port: launch.port, draining_at: Some(launch.master_address.clone()) })
            }
        }
    }
}

impl Actor for Prober {
    type Message = Wanted;

    fn receive(&mut self, wanted: Wanted) {
        self.subject = Subject::of(&wanted, &self.folder);
    }

    async fn act(&mut self) -> NextTurn {
        let Some(Subject { serving, port, draining_at }) = self.subject.clone() else { return Ok(None) };
        if let Some(first_node) = draining_at {
            self.address = first_node;
            let is_drained = self.is_drained(&serving, port).await;
            (self.tell)(Probe { ready: self.ready, load: None, is_drained });
            return Ok(Some(INTERVAL_READY));
        }
        if self.probe_readiness(&serving, port).await {
            // A scrape may take seconds.
            (self.tell)(Probe { ready: self.ready, ..Probe::default() });
        }
        let load = self.scrape(&serving, port).await;
        (self.tell)(Probe { ready: self.ready, load, is_drained: false });
        Ok(Some(if self.ready { INTERVAL_READY } else { INTERVAL_WARMING }))
    }
}

impl Prober {
    pub fn new(address: String, folder: AttemptFolder, tell: impl Fn(Probe) + Send + Sync + 'static) -> Self {
        // A replica is asked at its own port and nowhere else.
        let http = reqwest::Client::builder().tls_certs_only([]).no_proxy().redirect(reqwest::redirect::Policy::none());
        Self {
            address,
            ready: folder.was_ready(),
            folder,
            tell: Box::new(tell),
            http: http.connect_timeout(CONNECT_TIMEOUT).build().expect("it reads no certificate and no proxy"),
            subject: None,
            since: Instant::now(),
            failures: 0,
            readiness_check: None,
            load: LoadReader::default(),
        }
    }

    /// Returns whether its readiness has changed.
    async fn probe_readiness(&mut self, serving: &Serving, port: u16) -> bool {
        let passed = match &serving.readiness_path {
            Some(path) => {
                let request = self.request(port, path).timeout(READINESS_TIMEOUT);
                let check =
                    self.readiness_check.get_or_insert_with(|| tokio::spawn(async { text(request).await.is_ok() }));
                let Ok(passed) = timeout(INTERVAL_WARMING, check).await else { return false };
                self.readiness_check = None;
                passed.unwrap_or(false)
            }
            None => self.ready || self.since.elapsed() >= Duration::from(serving.warmup),
        };
        self.failures = if passed { 0 } else { self.failures.saturating_add(1) };
        let ready = passed || (self.ready && self.failures < FAILURES_TO_UNREADY);
        let has_changed = std::mem::replace(&mut self.ready, ready) != ready;
        if has_changed {
            // Only a head start for the next agent.
            let _ = self.folder.mark_ready(ready);
        }
        has_changed
    }

    async fn scrape(&mut self, serving: &Serving, port: u16) -> Option<Load> {
        let scrape = serving.scrape.as_ref().filter(|_| self.ready)?;
        match text(self.request(port + scrape.port_offset, &scrape.path)).await {
            Ok(metrics) => self.load.read(scrape, &metrics, self.since.elapsed()),
            Err(cause) => Some(Err(format!("cannot get {}: {cause}", scrape.path))),
        }
    }

    /// A server that is slow to answer may be busy. One that cannot be asked, or tells of no requests, is not waited for.
    async fn is_drained(&mut self, serving: &Serving, port: u16) -> bool {
        let Some(scrape) = &serving.scrape else { return true };
        match text(self.request(port + scrape.port_offset, &scrape.path)).await {
            Ok(metrics) => {
                self.load.read(scrape, &metrics, self.since.elapsed()).is_some_and(|load| load.unwrap_or(0.0) == 0.0)
            }
            Err(cause) => {
                !cause.downcast_ref().is_some_and(|cause: &reqwest::Error| cause.is_timeout() && !cause.is_connect())
            }
        }
    }

    /// At the node's own address, as a load balancer would.
    fn request(&self, port: u16, path: &str) -> reqwest::RequestBuilder {
        self.http.get(format!("http://{}{path}", host_and_port(&self.address, port))).timeout(SCRAPE_TIMEOUT)
    }
}

async fn text(request: reqwest::RequestBuilder) -> Result<String, Box<dyn Error + Send + Sync>> {
    let (mut response, mut body) = (request.send().await?.error_for_status()?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > BODY_BYTES_MAX {
            return Err("the answer is over 8 MiB".into());
        }
    }
    Ok(String::from_utf8_lossy(&body).into())
}
