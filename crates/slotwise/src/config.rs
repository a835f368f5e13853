//! The file that points a client at a control plane.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use slotwise_files::Document;
use slotwise_model::Span;
use slotwise_server::Token;

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    version: Option<u32>,
    pub token: Token,
    /// The API's address on each replica, as `host:port`.
    pub replicas: Vec<String>,
    /// How long to look for a working leader.
    pub timeout: Option<Span>,
}

impl Config {
    pub fn new(token: Token, replicas: Vec<String>) -> Self {
        Self { version: Some(VERSION), token, replicas, timeout: None }
    }

    /// From `$SLOTWISE_CONFIG`, or else the user's own configuration folder.
    pub fn find() -> anyhow::Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let own = variable("XDG_CONFIG_HOME").or_else(|| Some(env::home_dir()?.join(".config")));
        let own = own.map(|folder| folder.join("slotwise/client.toml")).filter(|path| path.exists());
        Self::read(&variable("SLOTWISE_CONFIG").or(own).context(
            "no control plane is configured: set SLOTWISE_CONFIG to a client.toml, or put one in ~/.config/slotwise/. \
             `slotwise dev` starts a control plane to try, and writes that file",
        )?)
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let document = Document::toml(path)?;
        let mut config: Self = document.parse()?;
        if config.version.is_some_and(|version| version != VERSION) {
            Err(document.error_at("version", "this Slotwise reads only version 1: upgrade it"))?;
        }
        if config.replicas.is_empty() {
            Err(document.error_at("replicas", r#"list each replica's API, like ["127.0.0.1:7400"]"#))?;
        }
        for (index, address) in config.replicas.iter_mut().enumerate() {
            *address = address.trim().trim_start_matches("http://").trim_end_matches('/').into();
            host_and_port(address).map_err(|cure| document.error_at(&format!("replicas[{index}]"), cure))?;
        }
        Ok(config)
    }

    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        write_private(path, &toml::to_string(self)?)
    }
}

/// Checks an address for a flag or a file.
pub fn host_and_port(address: &str) -> Result<String, String> {
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let valid = has_port && reqwest::Url::parse(&format!("http://{address}")).is_ok_and(|url| url.path() == "/");
    if valid { Ok(address.into()) } else { Err(format!("{address:?} is not an address: write it like 127.0.0.1:7400")) }
}

/// Writes a file that only its owner can read, and that appears whole.
pub fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    let write = || -> anyhow::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().context("it is a folder")?;
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
