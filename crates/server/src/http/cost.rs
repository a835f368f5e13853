//! What a user's command costs everyone else. Commands are applied one at a time, and every replica writes their bytes.

use slotwise_model::JobId;
use slotwise_state::{Command, State};

/// To look at so many jobs costs as much as to change one.
const LOOKS_A_CHANGE: usize = 100;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cost {
    /// Beyond the first, which the limit on calls covers.
    pub jobs: usize,
    pub bytes: usize,
    /// It takes work away, so a user who is past their allowance may still give it.
    pub is_relief: bool,
}

impl Cost {
    pub fn of(command: &Command, state: &State) -> Self {
        let size = |id: &JobId| {
            state.arrays().get(id).map_or(1, |array| array.unfinished as usize + array.tasks as usize / LOOKS_A_CHANGE)
        };
        let (jobs, bytes) = match command {
            Command::Submit(new) => {
                (new.spec.array.as_ref().map_or(1, |array| array.tasks()), new.spec.bytes() + new.environment.bytes())
            }
            Command::Cancel { jobs }
            | Command::Kill { jobs }
            | Command::Hold { jobs, .. }
            | Command::Release { jobs }
            | Command::Prioritize { jobs, .. } => (jobs.iter().map(size).sum(), 0),
            Command::Update { job, .. } => (size(job), 0),
            Command::Retry { job, .. } => {
                let tasks = state.arrays().get(job).map_or(1, |array| array.tasks as usize);
                (tasks + state.jobs().len() / LOOKS_A_CHANGE, 0)
            }
            _ => (0, 0),
        };
        let is_relief = matches!(command, Command::Cancel { .. } | Command::Kill { .. });
        Self { jobs: jobs.saturating_sub(1), bytes, is_relief }
    }
}
