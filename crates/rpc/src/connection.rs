//! From a socket to a tarpc client or server.
//!
//! tarpc matches methods by position, so two versions that differ could run the wrong one. Each connection therefore
//! opens with a greeting that names the protocol's version, and what the connection is for.

use std::{io, time::Duration};

use futures::StreamExt;
use rustix::net::sockopt;
use serde::{Serialize, de::DeserializeOwned};
use tarpc::{
    serde_transport::Transport,
    server::{BaseChannel, Channel, Serve},
    tokio_util::codec::LengthDelimitedCodec,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::codec::{MESSAGE_BYTES_MAX, Messages};

const MAGIC: &[u8; 8] = b"slotwise";
/// Rises with any change to a service or to a type that one carries, other than a method added at the end.
const PROTOCOL_VERSION: u8 = 1;
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
/// A peer that acknowledges no byte for this long is gone, and dialling again is quicker than TCP's own backoff.
const DEAD_AFTER: Duration = Duration::from_secs(5);
const REQUESTS_IN_FLIGHT_MAX: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// One replica calls another.
    Peer = 1,
    /// An agent calls [`crate::Control`].
    Control = 2,
    /// An agent dials, and then serves [`crate::NodeOutput`].
    Output = 3,
}

pub async fn dial(address: &str, purpose: Purpose) -> io::Result<TcpStream> {
    let connect = async {
        let mut stream = TcpStream::connect(address).await?;
        greet(&mut stream, purpose as u8).await?;
        Ok(stream)
    };
    timeout(GREETING_TIMEOUT, connect).await?
}

pub async fn accept(stream: &mut TcpStream) -> io::Result<Purpose> {
    let asked = timeout(GREETING_TIMEOUT, greet(stream, 0)).await??;
    let purpose = [Purpose::Peer, Purpose::Control, Purpose::Output].into_iter().find(|&known| known as u8 == asked);
    purpose.ok_or_else(|| io::Error::other("the other end asks for a service that this version lacks"))
}

/// Both ends speak first, and each returns the other's purpose.
async fn greet(stream: &mut TcpStream, purpose: u8) -> io::Result<u8> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&*stream, true)?;
    sockopt::set_tcp_keepidle(&*stream, DEAD_AFTER)?;
    sockopt::set_tcp_user_timeout(&*stream, DEAD_AFTER.as_millis() as u32)?;
    stream.write_all(&[MAGIC.as_slice(), &[PROTOCOL_VERSION, purpose]].concat()).await?;
    let mut greeting = [0; MAGIC.len() + 2];
    stream.read_exact(&mut greeting).await?;
    match greeting.strip_prefix(MAGIC) {
        Some(&[PROTOCOL_VERSION, purpose]) => Ok(purpose),
        Some(&[version, _]) => Err(io::Error::other(format!(
            "the other end speaks protocol {version} and this one {PROTOCOL_VERSION}: upgrade the older"
        ))),
        _ => Err(io::Error::other("the other end is not Slotwise's RPC port: is it the API's?")),
    }
}

fn transport<In: DeserializeOwned, Out: Serialize>(stream: TcpStream) -> Transport<TcpStream, In, Out, Messages> {
    let framed = LengthDelimitedCodec::builder().max_frame_length(MESSAGE_BYTES_MAX).new_framed(stream);
    tarpc::serde_transport::new(framed, Messages)
}

/// A client whose connection lasts until it fails, or until the last clone is dropped.
pub fn client<Client, Request, Response>(stream: TcpStream) -> Client
where
    Client: From<tarpc::client::Channel<Request, Response>>,
    Request: Serialize + Send + 'static,
    Response: DeserializeOwned + Send + 'static,
{
    let new = tarpc::client::new(tarpc::client::Config::default(), transport(stream));
    tokio::spawn(new.dispatch);
    new.client.into()
}

/// Answers requests, several at a time, until the connection ends.
pub async fn serve<S>(stream: TcpStream, service: S)
where
    S: Serve<Req: DeserializeOwned + 'static, Resp: Serialize + 'static> + Clone,
{
    let channel = BaseChannel::with_defaults(transport(stream)).max_concurrent_requests(REQUESTS_IN_FLIGHT_MAX);
    let mut handlers = futures::stream::FuturesUnordered::new();
    let mut requests = std::pin::pin!(channel.execute(service));
    loop {
        tokio::select! {
            request = requests.next() => match request {
                Some(handler) => handlers.push(handler),
                None => return,
            },
            Some(()) = handlers.next() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    async fn dial_one_that_says(greeting: &'static [u8]) -> io::Result<TcpStream> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let answer = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.write_all(greeting).await.unwrap();
            stream
        };
        tokio::join!(dial(&address, Purpose::Control), answer).0
    }

    #[tokio::test]
    async fn no_call_is_made_to_another_version_or_another_program() {
        assert!(dial_one_that_says(b"slotwise\x01\x00").await.is_ok());
        assert!(dial_one_that_says(b"slotwise\x02\x00").await.unwrap_err().to_string().contains("protocol 2"));
        assert!(dial_one_that_says(b"HTTP/1.1 400").await.unwrap_err().to_string().contains("not Slotwise's RPC port"));
    }
}
