//! The actor that turns the passing of time into commands, since the state machine has no clock.

use std::{sync::Arc, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use slotwise_rpc::HEARTBEAT_INTERVAL;
use slotwise_state::{Command, Presence};

use crate::office::Office;

const INTERVAL: Duration = Duration::from_millis(50);
/// Long enough for an agent to be restarted unnoticed.
const SILENT_AFTER: Duration = HEARTBEAT_INTERVAL.saturating_mul(6);

#[derive(Clone)]
pub(crate) struct Timekeeper(pub Arc<Office>);

impl Actor for Timekeeper {
    type Msg = ();
    /// How many nodes were held back from draining at the last look, so that each rise is logged once.
    type State = usize;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<()>, (): ()) -> Result<usize, ActorProcessingErr> {
        myself.cast(())?;
        Ok(0)
    }

    /// A proposal that fails needs no handling: either the reign is over, or the next round makes it again.
    async fn handle(&self, myself: ActorRef<()>, (): (), held_back: &mut usize) -> Result<(), ActorProcessingErr> {
        let (office, state) = (&self.0, self.0.consensus.state());
        let nodes: Vec<_> = {
            let contacts = office.contacts.lock().unwrap();
            let quiet =
                |name| contacts.get(name).map_or(office.opened, |contact| contact.heard).elapsed() > SILENT_AFTER;
            let silent = state.nodes().values().filter(|node| node.presence == Presence::Up && quiet(&node.name));
            silent.map(|node| node.name.clone()).collect()
        };
        if !nodes.is_empty() {
            tracing::warn!(count = nodes.len(), first = %nodes[0], "nodes have fallen silent");
            let _ = office.propose(Command::Silence { nodes }).await;
        }
        let count = state.held_back().count();
        if std::mem::replace(held_back, count) < count {
            tracing::error!(count, "automatic draining has stopped: too many nodes have faults; see `slotwise nodes`");
        }
        let leading_since = office.reign.since;
        if state.next_deadline(leading_since) <= office.consensus.now() {
            let _ = office.propose(Command::Tick { leading_since }).await;
        }
        myself.send_after(INTERVAL, || ());
        Ok(())
    }
}
