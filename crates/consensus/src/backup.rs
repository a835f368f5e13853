//! Backups, and the folder from which a control plane begins again.
//!
//! A backup has the format of a replica's snapshot. A restore makes a new Raft group of one, whose history is that
//! snapshot, so the other replicas join it as they would any leader that has compacted its log.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    path::Path,
    time::SystemTime,
};

use serde::Deserialize;
use slotwise_model::{AttemptId, JobId, ReplicaName, Span, Timestamp};
use slotwise_state::{Author, Command, Entry, State};

use crate::{
    Failure, Member,
    apply::apply,
    archive::{self, Archive},
    folder::claim_folder,
    formats::SNAPSHOT,
    log, machine,
    records::{Applied, Header, LogId, Membership, Snapshot, Vote},
};

/// The control plane's clock and this machine's may be this far apart, and both be right enough.
const CLOCK_TOLERANCE: Span = Span::from_mins(1);

pub fn to_bytes(state: &State) -> Vec<u8> {
    SNAPSHOT.encode(&Snapshot { applied: Applied::default(), state: state.clone() })
}

pub fn read(path: &Path) -> Result<State, Failure> {
    let no_backup = |cause: String| Failure::NoBackup { path: path.into(), cause };
    if !path.is_file() {
        return Err(no_backup("there is no such file".into()));
    }
    let file = File::open(path).map_err(|cause| no_backup(cause.to_string()))?;
    let Snapshot { state, .. } = SNAPSHOT
        .read(file)
        .map_err(|cause| no_backup(format!("{cause}; give the whole file from `slotwise backup`")))?;
    state.id().is_some().then_some(state).ok_or_else(|| no_backup("it holds no control plane".into()))
}

/// All that a stopped replica has, with what it did not know to be committed: the leader may have acknowledged that.
pub fn salvage(folder: &Path) -> Result<State, Failure> {
    let no_backup = |cause: &str| Failure::NoBackup { path: folder.into(), cause: cause.into() };
    if !folder.join(log::FILE).exists() {
        return Err(no_backup("it is not a replica's folder"));
    }
    let (_lock, snapshot) = (claim_folder(folder)?, folder.join(machine::FILE));
    let loaded = SNAPSHOT.load(&snapshot).map_err(|cause| Failure::unreadable(&snapshot, cause))?;
    let Snapshot { applied, mut state } = loaded.unwrap_or_default();
    for batch in log::commands_after(folder, applied.up_to.map(|id| id.index))? {
        apply(&batch, &mut state).map_err(|cause| Failure::unreadable(&folder.join(log::FILE), cause))?;
    }
    state.id().is_some().then_some(state).ok_or_else(|| no_backup("its replica never joined a control plane"))
}

/// Makes `folder` that of the one replica of a new epoch, and returns the state that it begins with.
pub fn restore(
    mut state: State,
    folder: &Path,
    name: ReplicaName,
    suspends_access: bool,
    old_accounting: Option<&Path>,
) -> Result<State, Failure> {
    let _lock = claim_folder(folder)?;
    if [log::FILE, machine::FILE].iter().any(|file| folder.join(file).exists()) {
        return Err(Failure::NotEmpty(folder.into()));
    }
    let (now, backup_at) = (Timestamp::from(SystemTime::now()), state.now());
    if now + CLOCK_TOLERANCE < backup_at {
        return Err(Failure::ClockBehind { now, backup_at });
    }
    let restored = state.apply(&Entry {
        at: now,
        author: Author::Scheduler,
        command: Command::Restore { backup_at, suspends_access },
    });
    restored.expect("a restore is never refused");
    if let Some(old) = old_accounting {
        inherit_accounting(&mut state, old, folder).map_err(|cause| Failure::NoBackup {
            path: old.into(),
            cause: format!("{cause}; give the `accounting` folder of one of the lost replicas"),
        })?;
    }

    let id = getrandom::u64().map_err(|cause| Failure::unwritable(folder, cause))?;
    let start = Some(LogId { term: 1, leader: id, index: 1 });
    // It corrects its addresses when it starts, as does any replica that has moved.
    let members = [(id, Member { name: name.clone(), ..Member::default() })].into();
    let membership = Membership { voters: vec![BTreeSet::from([id])], members };
    let applied = Applied { up_to: start, membership_since: start, membership };
    SNAPSHOT
        .save(&folder.join(machine::FILE), &Snapshot { applied, state: state.clone() })
        .map_err(|cause| Failure::unwritable(folder, cause))?;
    let vote = Some(Vote { term: 1, leader: id, committed: false });
    let header = Header { id, name, vote, committed: start, purged: start };
    log::create(&folder.join(log::FILE), &header).map_err(|cause| Failure::unwritable(folder, cause))?;
    Ok(state)
}

/// The records that were made after the backup are in no state, so all are left in the files for other replicas to copy.
fn inherit_accounting(state: &mut State, old: &Path, folder: &Path) -> io::Result<()> {
    #[derive(Deserialize)]
    struct Ended {
        job: JobId,
        attempt: u32,
        started_at: Timestamp,
        at: Timestamp,
        state: String,
    }
    let (files, new) = (archive::files(old)?, folder.join(archive::FOLDER));
    if files.is_empty() {
        return Err(io::Error::other("it has no records"));
    }
    let mut archive = Archive::open(new)?;
    for (_, path) in files {
        let records = fs::read(path)?;
        archive.append(&records)?;
        for ended in archive::lines(&records).filter_map(|(_, line)| serde_json::from_slice::<Ended>(line).ok()) {
            let id = AttemptId { job: ended.job, number: ended.attempt };
            state.end_as_accounted(id, ended.started_at, ended.at, ended.state == "succeeded");
        }
    }
    // The old replica may have lagged behind the backup.
    archive.complete_up_to = archive.complete_up_to.max(state.accounting().forgotten());
    archive.catch_up(state.accounting())?;
    let command = Command::Archived { up_to: archive.complete_up_to };
    state.apply(&Entry { at: state.now(), author: Author::Scheduler, command }).map(drop).map_err(io::Error::other)
}
