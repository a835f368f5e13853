//! The submitter's umask, which travels in the job's environment.

use rustix::{fs::Mode, process::umask};
use slotwise_model::Environment;

use crate::attempts::folder::Intent;

/// Returns the one that it replaces. Nothing is taken from the owner, who is the shim's own user on some nodes.
fn set(octal: &str) -> Option<Mode> {
    Some(umask(Mode::from_raw_mode(u32::from_str_radix(octal, 8).ok()? & 0o077)))
}

/// For what a shim makes or starts on the job's behalf.
pub(crate) fn with_that_of<T>(intent: &Intent, work: impl FnOnce() -> T) -> T {
    let own = intent.launch.environment.0.get(Environment::UMASK).and_then(|octal| set(octal));
    let result = work();
    own.map(umask);
    result
}

/// For a process that has the job's environment.
pub(crate) fn adopt() {
    std::env::var(Environment::UMASK).ok().and_then(|octal| set(&octal));
}
