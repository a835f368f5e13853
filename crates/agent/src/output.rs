//! Reading jobs' output for the leader.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, sync::Arc, time::Duration};

use rustix::fs::{Mode, OFlags};
use serde_bytes::ByteBuf;
use slotwise_rpc::{Identity, NodeOutput, OUTPUT_CHUNK_BYTES, OutputRange};
use tarpc::context::Context;
use tokio::{task::spawn_blocking, time::Instant};

use crate::agent::Agent;

/// Output may be on a network file system, where only asking again shows that it has grown.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Clone)]
pub(crate) struct OutputReader(pub Arc<Agent>);

impl NodeOutput for OutputReader {
    async fn identify(self, _: Context) -> Identity {
        self.0.identity.clone()
    }

    async fn read(self, _: Context, range: OutputRange) -> Result<ByteBuf, String> {
        let asked = Instant::now();
        loop {
            let path = self.0.folder.output(range.attempt, range.stream);
            let read = spawn_blocking(move || read_chunk(&path, range.offset)).await.map_err(Into::into).flatten();
            let bytes = read.map_err(|cause| format!("cannot read the output on {}: {cause}", self.0.identity.node))?;
            if !bytes.is_empty() || asked.elapsed() >= range.wait {
                return Ok(bytes.into());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// A job that has not written yet has no output, and neither has one whose output goes to a device or a pipe.
fn read_chunk(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let file = File::from(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    let mut bytes = vec![0; file.metadata()?.len().saturating_sub(offset).min(OUTPUT_CHUNK_BYTES as u64) as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}
