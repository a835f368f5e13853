//! Keeping a client current: its login, its replicas and their authority.

use std::{
    fs::{File, TryLockError},
    os::unix::fs::OpenOptionsExt,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use reqwest::header::HeaderMap;
use slotwise_api::{AUTHORITY_HEADER, Authority, Problem, REPLICAS_HEADER, SignOnRenewal};
use tokio::time::{sleep, timeout};

use super::{Call, Failover, LONG_POLL, connector};
use crate::{ClientError, Config, learnt::Learnt};

/// An agent that knows a leader answers well within this.
const LOGIN_NODE_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_POLL: Duration = Duration::from_millis(20);

impl Failover {
    pub(super) async fn learn(&self, leader: &String, headers: &HeaderMap) {
        let (header, mut learnt) = (|name| headers.get(name)?.to_str().ok(), self.learnt());
        header(REPLICAS_HEADER).into_iter().for_each(|list| learnt.follow_list(leader, list));
        if header(AUTHORITY_HEADER).is_some_and(|fingerprint| learnt.has_other_authority_than(fingerprint)) {
            let request = self.http().get(format!("{leader}/v1/authority")).bearer_auth(self.in_use().1.0);
            if let Ok(Authority { pem }) = async { request.timeout(LONG_POLL).send().await?.json().await }.await {
                learnt.authority = Some(pem);
            }
        }
        if self.adopt(&learnt) {
            learnt.save(&self.config);
        }
    }

    /// Returns whether it is news.
    fn adopt(&self, new: &Learnt) -> bool {
        let old = std::mem::replace(&mut *self.learnt.lock().unwrap(), new.clone());
        if old.authority != new.authority
            && let Ok(http) = connector(new)
        {
            *self.http.lock().unwrap() = http;
        }
        old != *new
    }

    pub(super) async fn renew_login(&self, call: &mut Call) -> Result<(), ClientError> {
        let renewed = match &self.config.login {
            Some(socket) => Config::log_in(socket).await.map(|renewed| self.take_login(call, renewed)),
            None => {
                let _turn = self.wait_for_turn().await;
                self.refresh().await.map(|renewed| self.take_login(call, renewed))
            }
        };
        match renewed {
            Ok(()) => {}
            Err(error) if self.outlasts_outages() => {
                eprintln!("note: the login cannot be renewed yet, and this goes on: {error:#}");
                sleep(LONG_POLL).await;
            }
            Err(error) => return Err(ClientError::Login(error)),
        }
        Ok(())
    }

    /// When no replica answers, they may all have moved since this user's last command. Returns whether they have.
    pub(super) async fn ask_login_node(&self, call: &mut Call) -> bool {
        let Some(socket) = self.config.login.as_ref().filter(|_| !call.renewed) else { return false };
        let Ok(Ok(renewed)) = timeout(LOGIN_NODE_TIMEOUT, Config::log_in(socket)).await else { return false };
        let is_news = self.adopt(&Learnt::of(&renewed));
        self.take_login(call, renewed);
        is_news
    }

    fn take_login(&self, call: &mut Call, renewed: Config) {
        (*self.token.lock().unwrap(), call.renewed) = (renewed.token.clone(), true);
        // A home that is full or read-only costs only a login for each command.
        let _ = self.config.source.as_ref().map(|path| self.latest_config().renewed(renewed).write(path));
    }

    /// A provider may end a login whose refresh token comes twice, so commands renew one at a time. The Python client
    /// takes the same lock. A command goes on without it if there are no locks here, or if its holder is stuck.
    async fn wait_for_turn(&self) -> Option<File> {
        let path = self.config.source.as_ref()?.with_added_extension("lock");
        let lock = File::options().append(true).create(true).mode(0o600).open(path).ok()?;
        let acquire = async {
            while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
                sleep(LOCK_POLL).await;
            }
        };
        timeout(4 * LONG_POLL, acquire).await.ok().map(|()| lock)
    }

    /// A provider may take each refresh token only once, and another command may have used this one.
    fn latest_config(&self) -> Config {
        self.config.source.as_ref().and_then(|path| Config::read(path).ok()).unwrap_or_else(|| self.config.clone())
    }

    async fn refresh(&self) -> anyhow::Result<Config> {
        let refresh_token = self.latest_config().refresh_token.context("run `slotwise login` again")?;
        let leader = timeout(LONG_POLL, self.find_leader(None)).await.context("no leader answers")?;
        let request = self.http().post(format!("{leader}/v1/sign-on/renew")).json(&SignOnRenewal { refresh_token });
        let answer = request.timeout(3 * LONG_POLL).send().await?;
        let status = answer.status();
        if !status.is_success() {
            let Problem { error, .. } = answer.json().await?;
            // A new login would fail in the same way, and this one may yet be renewed.
            ensure!(!status.is_server_error(), "{error}");
            bail!("{error}. To log in, run `slotwise login {leader}`");
        }
        Ok(Config::of_sign_on(answer.json().await?))
    }
}
