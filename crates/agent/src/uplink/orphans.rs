//! What a node tells a control plane that has been restored from a backup, and may not know what runs here.

use std::{io, sync::Arc};

use slotwise_model::{Environment, OrphanedAttempt};

use crate::attempts::folder::{AgentFolder, AttemptFolder};

/// Enough to know a command by, and little enough for a full node's to fit in one message.
const COMMAND_BYTES_MAX: usize = 1024;

pub(crate) fn gather(folder: &AgentFolder) -> io::Result<Vec<OrphanedAttempt>> {
    let describe = |attempt: AttemptFolder| {
        let intent =
            attempt.intent().inspect_err(|error| tracing::warn!(%error, "an attempt cannot be adopted")).ok()??;
        let (mut launch, mut room) = (intent.launch, COMMAND_BYTES_MAX);
        launch.program.command.retain_mut(|word| {
            word.truncate(word.floor_char_boundary(room));
            room = room.saturating_sub(word.len() + 1);
            room > 0 || !word.is_empty()
        });
        launch.access = None;
        let parent = launch.environment.0.get_key_value(Environment::TRACE_PARENT);
        launch.environment =
            Arc::new(Environment(parent.map(|(name, it)| (name.clone(), it.clone())).into_iter().collect()));
        Some(OrphanedAttempt { attempt: intent.attempt, launch, age: attempt.age() })
    };
    Ok(folder.attempts()?.into_values().filter_map(describe).collect())
}
