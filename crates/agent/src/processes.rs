//! Finding and signalling the processes of a job, through `/proc`.

use std::{collections::BTreeMap, fs, os::unix::ffi::OsStrExt, path::Path, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

/// A variable that every process of an attempt inherits. Its value is the attempt's folder.
pub(crate) const MARKER: &str = "SLOTWISE_ATTEMPT_DIR";
/// A process can fork between being listed and being killed, so killing is repeated until none is left.
pub(crate) const KILL_INTERVAL: Duration = Duration::from_millis(20);

/// Every process, under its parent.
fn children_by_parent() -> BTreeMap<i32, Vec<i32>> {
    let parent_and_child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // After the name, which is in brackets and may hold anything, come the state and the parent.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        Some((str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()?, pid))
    };
    let mut tree = BTreeMap::<_, Vec<_>>::new();
    for (parent, child) in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(parent_and_child) {
        tree.entry(parent).or_default().push(child);
    }
    tree
}

fn signal_trees(mut tree: BTreeMap<i32, Vec<i32>>, mut roots: Vec<i32>, signals: &[Signal]) {
    while let Some(pid) = roots.pop() {
        roots.extend(tree.remove(&pid).unwrap_or_default());
        for &signal in signals {
            // It may have ended since it was listed.
            let _ = Pid::from_raw(pid).map(|pid| kill_process(pid, signal));
        }
    }
}

/// In a subreaper this reaches every process that it ever started, however that detached itself.
pub(crate) fn signal_descendants(signals: &[Signal]) {
    let mut tree = children_by_parent();
    let children = tree.remove(&(std::process::id() as i32)).unwrap_or_default();
    signal_trees(tree, children, signals);
}

/// Kills what is left of an attempt whose shim was killed, and returns once it has all gone.
pub(crate) async fn kill_marked(attempt_folder: &Path) {
    let marker = [MARKER.as_bytes(), b"=", attempt_folder.as_os_str().as_bytes()].concat();
    let is_marked = |pid: &i32| {
        fs::read(format!("/proc/{pid}/environ")).is_ok_and(|all| all.split(|&byte| byte == 0).any(|one| one == marker))
    };
    loop {
        let tree = children_by_parent();
        let marked: Vec<_> = tree.values().flatten().copied().filter(is_marked).collect();
        if marked.is_empty() {
            return;
        }
        signal_trees(tree, marked, &[Signal::KILL]);
        tokio::time::sleep(KILL_INTERVAL).await;
    }
}
