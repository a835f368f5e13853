//! What replicas and agents share: bytes on the wire and on disk, the services between them, and the supervision of
//! their actors. Internal to Slotwise: no interface here is stable.

pub mod codec;
mod connection;
mod link;
mod services;
pub mod supervision;

pub use connection::{Purpose, accept, client, dial, serve};
pub use link::Link;
pub use services::{
    Activity, Chunk, Control, ControlClient, ControlRequest, Declined, GpuStatus, HEARTBEAT_INTERVAL, Heartbeat,
    Identity, LONG_POLL, Load, NodeOutput, NodeOutputClient, NodeOutputRequest, OUTPUT_CHUNK_BYTES, Obstacle,
    OutputRange, Stream, within,
};
