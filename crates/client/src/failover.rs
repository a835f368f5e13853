//! Getting a call through to the leader, whichever replica that is by now.
//!
//! Every call is safe to repeat. A leader that is paused neither answers nor hangs up, so while a call is slow the other
//! replicas are asked to speak up if they become the leader, and the call moves to the one that does.

mod renewal;

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::select_all;
use reqwest::{
    Method, RequestBuilder, StatusCode,
    header::{HeaderMap, LOCATION, RETRY_AFTER},
};
use slotwise_api::{ErrorCode, Problem};
use slotwise_model::{Span, Token};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{
    ClientError,
    config::{Config, api_url, certificates},
    learnt::Learnt,
    tls::trusting,
};

const TIMEOUT_DEFAULT: Span = Span::from_secs(15);

/// Nearly every call is answered sooner, and so costs the other replicas nothing.
const SECOND_OPINION_AFTER: Duration = Duration::from_millis(50);

const RETRY_PAUSE: Duration = Duration::from_millis(20);

const OVERLOAD_PAUSE: Duration = Duration::from_secs(1);

/// The longest that the API holds a call that waits for something.
const LONG_POLL: Duration = Duration::from_secs(10);
/// How often a patient client says that it still waits.
const OUTAGE_NOTE_INTERVAL: Duration = Duration::from_secs(300);

pub(crate) struct Failover {
    pub config: Config,
    http: Mutex<reqwest::Client>,
    learnt: Mutex<Learnt>,
    pub patient: bool,
    /// The address that last led.
    leader: Mutex<String>,
    /// One slow call asks the other replicas for all. Were each to dial them, that would make the rest slower still.
    asking: tokio::sync::Mutex<()>,
    /// That of the file, until a login is renewed.
    token: Mutex<Token>,
    answered: AtomicBool,
}

type Reply = (HeaderMap, Vec<u8>);

/// One call, over all its tries.
struct Call {
    timeout: Span,
    deadline: Instant,
    last_failure: String,
    is_delete: bool,
    may_have_arrived: bool,
    renewed: bool,
    redirected: bool,
}

/// What follows from one try.
enum Next {
    Done(Result<Reply, ClientError>),
    Repeat,
    RenewLogin,
    WaitOutOverload,
    FindLeader,
}

/// It follows no redirect, and uses no proxy, so that the token goes only to replicas.
fn connector(learnt: &Learnt) -> anyhow::Result<reqwest::Client> {
    let authorities = learnt.authority.as_deref().and_then(certificates).unwrap_or_default();
    let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    Ok(http.tls_backend_preconfigured(trusting(authorities)?).build()?)
}

impl Failover {
    pub fn new(config: Config) -> anyhow::Result<Self> {
        let learnt = Learnt::of(&config);
        Ok(Self {
            http: Mutex::new(connector(&learnt)?),
            leader: Mutex::new(learnt.replicas[0].clone()),
            token: Mutex::new(config.token.clone()),
            learnt: Mutex::new(learnt),
            config,
            patient: false,
            asking: Default::default(),
            answered: false.into(),
        })
    }

    pub fn http(&self) -> reqwest::Client {
        self.http.lock().unwrap().clone()
    }

    pub fn learnt(&self) -> Learnt {
        self.learnt.lock().unwrap().clone()
    }

    pub fn in_use(&self) -> (String, Token) {
        (self.leader.lock().unwrap().clone(), self.token.lock().unwrap().clone())
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply, ClientError> {
        let timeout = self.config.timeout.unwrap_or(TIMEOUT_DEFAULT).min(Span::from_days(365));
        let mut call = Call {
            timeout,
            deadline: Instant::now() + timeout.into(),
            last_failure: "no answer".into(),
            is_delete: method == Method::DELETE,
            may_have_arrived: false,
            renewed: false,
            redirected: false,
        };
        loop {
            let (target, token) = self.in_use();
            let request = fill(self.http().request(method.clone(), format!("{target}/v1/{path}")).bearer_auth(token.0));
            match self.try_once(&mut call, &target, request).await {
                Next::Done(result) => {
                    if let Ok((headers, _)) = &result {
                        self.learn(&target, headers).await;
                    }
                    return result;
                }
                Next::Repeat => {}
                Next::RenewLogin => self.renew_login(&mut call).await?,
                Next::WaitOutOverload => self.wait_out_overload(&mut call, &target).await,
                Next::FindLeader => self.move_to_leader(&mut call, &target).await?,
            }
        }
    }

    async fn try_once(&self, call: &mut Call, target: &String, request: RequestBuilder) -> Next {
        let exchange = async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), (response.headers().clone(), response.bytes().await?.into())))
        };
        let second_opinion = async {
            sleep(SECOND_OPINION_AFTER).await;
            self.await_other_leader(target).await
        };
        let answer = tokio::select! {
            () = second_opinion => None,
            answer = timeout_at(call.deadline + LONG_POLL, exchange) => Some(answer),
        };
        call.may_have_arrived |= match &answer {
            Some(Ok(Ok((status, _)))) => *status == StatusCode::SERVICE_UNAVAILABLE,
            Some(Ok(Err(error))) => !error.is_connect(),
            Some(Err(_)) | None => true,
        };
        let Some(answer) = answer else { return Next::Repeat };
        match answer {
            Ok(Ok((status, reply))) => self.judge(call, target, status, reply),
            Ok(Err(error)) if error.is_builder() => {
                let message = "the token or the idempotency key has a character that HTTP cannot carry".into();
                Next::Done(Err(ClientError::Refused {
                    status: StatusCode::BAD_REQUEST,
                    code: ErrorCode::Malformed,
                    message,
                }))
            }
            Ok(Err(error)) => {
                call.last_failure = format!("{target}: {}", anyhow::Error::new(error).root_cause());
                Next::FindLeader
            }
            Err(_) => Next::FindLeader,
        }
    }

    fn judge(&self, call: &mut Call, target: &str, status: StatusCode, (headers, body): Reply) -> Next {
        let may_wait = self.patient || Instant::now() < call.deadline;
        match status {
            _ if status.is_success() => {
                self.answered.store(true, Ordering::Relaxed);
                Next::Done(Ok((headers, body)))
            }
            StatusCode::TEMPORARY_REDIRECT
                if !call.redirected
                    && let Some(leader) = self.named_by(&headers) =>
            {
                (*self.leader.lock().unwrap(), call.redirected) = (leader, true);
                Next::Repeat
            }
            StatusCode::TEMPORARY_REDIRECT | StatusCode::SERVICE_UNAVAILABLE => {
                call.last_failure = format!("{target} is up, but does not lead");
                Next::FindLeader
            }
            StatusCode::UNAUTHORIZED if !call.renewed && self.config.renews_itself() => Next::RenewLogin,
            StatusCode::TOO_MANY_REQUESTS if headers.contains_key(RETRY_AFTER) && may_wait => Next::WaitOutOverload,
            // The try whose answer was lost has done it.
            StatusCode::NOT_FOUND if call.is_delete && call.may_have_arrived => Next::Done(Ok((headers, b"{}".into()))),
            _ => {
                let foreign = |_| (ErrorCode::Other, format!("{target} answered {status}: is it Slotwise's API?"));
                let (code, message) =
                    serde_json::from_slice(&body).map_or_else(foreign, |Problem { code, error, .. }| (code, error));
                Next::Done(Err(ClientError::Refused { status, code, message }))
            }
        }
    }

    fn outlasts_outages(&self) -> bool {
        self.patient && self.answered.load(Ordering::Relaxed)
    }

    async fn wait_out_overload(&self, call: &mut Call, target: &String) {
        if self.patient {
            call.deadline = Instant::now() + call.timeout.into();
        }
        // The replica that is full may not be the leader.
        let _ = timeout(OVERLOAD_PAUSE.mul_f64(0.5 + fastrand::f64()), self.await_other_leader(target)).await;
    }

    async fn move_to_leader(&self, call: &mut Call, target: &str) -> Result<(), ClientError> {
        match timeout_at(call.deadline, self.find_leader(None)).await.ok().filter(|_| Instant::now() < call.deadline) {
            // A leader that is losing its quorum turns calls away for a moment before it stops claiming to lead.
            Some(leader) if leader == target => sleep(RETRY_PAUSE).await,
            Some(leader) => *self.leader.lock().unwrap() = leader,
            None if self.outlasts_outages() => {
                eprintln!("note: no working leader answers; jobs go on, and so does this");
                call.deadline = Instant::now() + OUTAGE_NOTE_INTERVAL;
            }
            None if self.ask_login_node(call).await => call.deadline = Instant::now() + call.timeout.into(),
            None => {
                let (replicas, last) = (self.learnt().replicas.join(", "), call.last_failure.clone());
                return Err(ClientError::Unreachable { timeout: call.timeout, replicas, last });
            }
        }
        Ok(())
    }

    /// The replica that a redirect leads to. A token goes in the clear only to one that is known.
    fn named_by(&self, headers: &HeaderMap) -> Option<String> {
        let address = api_url(headers.get(LOCATION)?.to_str().ok()?.split_once("/v1/")?.0).ok()?;
        let is_safe = address.starts_with("https:") || self.config.token.0.is_empty();
        (is_safe || self.learnt().candidates().contains(&address)).then_some(address)
    }

    /// Returns once a replica other than this one is taken to lead.
    async fn await_other_leader(&self, than: &String) {
        let _asking = self.asking.lock().await;
        if *self.leader.lock().unwrap() == *than {
            let found = self.find_leader(Some(than)).await;
            *self.leader.lock().unwrap() = found;
        }
    }

    /// The first replica, other than `except`, to say that it leads. This waits for as long as it takes.
    async fn find_leader(&self, except: Option<&String>) -> String {
        let ask = async |address: &String| loop {
            let url = format!("{address}/v1/leader?wait=true");
            let answer = self.http().get(url).timeout(2 * LONG_POLL).send();
            if Some(address) == except {
                std::future::pending().await
            } else if answer.await.is_ok_and(|response| response.status().is_success()) {
                return address.clone();
            }
            sleep(RETRY_PAUSE * 5).await;
        };
        let candidates = self.learnt().candidates();
        select_all(candidates.iter().map(|address| Box::pin(ask(address)))).await.0
    }
}
