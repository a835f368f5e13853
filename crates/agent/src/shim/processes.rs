//! Finding and signalling the processes of a job, through `/proc`.

use std::{collections::BTreeMap, fs, os::unix::ffi::OsStrExt, path::Path, time::Duration};

use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitOptions, kill_process, wait},
};
use slotwise_steps::TaskEnd;
use tokio::signal::unix::{SignalKind, signal};

use crate::shim::cgroups::Confinement;

/// A variable that every process of an attempt inherits. Its value is the attempt's folder.
pub(crate) const MARKER: &str = "SLOTWISE_ATTEMPT_DIR";
/// A process can fork between being listed and being killed, so killing is repeated until none is left.
pub(crate) const KILL_INTERVAL: Duration = Duration::from_millis(20);
/// Among the kernel's flags of a process.
const FORKED_WITHOUT_EXEC: u32 = 0x40;

#[derive(Debug, Clone, Default)]
pub(crate) struct Process {
    pub pid: i32,
    pub parent: i32,
    pub session: i32,
    pub name: String,
    pub is_fork: bool,
    /// A bit for each signal that has a handler.
    pub handlers: u64,
    pub cpu_ticks: u64,
    /// Of those that it has reaped.
    pub children_cpu_ticks: u64,
    pub resident_pages: u64,
}

impl Process {
    pub fn read(pid: i32) -> Option<Self> {
        let stat = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
        // The name is in brackets, and may hold anything.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<_> = rest.split_whitespace().collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        // A process whose first thread has ended looks like a zombie, though its others run.
        (*fields.first()? != "Z" || *fields.get(17)? != "1").then_some(Self {
            pid,
            name: name.into(),
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            is_fork: fields.get(6)?.parse::<u32>().ok()? & FORKED_WITHOUT_EXEC != 0,
            handlers: number(31)?,
            cpu_ticks: number(11)? + number(12)?,
            children_cpu_ticks: number(13)? + number(14)?,
            resident_pages: number(21)?,
        })
    }

    pub fn catches(&self, signal: Signal) -> bool {
        self.handlers >> (signal.as_raw() - 1) & 1 == 1
    }

    /// It may have ended since it was listed.
    pub fn signal(&self, signal: Signal) {
        let _ = Pid::from_raw(self.pid).map(|pid| kill_process(pid, signal));
    }

    pub fn has_variable(&self, is_wanted: impl Fn(&[u8]) -> bool) -> bool {
        fs::read(format!("/proc/{}/environ", self.pid)).is_ok_and(|all| all.split(|&byte| byte == 0).any(is_wanted))
    }
}

pub(crate) fn living() -> Vec<Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// Parents come before their children.
pub(crate) fn trees(all: Vec<Process>, is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    let (mut found, others): (Vec<_>, Vec<_>) = all.into_iter().partition(is_root);
    let mut children = BTreeMap::<_, Vec<_>>::new();
    others.into_iter().for_each(|process| children.entry(process.parent).or_default().push(process));
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// In a subreaper this is every process that it ever started, however that detached itself. The trees of the children
/// that are `spared` are left out.
pub(crate) fn descendants(spared: &[i32]) -> Vec<Process> {
    trees(living(), |process| process.parent == std::process::id() as i32 && !spared.contains(&process.pid))
}

pub(crate) fn kill_descendants() {
    descendants(&[]).iter().for_each(|process| process.signal(Signal::KILL));
}

/// These no longer end or suspend this process. Unlike ignoring them, that is not inherited.
pub(crate) fn withstand(signals: &[Signal]) -> std::io::Result<()> {
    signals.iter().try_for_each(|kind| signal(SignalKind::from_raw(kind.as_raw())).map(drop))
}

/// Collects the children that have ended, and returns whether any is left.
pub(crate) fn reap(mut ended: impl FnMut(Pid, TaskEnd)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => {
                let exited = TaskEnd::Exited(status.exit_status().unwrap_or(1));
                ended(pid, status.terminating_signal().map_or(exited, TaskEnd::Killed));
            }
            none => return !matches!(none, Err(Errno::CHILD)),
        }
    }
}

/// Kills what is left of an attempt whose shim was killed, and returns once it has all gone.
///
/// A process can shed its marker, or leave its session, and only root's agent has cgroups. So all three are looked at.
pub(crate) async fn sweep(attempt_folder: &Path, session: Option<i32>, confinement: Option<&Confinement>) {
    let marker = [MARKER.as_bytes(), b"=", attempt_folder.as_os_str().as_bytes()].concat();
    loop {
        let confined = confinement.map(Confinement::processes).unwrap_or_default();
        let left = trees(living(), |one| {
            Some(one.session) == session || confined.contains(&one.pid) || one.has_variable(|it| it == marker)
        });
        if left.is_empty() {
            return;
        }
        left.iter().for_each(|process| process.signal(Signal::KILL));
        tokio::time::sleep(KILL_INTERVAL).await;
    }
}
