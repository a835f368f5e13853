//! Plain streams of bytes into a job: to one of its ports, and to its command's standard input.

use std::io;

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

use crate::{Allocation, FromTasks, Receiver, Request, Sender, ToTasks};

const CHUNK_BYTES: usize = 64 << 10;

impl Allocation {
    /// Until the job's end of the connection closes.
    pub async fn forward(&self, rank: u32, port: u16, local: TcpStream) -> io::Result<()> {
        let (mut sender, mut receiver) = self.ask(rank, &Request::Run { step: None, container: None }).await?;
        sender.send(&ToTasks::Connect(port)).await?;
        let (mut from_local, mut to_local) = local.into_split();
        let there = async {
            while let Some(chunk) = chunk(&mut from_local).await {
                sender.send(&ToTasks::Input(chunk)).await?;
            }
            sender.send(&ToTasks::InputEnd).await?;
            std::future::pending().await
        };
        let back = async {
            loop {
                match receiver.receive().await {
                    Ok(FromTasks::Output { bytes, .. }) => to_local.write_all(&bytes).await?,
                    Ok(FromTasks::Refused(why)) => return Err(io::Error::other(why)),
                    _ => return Ok(()),
                }
            }
        };
        tokio::select! { done = there => done, done = back => done }
    }

    /// Until `source` ends, or the command stops reading.
    pub async fn feed(&self, mut source: impl AsyncRead + Unpin) -> io::Result<()> {
        let (mut sender, mut receiver) = self.ask(0, &Request::Input).await?;
        while let Some(chunk) = chunk(&mut source).await
            && sender.send(&ToTasks::Input(chunk)).await.is_ok()
        {}
        let _ = sender.send(&ToTasks::InputEnd).await;
        // To close first could reset the connection, and lose what has yet to be read.
        let _ = receiver.receive::<FromTasks>().await;
        Ok(())
    }
}

/// The runner's side of [`Allocation::forward`].
pub async fn connect(port: u16, mut orders: Receiver, mut caller: Sender) -> io::Result<()> {
    let (mut from_job, to_job) = match TcpStream::connect(("localhost", port)).await {
        Ok(stream) => stream.set_nodelay(true).map(|()| stream.into_split())?,
        Err(cause) => {
            return caller.send(&FromTasks::Refused(format!("nothing answers at its port {port}: {cause}"))).await;
        }
    };
    let there = async {
        if pour(&mut orders, to_job).await {
            // Only the end of the job, or of the caller, is left to come.
            let _ = orders.receive::<ToTasks>().await;
        }
    };
    let back = async {
        while let Some(bytes) = chunk(&mut from_job).await
            && caller.send(&FromTasks::Output { task: 0, stream: Default::default(), bytes }).await.is_ok()
        {}
    };
    tokio::select! { () = there => Ok(()), () = back => Ok(()) }
}

/// Writes a caller's input to `sink`, and closes that. Returns whether the input came to its end.
pub async fn pour(caller: &mut Receiver, mut sink: impl AsyncWrite + Unpin) -> bool {
    loop {
        match caller.receive().await {
            Ok(ToTasks::Input(bytes)) if sink.write_all(&bytes).await.is_ok() => {}
            Ok(ToTasks::Signal(_)) => {}
            other => return matches!(other, Ok(ToTasks::InputEnd)),
        }
    }
}

async fn chunk(source: &mut (impl AsyncRead + Unpin)) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(CHUNK_BYTES);
    source.read_buf(&mut bytes).await.is_ok_and(|length| length > 0).then_some(bytes)
}
