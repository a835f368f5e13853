//! `slotwise token` and `whoami`: who may call the control plane.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::future::select_ok;
use slotwise_api::{Done, Grant, IssuedToken, Me, NewToken};
use slotwise_client::{Client, block_on, host_and_port, with_client};
use slotwise_model::{Role, Span, Timestamp, Token, TokenName, UserName};
use slotwise_protocol::{Dialer, LONG_POLL, Purpose, RecoveryClient, RenewingCertificate, within};

use crate::{
    admin::init::read_authority,
    terminal::{self, Format, Table, fields},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token for a script or a person, and print it
    Create {
        /// What it is for, like nightly-eval
        name: TokenName,
        /// Whom it speaks for; only an admin may name another [default: you]
        #[arg(long)]
        user: Option<UserName>,
        #[arg(long, default_value = "user")]
        role: Role,
        /// How long it lasts; only an admin may give more, or `never`
        #[arg(long, default_value = "30d", value_name = "DURATION")]
        expires: Span,
        /// Take the place of that user's token of this name
        #[arg(long)]
        replace: bool,
        /// Write a whole client.toml instead
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// List your tokens or, for an admin, everyone's
    List(Format),
    /// End a token at once
    Revoke {
        #[arg(required_unless_present = "all")]
        name: Option<TokenName>,
        /// Whose [default: yours]
        #[arg(long)]
        user: Option<UserName>,
        /// Every token of that user
        #[arg(long, conflicts_with = "name", requires = "user")]
        all: bool,
    },
    /// Get an admin's token for a day with the authority's key, when the last one is lost or has expired
    Recover {
        #[arg(long, default_value = "authority.pem", value_name = "FILE")]
        authority: PathBuf,
        /// The RPC address of each replica
        #[arg(long = "replica", required = true, value_name = "HOST:PORT", value_delimiter = ',', value_parser = host_and_port)]
        replicas: Vec<String>,
        #[arg(long, default_value = "admin")]
        user: UserName,
    },
    /// After a restore, let the backup's tokens and logins work again
    Resume,
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create { name, user, role, expires, replace, config } => with_client(async |client| {
            let user = user_or_me(&client, user).await?;
            if let Some(path) = config.as_ref().filter(|_| !replace) {
                ensure!(
                    !path.exists(),
                    "{} exists, and may hold a token that is still needed: give another",
                    path.display()
                );
            }
            if !replace {
                require_unused(&client, &user, &name).await?;
            }
            let new = NewToken { name, user: Some(user), role: Some(role), expires: Some(expires) };
            let IssuedToken { token } = client.post("tokens", &new).await?;
            match config {
                Some(path) => client.config_with(token).write(&path),
                None => print_token(&token),
            }
        }),
        Command::List(format) => list(format),
        Command::Resume => with_client(async |client| client.order("access/resume", &Done {}).await),
        Command::Revoke { name, user, .. } => with_client(async |client| {
            let user = user_or_me(&client, user).await?;
            let path = name.map_or(format!("tokens/{user}"), |name| format!("tokens/{user}/{name}"));
            client.delete(&path).await
        }),
        Command::Recover { authority, replicas, user } => print_token(&block_on(recover(&authority, &replicas, user))?),
    }
}

pub async fn user_or_me(client: &Client, user: Option<UserName>) -> anyhow::Result<UserName> {
    Ok(match user {
        Some(user) => user,
        None => client.get::<Me>("me").await?.user,
    })
}

/// The API replaces a namesake, which makes a retry safe. A person should have to ask for that.
pub async fn require_unused(client: &Client, user: &UserName, name: &TokenName) -> anyhow::Result<()> {
    let grants: Vec<Grant> = client.get("tokens").await?;
    let taken = grants.iter().any(|old| old.user == *user && old.name == *name && !old.expired);
    ensure!(!taken, "{user} has a token named {name}: choose another name, or revoke that one");
    Ok(())
}

pub fn print_token(token: &Token) -> anyhow::Result<()> {
    Ok(terminal::print(format_args!("{}\n", token.0))?)
}

fn list(format: Format) -> anyhow::Result<()> {
    let grants: Vec<Grant> = with_client(async |client| Ok(client.get("tokens").await?))?;
    format.print(&grants, || {
        let mut table = Table::new(&["USER", "NAME", "ROLE", "MADE", "EXPIRES"]);
        for Grant { user, name, role, node, created_at, expires_at, expired } in &grants {
            let joins = || format!("joins {}", node.as_ref().map_or("any node", |node| node.as_str()));
            let expires = match *expires_at {
                _ if *expired => "expired".into(),
                Timestamp::NEVER => "never".into(),
                time => time.to_string(),
            };
            table.row(&[user, name, &role.map_or_else(joins, |role| role.to_string()), created_at, &expires]);
        }
        table
    })
}

async fn recover(authority: &Path, replicas: &[String], user: UserName) -> anyhow::Result<Token> {
    let authority = Arc::new(read_authority(authority)?);
    let own = RenewingCertificate::from_authority(authority.clone(), Vec::new(), Duration::from_secs(24 * 3600))?;
    let dialer = Dialer::replica(&authority.trusted(), own)?;
    let ask = async |address: &String| {
        let replica: RecoveryClient = dialer.dial(address, Purpose::Recovery).await.context(address.clone())?.client();
        replica.admin_token(within(2 * LONG_POLL), user.clone()).await?.context(address.clone())
    };
    Ok(select_ok(replicas.iter().map(|address| Box::pin(ask(address)))).await.context("no replica gave a token")?.0)
}

pub fn whoami(format: Format) -> anyhow::Result<()> {
    let me: Me = with_client(async |client| Ok(client.get("me").await?))?;
    let groups = me.groups.iter().map(ToString::to_string).reduce(|first, second| format!("{first} {second}"));
    let (user, role, token) = (me.user.to_string(), me.role.to_string(), me.token.to_string());
    format.print(&me, || {
        fields(&[("user", Some(user)), ("role", Some(role)), ("token", Some(token)), ("groups", groups)])
    })
}
