//! The file that points a client at a control plane.

use std::{
    env, fs,
    io::Write,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use reqwest::Url;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use slotwise_api::SignedOn;
use slotwise_files::Document;
use slotwise_model::{Session, Span, Token};
use tokio::{io::AsyncReadExt, net::UnixStream};

use crate::submission::own_job;

const VERSION: u32 = 1;
pub const LOGIN_SOCKET: &str = "/run/slotwise/login.sock";

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    version: Option<u32>,
    pub token: Token,
    /// The API's URL on each replica.
    pub replicas: Vec<String>,
    /// The certificate of the control plane's authority, which is trusted beside the machine's own.
    pub authority: Option<String>,
    /// The socket at which the token renews itself.
    pub login: Option<PathBuf>,
    /// With which the provider of single sign-on renews it.
    pub refresh_token: Option<Token>,
    /// How long to look for a working leader.
    pub timeout: Option<Span>,
    /// The file that it was read from.
    #[serde(skip)]
    pub(crate) source: Option<PathBuf>,
}

impl Config {
    pub fn new(token: Token, replicas: Vec<String>, authority: Option<String>) -> Self {
        Self {
            version: Some(VERSION),
            token,
            replicas,
            authority,
            login: None,
            refresh_token: None,
            timeout: None,
            source: None,
        }
    }

    pub fn renews_itself(&self) -> bool {
        self.login.is_some() || self.refresh_token.is_some()
    }

    pub fn of_sign_on(SignedOn { session, refresh_token }: SignedOn) -> Self {
        Self { refresh_token, ..Self::of_session(session) }
    }

    /// A new login, with the user's own settings kept.
    pub fn renewed(&self, login: Self) -> Self {
        Self { timeout: self.timeout, refresh_token: login.refresh_token.or(self.refresh_token.clone()), ..login }
    }

    /// `$SLOTWISE_CONFIG`, or else the file in the user's own configuration folder.
    pub fn path() -> Option<PathBuf> {
        let own = || {
            Some(
                variable("XDG_CONFIG_HOME")
                    .or_else(|| Some(env::home_dir()?.join(".config")))?
                    .join("slotwise/client.toml"),
            )
        };
        variable("SLOTWISE_CONFIG").or_else(own)
    }

    pub fn of_session(Session { token, replicas, authority }: Session) -> Self {
        Self::new(token, replicas, Some(authority))
    }

    /// Inside a job that has no such file, the job's own token.
    pub fn find() -> anyhow::Result<Self> {
        if let Some(job) = own_job().filter(|_| !Self::path().is_some_and(|path| path.exists())) {
            return Ok(Self::of_session(job.session));
        }
        Self::read(&Self::path().filter(|path| path.exists() || variable("SLOTWISE_CONFIG").is_some()).context(
            "no control plane is configured: run `slotwise login` on a login node, or set SLOTWISE_CONFIG to a \
             client.toml. `slotwise dev` starts a control plane to try, and writes that file",
        )?)
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let document = Document::toml(path)?;
        let mut config = Self { source: Some(path.into()), ..document.parse()? };
        if config.replicas.is_empty() {
            Err(document.error_at("replicas", r#"list each replica's API, like ["https://ctl1:7400"]"#))?;
        }
        for (index, address) in config.replicas.iter_mut().enumerate() {
            *address = api_url(address).map_err(|cure| document.error_at(&format!("replicas[{index}]"), cure))?;
        }
        if config.authority.as_deref().is_some_and(|pem| certificates(pem).is_none()) {
            Err(document.error_at("authority", "give the whole certificate, from its BEGIN line to its END line"))?;
        }
        Ok(config)
    }

    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        write_private(path, &toml::to_string(self)?)
    }

    /// Gets a token for the user of this process from the agent at `socket`.
    pub async fn log_in(socket: &Path) -> anyhow::Result<Self> {
        let mut answer = Vec::new();
        async { UnixStream::connect(socket).await?.read_to_end(&mut answer).await }.await.with_context(|| {
            format!("this is not a login node, or its agent is down: use one, or ask an admin for a token. Nothing answers at {}", socket.display())
        })?;
        let session: Result<Session, String> =
            serde_json::from_slice(&answer).context("the agent stopped midway: try again")?;
        let session = session.map_err(|why| anyhow!("cannot log in: {why}"))?;
        Ok(Self { login: Some(socket.into()), ..Self::of_session(session) })
    }
}

pub(crate) fn certificates(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok().filter(|found| !found.is_empty())
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Checks an address for a flag or a file.
pub fn host_and_port(address: &str) -> Result<String, String> {
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let valid = has_port && Url::parse(&format!("http://{address}")).is_ok_and(|url| url.path() == "/");
    if valid { Ok(address.into()) } else { Err(format!("{address:?} is not an address: write it like ctl1:7400")) }
}

/// With no scheme it is HTTP on loopback and HTTPS elsewhere, as a replica serves it.
pub fn api_url(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('/').to_lowercase();
    let (scheme, address) = text.split_once("://").map_or((None, &*text), |(scheme, address)| (Some(scheme), address));
    let address = host_and_port(address)?;
    let host = address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
    match (scheme, host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())) {
        (None | Some("http"), true) => Ok(format!("http://{address}")),
        (None | Some("https"), _) => Ok(format!("https://{address}")),
        _ => Err(format!("{text} would carry the token in the clear: write https://{address}")),
    }
}

/// Writes a file that only its owner can read, and that appears whole.
pub fn write_private(path: &Path, content: &(impl AsRef<[u8]> + ?Sized)) -> anyhow::Result<()> {
    let write = || -> anyhow::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().context("it is a folder")?;
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content.as_ref())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[test]
fn a_token_goes_in_the_clear_only_to_loopback() {
    for (written, url) in [
        ("127.0.0.1:7400", "http://127.0.0.1:7400"),
        ("[::1]:7400", "http://[::1]:7400"),
        (" HTTPS://localhost:7400/ ", "https://localhost:7400"),
        ("127.0.0.1.example.org:7400", "https://127.0.0.1.example.org:7400"),
        ("10.0.0.1:7400", "https://10.0.0.1:7400"),
    ] {
        assert_eq!(api_url(written).as_deref(), Ok(url));
    }
    assert!(api_url("http://10.0.0.1:7400").unwrap_err().contains("in the clear"));
}
