//! The actor that takes a new authority's secret into use, and encrypts what the first release stored in the clear.

use std::{convert::Infallible, sync::Arc};

use slotwise_actors::Failure;
use slotwise_certificates::Authority;
use slotwise_model::Timestamp;
use slotwise_state::Command;

use crate::{leader::leadership::Leadership, secrets::Secrets};

const BYTES_AT_ONCE: usize = 1 << 20;

/// A proposal that fails needs no handling: either the term is over, or the next round makes it again.
pub(crate) async fn run((leadership, authority): (Leadership, Arc<Authority>)) -> Result<Infallible, Failure> {
    while let Some(id) = authority.secret_to_adopt(leadership.state().secret_at(Timestamp::NEVER)) {
        propose(&leadership, Command::UseSecret { id }).await;
    }
    loop {
        let (state, mut bytes) = (leadership.state(), 0);
        let secrets = Secrets { authority: &authority, state: &state };
        let some = state.unsealed_environments().take_while(|(_, plain)| {
            bytes += plain.bytes();
            bytes - plain.bytes() < BYTES_AT_ONCE
        });
        let environments = Vec::from_iter(some.map(|(digest, plain)| (digest, secrets.in_use().seal(plain))));
        if environments.is_empty() {
            break;
        }
        propose(&leadership, Command::Seal { environments }).await;
    }
    std::future::pending().await
}

async fn propose(leadership: &Leadership, command: Command) {
    if !matches!(leadership.propose(command).await, Ok(Ok(_))) {
        tokio::time::sleep(leadership.heartbeat()).await;
    }
}
