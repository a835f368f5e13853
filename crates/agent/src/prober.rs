//! The actor that asks a service's replica whether it is ready, and how loaded it is.

use std::{
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use slotwise_model::{Assignment, AttemptId, Order, Serving, host_and_port};

use crate::{
    agent::{Agent, Seen},
    load::LoadReader,
    reconcile::Wanted,
};

const INTERVAL_WARMING: Duration = Duration::from_millis(100);
const INTERVAL_READY: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// One slow answer from a busy replica is no reason to send its load to the others.
const FAILURES_TO_UNREADY: u32 = 3;
const BODY_BYTES_MAX: usize = 8 << 20;

#[derive(Clone)]
pub(crate) struct Prober {
    pub agent: Arc<Agent>,
    pub id: AttemptId,
}

pub(crate) struct Probe;

pub(crate) struct Probing {
    http: reqwest::Client,
    since: Instant,
    ready: bool,
    failures: u32,
    load: LoadReader,
}

impl Actor for Prober {
    type Msg = Probe;
    type State = Probing;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Probe>, (): ()) -> Result<Probing, ActorProcessingErr> {
        // A replica is asked at its own port and nowhere else.
        let http = reqwest::Client::builder().tls_certs_only([]).no_proxy().redirect(reqwest::redirect::Policy::none());
        let (http, ready) = (http.timeout(REQUEST_TIMEOUT).build()?, self.agent.folder.attempt(self.id).was_ready());
        myself.cast(Probe)?;
        Ok(Probing { http, since: Instant::now(), ready, failures: 0, load: LoadReader::default() })
    }

    async fn handle(&self, myself: ActorRef<Probe>, _: Probe, probing: &mut Probing) -> Result<(), ActorProcessingErr> {
        // Read each time, since `apply` changes probes without a restart.
        let wanted = Wanted::of(self.id, self.agent.assigned.borrow().as_ref());
        if let Wanted::Assigned(Assignment { order: Order::Run(launch), .. }) = wanted
            && let Some(serving) = &launch.serving
        {
            self.probe_readiness(serving, launch.port, probing).await;
            self.scrape(serving, launch.port, probing).await;
        }
        myself.send_after(if probing.ready { INTERVAL_READY } else { INTERVAL_WARMING }, || Probe);
        Ok(())
    }
}

impl Prober {
    async fn probe_readiness(&self, serving: &Serving, port: u16, probing: &mut Probing) {
        let passed = match &serving.readiness_path {
            Some(path) => self.get(&probing.http, port, path).await.is_ok(),
            None => probing.ready || probing.since.elapsed() >= Duration::from(serving.warmup),
        };
        probing.failures = if passed { 0 } else { probing.failures.saturating_add(1) };
        let ready = passed || (probing.ready && probing.failures < FAILURES_TO_UNREADY);
        if ready != probing.ready {
            probing.ready = ready;
            // Only a head start for the next agent.
            let _ = self.agent.folder.attempt(self.id).mark_ready(ready);
            self.agent.see(|sight| {
                if let Some(seen @ Seen::Running { .. }) = sight.attempts.get_mut(&self.id) {
                    *seen = Seen::Running { ready };
                }
            });
        }
    }

    async fn scrape(&self, serving: &Serving, port: u16, probing: &mut Probing) {
        let load = match serving.scrape.as_ref().filter(|_| probing.ready) {
            None => None,
            Some(scrape) => match self.get(&probing.http, port + scrape.port_offset, &scrape.path).await {
                Ok(metrics) => probing.load.read(scrape, &metrics, probing.since.elapsed()),
                Err(cause) => Some(Err(format!("cannot get {}: {cause}", scrape.path))),
            },
        };
        let mut loads = self.agent.loads.lock().unwrap();
        match load {
            Some(load) => loads.insert(self.id, load),
            None => loads.remove(&self.id),
        };
    }

    /// At the node's own address, as a load balancer would.
    async fn get(&self, http: &reqwest::Client, port: u16, path: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
        let url = format!("http://{}{path}", host_and_port(&self.agent.spec.address, port));
        let (mut response, mut body) = (http.get(url).send().await?.error_for_status()?, Vec::new());
        while let Some(chunk) = response.chunk().await? {
            body.extend(chunk);
            if body.len() > BODY_BYTES_MAX {
                return Err("the answer is over 8 MiB".into());
            }
        }
        Ok(String::from_utf8_lossy(&body).into())
    }
}
