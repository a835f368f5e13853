//! `slotwise login`: as a login node's Unix user, or in a browser through the site's provider.

use std::{collections::BTreeMap, fs, net::Ipv4Addr, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use axum::{Router, extract::Query, routing::get};
use slotwise_api::{Me, SignOnAnswer, SignOnChallenge, SignOnRequest};
use slotwise_client::{Client, Config, api_url, block_on};
use slotwise_model::Token;
use tokio::{net::TcpListener, sync::mpsc, time::timeout};

const BROWSER_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Args {
    /// Log in with a browser, by the single sign-on of the control plane at this address
    #[arg(value_name = "HOST:PORT", value_parser = api_url)]
    replica: Option<String>,
    /// The control plane's certificate, from `slotwise authority show`, unless this machine trusts the API's own
    #[arg(long, requires = "replica", value_name = "FILE")]
    authority: Option<PathBuf>,
    /// The port on 127.0.0.1 that the browser comes back to. The provider has to allow it
    #[arg(long, default_value_t = 7499, requires = "replica")]
    port: u16,
    /// The agent's --login-socket
    #[arg(long, default_value = slotwise_client::LOGIN_SOCKET, conflicts_with = "replica", value_name = "PATH")]
    socket: PathBuf,
    /// Write over a file that has a token from elsewhere
    #[arg(long)]
    replace: bool,
}

pub fn run(Args { replica, authority, port, socket, replace }: Args) -> anyhow::Result<()> {
    let path = Config::path().context("there is no home folder to keep the token in: set SLOTWISE_CONFIG")?;
    let old = Config::read(&path).ok().filter(Config::renews_itself);
    ensure!(
        !path.exists() || old.is_some() || replace,
        "{} may hold a token that is still needed: give --replace, or set SLOTWISE_CONFIG",
        path.display()
    );
    let read = |file: PathBuf| fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()));
    let authority = authority.map(read).transpose()?.or(old.and_then(|old| old.authority));
    let config = match replica {
        Some(replica) => block_on(sign_on(Config::new(Token(String::new()), vec![replica], authority), port))?,
        None => block_on(Config::log_in(&std::path::absolute(socket)?))?,
    };
    config.write(&path)?;
    let life =
        if config.renews_itself() { "renews itself" } else { "cannot be renewed: the provider does not allow it" };
    let Me { user, role, .. } = block_on(async { Ok(Client::new(config)?.get("me").await?) })?;
    eprintln!("Logged in as {user}, with the role {role}. The token in {} {life}.", path.display());
    Ok(())
}

async fn sign_on(stranger: Config, port: u16) -> anyhow::Result<Config> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on 127.0.0.1:{port}: end the other login"))?;
    let (client, redirect_uri) = (Client::new(stranger)?, format!("http://127.0.0.1:{port}/"));
    let SignOnChallenge { url, state, nonce, verifier } =
        client.post("sign-on/begin", &SignOnRequest { redirect_uri: redirect_uri.clone() }).await?;
    eprintln!("Open this in a browser on this machine:\n\n{}\n", crate::terminal::safe(&url));

    let (sender, mut answers) = mpsc::channel(1);
    let come_back = async move |Query(answer): Query<BTreeMap<String, String>>| {
        if answer.get("state") != Some(&state) {
            return "This is not the login that the terminal is waiting for.";
        }
        let _ = sender.try_send(answer);
        "You can close this page, and go back to the terminal."
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(come_back))).into_future());
    let answer = timeout(BROWSER_TIMEOUT, answers.recv()).await.ok().flatten();
    let mut answer = answer.context("the browser has not come back in 10 minutes: try again")?;
    let refusal = answer.remove("error_description").or(answer.remove("error")).unwrap_or_default();
    let code = Token(answer.remove("code").with_context(|| format!("the provider refused: {refusal}"))?);
    Ok(Config::of_sign_on(client.post("sign-on/finish", &SignOnAnswer { redirect_uri, code, nonce, verifier }).await?))
}
