//! `slotwise port-forward` and `ssh-proxy`: other programs' connections into a job, as its steps.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use slotwise_client::block_on;
use slotwise_model::JobId;
use tokio::net::TcpListener;

use crate::{jobs::exec, terminal::safe};

#[derive(clap::Args)]
pub struct ForwardArgs {
    id: JobId,
    /// The job's port, or a local one and the job's, like 9000:8888. A local 0 is any
    #[arg(value_name = "[LOCAL:]PORT", value_parser = ports)]
    ports: (u16, u16),
    /// The node of a gang, from 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    rank: u32,
}

fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    local.parse().ok().zip(remote.parse().ok()).ok_or("write it like 8888 or 9000:8888")
}

pub fn forward(ForwardArgs { id, ports: (local, port), rank }: ForwardArgs) -> anyhow::Result<()> {
    block_on(async {
        let nodes = exec::allocation(id).await?.access.nodes.len() as u32;
        ensure!(rank < nodes, "--rank: job {id} has ranks 0 to {}", nodes - 1);
        let cure = || format!("cannot listen at port {local}: choose another, like 0:{port}");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.with_context(cure)?;
        let own = listener.local_addr()?;
        crate::terminal::print(format_args!("{own}\n"))?;
        eprintln!("Forwarding to port {port} of job {id}. Ctrl-C ends that.");
        let carry = async |(stream, peer): (tokio::net::TcpStream, _)| {
            ensure!(is_own(peer, own), "a connection of another user of this machine was refused");
            stream.set_nodelay(true)?;
            // Each time, since the job may have been restarted elsewhere.
            anyhow::Ok(exec::allocation(id).await?.forward(rank, port, stream).await?)
        };
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => open.push(carry(accepted?)),
                Some(done) = open.next() => done.unwrap_or_else(|why| eprintln!("warning: {}", safe(&why.to_string()))),
            }
        }
    })
}

/// A login node has many users, and they all can reach its loopback.
fn is_own(peer: SocketAddr, listener: SocketAddr) -> bool {
    let [from, to] = [peer, listener].map(|end| {
        format!(
            "{:08X}:{:04X}",
            u32::from_ne_bytes(match end {
                SocketAddr::V4(end) => end.ip().octets(),
                SocketAddr::V6(_) => [0; 4],
            }),
            end.port()
        )
    });
    let (uid, tables) =
        (rustix::process::getuid().as_raw().to_string(), ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string));
    let mut sockets =
        tables.iter().flatten().flat_map(|table| table.lines()).map(|line| Vec::from_iter(line.split_whitespace()));
    sockets.any(|fields| fields.len() > 7 && fields[1].ends_with(&from) && fields[2].ends_with(&to) && fields[7] == uid)
}

#[derive(clap::Args)]
pub struct SshArgs {
    /// Like job-12, or job-12.3 for a rank of a gang
    #[arg(value_parser = host)]
    host: (JobId, u32),
    /// The public keys that may log in [default: those in ~/.ssh and in your agent]
    #[arg(long, value_name = "FILE.pub")]
    key: Vec<PathBuf>,
}

fn host(text: &str) -> Result<(JobId, u32), &'static str> {
    let name = text.trim_start_matches("job-");
    let (id, rank) = name.split_once('.').unwrap_or((name, "0"));
    id.parse().ok().zip(rank.parse().ok()).ok_or("write it like job-12, or job-12.3 for a rank")
}

pub fn ssh_proxy(SshArgs { host: (id, rank), key: mut files }: SshArgs) -> anyhow::Result<()> {
    let mut keys = String::new();
    if files.is_empty() {
        let own = std::env::home_dir().and_then(|home| fs::read_dir(home.join(".ssh")).ok()).into_iter().flatten();
        files.extend(
            own.flatten().map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == "pub")),
        );
        let agent = Command::new("ssh-add").arg("-L").output().ok().filter(|listed| listed.status.success());
        keys.extend(agent.map(|listed| String::from_utf8_lossy(&listed.stdout).into_owned()));
    }
    for file in files {
        keys += &(fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))? + "\n");
        ensure!(!keys.contains("PRIVATE KEY"), "{} is a private key: give its .pub", file.display());
    }
    ensure!(!keys.is_empty(), "you have no SSH key: make one with ssh-keygen, or give --key");
    let command = ["sh", "-c", include_str!("sshd.sh"), "sshd", &keys].map(Into::into).into();
    exec::run(exec::Args { id, rank, all: false, pty: false, command })
}
