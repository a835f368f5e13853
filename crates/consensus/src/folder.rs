//! Opening a replica's folder.

use std::{
    fs::{self, File},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use slotwise_model::ReplicaName;

use crate::{
    Failure,
    failure::FirstFailure,
    log::{self, Log},
    machine::{self, Machine},
};

/// Locks the folder against a second replica, and clears what a crash left half written.
pub(crate) fn claim_folder(folder: &Path) -> Result<File, Failure> {
    make_folder(folder)?;
    let unwritable = |cause| Failure::unwritable(folder, cause);
    let lock = File::open(folder).map_err(unwritable)?;
    lock.try_lock().map_err(|_| Failure::InUse(folder.into()))?;
    for entry in fs::read_dir(folder).map_err(unwritable)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(slotwise_codec::DRAFT_PREFIX) {
            fs::remove_file(entry.path()).map_err(unwritable)?;
        }
    }
    Ok(lock)
}

/// Either file without the other would pass for a whole but shorter history.
pub(crate) fn open_storage(
    folder: &Path,
    name: &ReplicaName,
    first_failure: &FirstFailure,
) -> Result<(Log, Machine), Failure> {
    let machine = Machine::open(folder, first_failure.clone())?;
    if machine.applied_index().is_some() && !folder.join(log::FILE).exists() {
        return Err(Failure::damaged(&folder.join(log::FILE), "it is missing"));
    }
    let log = Log::open(folder, name, first_failure.clone())?;
    if log.header().purged.map(|id| id.index) > machine.applied_index() {
        return Err(Failure::damaged(&folder.join(machine::FILE), "it is missing, or older than the log needs"));
    }
    Ok((log, machine))
}

/// For its owner alone: the log holds jobs' commands.
pub(crate) fn make_folder(folder: &Path) -> Result<(), Failure> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|cause| Failure::unwritable(folder, cause))
}
