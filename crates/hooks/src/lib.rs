//! Running an operator's script, with a time limit.

use std::{
    io::{self, Read, Seek},
    path::Path,
    process::Stdio,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};

/// An agent's own secret, which nothing that it starts is given.
pub const JOIN_VARIABLE: &str = "SLOTWISE_JOIN";
const COMPLAINT_BYTES_MAX: u64 = 400;

/// Kills a script's whole group unless it ended by itself, even if the caller gives up on it.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

/// Runs as this process's user, in its environment with `variables` added. A failure ends with its last line.
pub async fn run(script: &Path, variables: &[(&str, String)], limit: Duration) -> Result<(), String> {
    let attempt = async {
        // A file, since something that the script leaves running would hold a pipe open.
        let mut output = tempfile::tempfile()?;
        let mut command = tokio::process::Command::new(script);
        command.env_remove(JOIN_VARIABLE).envs(variables.iter().cloned()).process_group(0).stdin(Stdio::null());
        let mut child = command.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
        let mut group = Group(child.id().and_then(|pid| Pid::from_raw(pid as i32)));
        let Ok(status) = tokio::time::timeout(limit, child.wait()).await else {
            return Err(io::Error::other(format!("it was still running after {limit:?}")));
        };
        group.0 = None;
        let (status, mut tail) = (status?, Vec::new());
        output.seek(io::SeekFrom::Start(output.metadata()?.len().saturating_sub(COMPLAINT_BYTES_MAX)))?;
        output.take(COMPLAINT_BYTES_MAX).read_to_end(&mut tail)?;
        let last_line = String::from_utf8_lossy(&tail).trim().lines().last().map(String::from);
        if status.success() { Ok(()) } else { Err(io::Error::other(last_line.unwrap_or(status.to_string()))) }
    };
    attempt.await.map_err(|cause| format!("{} failed: {cause}", script.display()))
}
