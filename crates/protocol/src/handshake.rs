//! From a socket to a connection whose two ends know each other.
//!
//! 1. The dialer greets, in the clear, with its version and its purpose. The replica answers with the version that it
//!    will speak: the dialer's if it can, and otherwise its own, which ends the connection.
//! 2. TLS 1.3, with a certificate from each end.
//! 3. The replica says whether that certificate may be used for that purpose, and whether it has room.

use std::{io, time::Duration};

use rustix::net::sockopt;
use rustls::{AlertDescription, CertificateError};
use slotwise_certificates::{Authority, Certificate, Holder, REPLICA_HOST};
use slotwise_codec::VERSION;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    Dialer, RenewingCertificate,
    connection::{Connection, Limits},
    previous::{self, Translator},
};

const MAGIC: &[u8; 8] = b"slotwise";
const STEP_TIMEOUT: Duration = Duration::from_secs(3);
/// A peer that acknowledges no byte for this long is gone, and dialling again is quicker than TCP's own backoff.
const DEAD_AFTER: Duration = Duration::from_secs(5);

/// Of a connection on which nothing is sent.
const PROBE_AFTER: Duration = Duration::from_secs(15);
/// A large fleet's heartbeats are rare. The kernels' own probes cost far less, and find a dead machine in [`DEAD_AFTER`].
const PROBE_NODE_AFTER: Duration = Duration::from_secs(3);

const DENIED: u8 = 0;
const ADMITTED: u8 = 1;
const FULL: u8 = 2;
const NO_ROOM: &str = "the replica has as many nodes as its limit on open files allows: raise that (LimitNOFILE)";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// One replica calls another.
    Peer = 1,
    /// An agent calls [`crate::Control`].
    Control = 2,
    /// An agent dials, and then serves [`crate::NodeOutput`].
    Output = 3,
    /// An agent with no certificate calls [`crate::Enrolment`].
    Enrolment = 4,
    /// Whoever has the authority's key calls [`crate::Recovery`].
    Recovery = 5,
    /// Anyone asks for the authority's certificate, which comes in the clear and ends the connection.
    Authority = 6,
}

impl Purpose {
    pub const ALL: [Self; 6] =
        [Self::Peer, Self::Control, Self::Output, Self::Enrolment, Self::Recovery, Self::Authority];

    fn is_open_to(self, holder: Option<&Holder>) -> bool {
        match self {
            Self::Peer | Self::Recovery => holder == Some(&Holder::Replica),
            Self::Control | Self::Output => matches!(holder, Some(Holder::Node(_))),
            Self::Enrolment | Self::Authority => true,
        }
    }

    /// For a dialer of the previous release.
    fn translator(self) -> Option<&'static Translator> {
        match self {
            Self::Control => Some(&previous::CONTROL),
            Self::Output => Some(&previous::OUTPUT),
            Self::Enrolment => Some(&previous::ENROLMENT),
            Self::Recovery => Some(&previous::RECOVERY),
            Self::Peer | Self::Authority => None,
        }
    }

    /// What a replica takes from the other end.
    fn limits(self) -> Limits {
        match self {
            Self::Peer => Limits::TRUSTED,
            Self::Control | Self::Output => Limits::NODE,
            Self::Enrolment | Self::Recovery | Self::Authority => Limits::ANONYMOUS,
        }
    }
}

impl Dialer {
    /// Fails with [`io::ErrorKind::PermissionDenied`] if the replica is the right one, and refuses this certificate;
    /// and with [`io::ErrorKind::Unsupported`] if it is of an earlier version.
    pub async fn dial(&self, address: &str, purpose: Purpose) -> io::Result<Connection> {
        let stream = open(address, purpose).await?;
        let secure = async {
            let mut stream = self.0.connect(REPLICA_HOST.try_into().expect("a valid name"), stream).await?;
            match stream.read_u8().await? {
                ADMITTED => Ok(Connection { stream: stream.into(), limits: Limits::TRUSTED, translator: None }),
                FULL => Err(io::Error::other(NO_ROOM)),
                _ => Err(denied("this certificate is not good for that service")),
            }
        };
        timeout(STEP_TIMEOUT, secure).await?.map_err(explain)
    }
}

/// The certificate of the authority at `address`, if it is the one that `pin` names.
pub async fn fetch_authority(address: &str, pin: u128) -> io::Result<Certificate> {
    let (mut stream, mut certificate) = (open(address, Purpose::Authority).await?.take(4096), Certificate(Vec::new()));
    timeout(STEP_TIMEOUT, stream.read_to_end(&mut certificate.0)).await??;
    let other = "it belongs to another control plane than the join token, or has a newer authority: check the address";
    if certificate.pin() == pin { Ok(certificate) } else { Err(io::Error::other(other)) }
}

async fn open(address: &str, purpose: Purpose) -> io::Result<TcpStream> {
    let connect = async {
        let mut stream = TcpStream::connect(address).await?;
        tune(&stream)?;
        write_greeting(&mut stream, VERSION, purpose as u8).await?;
        match read_greeting(&mut stream).await? {
            (VERSION, _) => Ok(stream),
            (other, _) => Err(other_version(other)),
        }
    };
    timeout(STEP_TIMEOUT, connect).await?
}

fn denied(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

fn explain(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::AlertReceived(AlertDescription::CertificateExpired)) => {
            denied("by its clock this certificate has expired: check the clocks, or join again with a new token")
        }
        Some(rustls::Error::AlertReceived(AlertDescription::UnknownCA)) => {
            denied("this certificate is from an authority that has been retired: join again with a new token")
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            io::Error::other("it belongs to another control plane: check the address")
        }
        _ => error,
    }
}

/// What a dialer has asked for.
#[derive(Debug, Clone, Copy)]
pub struct Greeting {
    pub purpose: Purpose,
    version: u8,
}

/// A replica's side of the handshake.
#[derive(Clone)]
pub struct Acceptor {
    tls: TlsAcceptor,
    authority: Certificate,
}

impl Acceptor {
    pub fn new(authority: &Authority, own: std::sync::Arc<RenewingCertificate>) -> io::Result<Self> {
        Ok(Self { tls: own.rpc_acceptor(&authority.trusted())?, authority: authority.certificate().clone() })
    }

    pub async fn greet(&self, stream: &mut TcpStream) -> io::Result<Greeting> {
        tune(stream)?;
        let (version, asked) = timeout(STEP_TIMEOUT, read_greeting(stream)).await??;
        let purpose = Purpose::ALL.into_iter().find(|&known| known as u8 == asked);
        let is_spoken = version == VERSION || (version == previous::VERSION_BEFORE && purpose != Some(Purpose::Peer));
        write_greeting(stream, if is_spoken { version } else { VERSION }, 0).await?;
        if purpose == Some(Purpose::Control) {
            sockopt::set_tcp_keepidle(&*stream, PROBE_NODE_AFTER)?;
            sockopt::set_tcp_keepintvl(&*stream, Duration::from_secs(1))?;
        }
        match purpose {
            _ if !is_spoken => Err(other_version(version)),
            Some(purpose) => Ok(Greeting { purpose, version }),
            None => Err(io::Error::other("the other end asks for a service that this version lacks")),
        }
    }

    pub async fn show_authority(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.write_all(&self.authority.0).await
    }

    /// Succeeds only for someone to whom the purpose is open, and only if the replica `has_room`.
    pub async fn admit(
        &self,
        stream: TcpStream,
        Greeting { purpose, version }: Greeting,
        has_room: bool,
    ) -> io::Result<(Connection, Option<Holder>)> {
        let secure = async {
            let mut stream = match self.tls.accept(stream).into_fallible().await {
                Ok(stream) => stream,
                Err((error, mut stream)) => {
                    // Closing with bytes unread would reset the connection, and could lose the alert that says why.
                    stream.shutdown().await?;
                    tokio::io::copy(&mut stream.take(1 << 16), &mut tokio::io::sink()).await?;
                    return Err(error);
                }
            };
            let holder = stream.get_ref().1.peer_certificates().and_then(|chain| Holder::of(chain.first()?));
            let (verdict, refusal) = match (purpose.is_open_to(holder.as_ref()), has_room) {
                (false, _) => (DENIED, Some(denied(&format!("{purpose:?} is not open to {holder:?}")))),
                (true, false) => (FULL, Some(io::Error::other(NO_ROOM))),
                (true, true) => (ADMITTED, None),
            };
            stream.write_u8(verdict).await?;
            stream.flush().await?;
            let translator = (version < VERSION).then(|| purpose.translator()).flatten();
            refusal
                .map_or(Ok((Connection { stream: stream.into(), limits: purpose.limits(), translator }, holder)), Err)
        };
        timeout(STEP_TIMEOUT, secure).await?
    }
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, PROBE_AFTER)?;
    sockopt::set_tcp_keepintvl(stream, DEAD_AFTER)?;
    Ok(sockopt::set_tcp_user_timeout(stream, DEAD_AFTER.as_millis() as u32)?)
}

async fn write_greeting(stream: &mut TcpStream, version: u8, purpose: u8) -> io::Result<()> {
    stream.write_all(&[MAGIC.as_slice(), &[version, purpose]].concat()).await
}

/// The other end's version and purpose.
async fn read_greeting(stream: &mut TcpStream) -> io::Result<(u8, u8)> {
    let mut greeting = [0; MAGIC.len() + 2];
    stream.read_exact(&mut greeting).await?;
    match greeting.strip_prefix(MAGIC) {
        Some(&[version, purpose]) => Ok((version, purpose)),
        _ => Err(io::Error::other("the other end is not Slotwise's RPC port: is it the API's?")),
    }
}

fn other_version(theirs: u8) -> io::Error {
    let (kind, older) =
        if theirs < VERSION { (io::ErrorKind::Unsupported, "the other") } else { (io::ErrorKind::Other, "this one") };
    let own = env!("CARGO_PKG_VERSION");
    let words =
        format!("the other end speaks protocol {theirs}, and this Slotwise ({own}) speaks {VERSION}: upgrade {older}");
    io::Error::new(kind, words)
}

#[cfg(test)]
mod tests;
