//! The calls of the API.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
use slotwise_api as api;
use slotwise_model::{JobAccess, JobId, Token};

use crate::{ClientError, config::Config, failover::Failover};

const REPLICA_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Client(Failover);

/// Some of a job's output.
pub struct Output {
    pub offset: u64,
    pub bytes: Vec<u8>,
    /// Nothing will follow it.
    pub complete: bool,
}

/// Runs a client command to its end.
pub fn with_client<T>(command: impl AsyncFnOnce(Client) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let client = Client::new(Config::find()?)?;
    block_on(command(client))
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A read of standard input cannot be given up.
    runtime.shutdown_background();
    result
}

impl Client {
    pub fn new(config: Config) -> anyhow::Result<Self> {
        Failover::new(config).map(Self)
    }

    /// For a command that waits for a job. Having once been answered, it outlasts any outage.
    pub fn patient(mut self) -> Self {
        self.0.patient = true;
        self
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// As a leader last listed them, or else as they are configured.
    pub fn replicas(&self) -> Vec<String> {
        self.0.learnt().replicas
    }

    /// For someone else, or for a script.
    pub fn config_with(&self, token: Token) -> Config {
        let mut config = Config::new(token, self.replicas(), self.0.learnt().authority);
        config.timeout = self.config().timeout;
        config
    }

    /// The replica that last led, and the token as last renewed.
    pub fn in_use(&self) -> (String, Token) {
        self.0.in_use()
    }

    /// Asks one replica about itself, with no second try.
    pub async fn ask_replica<T: DeserializeOwned>(&self, address: &str, path: &str) -> anyhow::Result<T> {
        let request =
            self.0.http().get(format!("{address}/{path}")).bearer_auth(self.in_use().1.0).timeout(REPLICA_TIMEOUT);
        Ok(request.send().await?.error_for_status()?.json().await?)
    }

    pub async fn health(&self, address: &str) -> anyhow::Result<api::Health> {
        self.ask_replica(address, "healthz").await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ClientError> {
        self.call(Method::GET, path, |request| request).await
    }

    pub async fn query<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T, ClientError> {
        self.call(Method::GET, path, |request| request.query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, ClientError> {
        self.call(Method::POST, path, |request| request.json(body)).await
    }

    /// A call whose success has nothing to say.
    pub async fn order(&self, path: &str, body: &impl Serialize) -> anyhow::Result<()> {
        Ok(self.post::<api::Done>(path, body).await.map(drop)?)
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        Ok(self.call::<api::Done>(Method::DELETE, path, |request| request).await.map(drop)?)
    }

    /// However often this has to be sent, `key` makes it one job.
    pub async fn submit(&self, job: &api::NewJob, key: &str) -> Result<api::Submitted, ClientError> {
        self.call(Method::POST, "jobs", |request| request.header(api::IDEMPOTENCY_KEY, key).json(job)).await
    }

    pub async fn retry(&self, id: JobId, retry: &api::Retry, key: &str) -> Result<api::Retried, ClientError> {
        self.call(Method::POST, &format!("jobs/{id}/retry"), |request| {
            request.header(api::IDEMPOTENCY_KEY, key).json(retry)
        })
        .await
    }

    pub async fn backup(&self) -> Result<Vec<u8>, ClientError> {
        Ok(self.0.send(Method::POST, "backups", |request| request).await?.1)
    }

    /// A page of JSON lines.
    pub async fn accounting(&self, after: u64) -> Result<Vec<u8>, ClientError> {
        Ok(self.0.send(Method::GET, "accounting", |request| request.query(&api::AccountingQuery { after })).await?.1)
    }

    pub async fn job(&self, id: JobId) -> Result<api::Job, ClientError> {
        self.get(&format!("jobs/{id}")).await
    }

    /// Of its running attempt.
    pub async fn access(&self, id: JobId) -> Result<JobAccess, ClientError> {
        self.get(&format!("jobs/{id}/access")).await
    }

    pub async fn job_unless_array(&self, id: JobId) -> Result<Option<api::Job>, ClientError> {
        match self.job(id).await {
            Err(ClientError::Refused { status: StatusCode::CONFLICT, .. }) => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub async fn jobs(&self, filter: api::JobFilter) -> Result<Vec<api::Job>, ClientError> {
        self.pages("jobs", filter, |job: &api::Job| job.id).await
    }

    pub async fn summaries(&self, filter: api::JobFilter) -> Result<Vec<api::JobSummary>, ClientError> {
        self.pages("jobs/summaries", filter, |job: &api::JobSummary| job.id).await
    }

    /// One after another, up to the filter's limit.
    async fn pages<T: DeserializeOwned>(
        &self,
        path: &str,
        mut filter: api::JobFilter,
        id: fn(&T) -> JobId,
    ) -> Result<Vec<T>, ClientError> {
        let (wanted, mut jobs) = (filter.limit.unwrap_or(usize::MAX), Vec::new());
        while jobs.len() < wanted {
            filter.limit = Some((wanted - jobs.len()).min(api::PAGE_MAX));
            let page: Vec<T> = self.query(path, &filter).await?;
            let Some(last) = page.last() else { break };
            (filter.after, filter.latest) = (Some(id(last)), false);
            if jobs.is_empty() { jobs = page } else { jobs.extend(page) }
        }
        Ok(jobs)
    }

    pub async fn tasks(&self, array: JobId) -> Result<Vec<api::Job>, ClientError> {
        self.jobs(api::JobFilter { all: true, array: Some(array), ..Default::default() }).await
    }

    /// The job once it has ended or, if `attempt` is given, once that has started.
    pub async fn wait_for(&self, id: JobId, attempt: Option<u32>) -> Result<api::Job, ClientError> {
        loop {
            let job: api::Job = self.query(&format!("jobs/{id}"), &api::JobWait { wait: true, attempt }).await?;
            if job.state.has_ended() || attempt.is_some_and(|number| job.attempts.len() >= number as usize) {
                return Ok(job);
            }
        }
    }

    pub async fn output(&self, id: JobId, query: &api::OutputQuery) -> Result<Output, ClientError> {
        let (headers, bytes) =
            self.0.send(Method::GET, &format!("jobs/{id}/output"), |request| request.query(query)).await?;
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let offset = header(api::OUTPUT_OFFSET).and_then(|offset| offset.parse().ok()).unwrap_or(query.offset);
        Ok(Output { offset, bytes, complete: header(api::OUTPUT_COMPLETE) == Some("true") })
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, ClientError> {
        Ok(serde_json::from_slice(&self.0.send(method, path, fill).await?.1)?)
    }
}

/// A fresh idempotency key.
pub fn new_key() -> anyhow::Result<String> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}
