//! What the commands that run until they are stopped have in common.

use std::{
    io::{self, IsTerminal},
    sync::atomic::{AtomicBool, Ordering},
};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// The libraries report every election and dropped connection as an error. Slotwise says what matters itself.
const LOG_FILTER_DEFAULT: &str = "off,slotwise=info";

static LOGS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

#[derive(clap::Args)]
pub struct Daemon {
    /// How to write the log, which goes to stderr
    #[arg(long, env = "SLOTWISE_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    /// End when the parent process does
    #[arg(long, hide = true)]
    with_parent: bool,
}

impl Daemon {
    /// Logs go to stderr, filtered by `$SLOTWISE_LOG`.
    pub fn start(&self) -> io::Result<()> {
        if self.with_parent {
            set_parent_process_death_signal(Some(Signal::KILL))?;
        }
        let filter = EnvFilter::try_from_env("SLOTWISE_LOG").unwrap_or_else(|_| LOG_FILTER_DEFAULT.into());
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
        match self.log_format {
            LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).with_writer(io::stderr).init(),
            LogFormat::Json => logs
                .with_writer(io::stderr)
                .json()
                .flatten_event(true)
                .with_current_span(false)
                .with_span_list(false)
                .init(),
        }
        LOGS_JSON.store(self.log_format == LogFormat::Json, Ordering::Relaxed);
        Ok(())
    }
}

/// Last words have to be JSON too, then.
pub fn logs_json() -> bool {
    LOGS_JSON.load(Ordering::Relaxed)
}

/// A replica holds a connection for each node, far past the usual soft limit.
pub fn allow_many_connections() -> io::Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
}

/// Resolves at SIGTERM or SIGINT, which from now on do not end the process by themselves.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
