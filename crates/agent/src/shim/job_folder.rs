//! The folder that a job is given on each node, as `$SLOTWISE_JOB_DIR`. It can read it, and change nothing in it.
//!
//! ```text
//! access.json   the attempt's key and token
//! script/NAME   the script that was submitted
//! bin/          `slotwise`, and the other names that it answers to
//! ```

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink},
    path::{Path, PathBuf},
};

use slotwise_model::{JobAccess, Program};
use slotwise_protocol::Directory;

use crate::{
    RunAs,
    attempts::folder::{AttemptFolder, Intent},
    unix_user::UnixUser,
};

/// The agent's own folder is closed to other users.
const SHARED_BASE: &str = "/run/slotwise-jobs";

fn shared_path(intent: &Intent) -> Option<PathBuf> {
    (intent.config.run_as != RunAs::Agent).then(|| Path::new(SHARED_BASE).join(&intent.name))
}

pub(crate) fn path(intent: &Intent, attempt: &AttemptFolder) -> PathBuf {
    shared_path(intent).unwrap_or_else(|| attempt.path().join("job"))
}

pub(crate) fn make(intent: &Intent, attempt: &AttemptFolder, user: &UnixUser) -> io::Result<()> {
    let (folder, launch) = (path(intent, attempt), &intent.launch);
    let write = |path: PathBuf, bytes: &[u8]| write_for(user.uid.as_raw(), &path, bytes);
    remove(intent);
    shared_path(intent).map(|_| make_public(Path::new(SHARED_BASE))).transpose()?;
    [folder.clone(), folder.join("bin")].iter().try_for_each(|folder| make_public(folder))?;
    // More names for one link cost far less than more links.
    let link = folder.join("bin/slotwise");
    symlink(&intent.program, &link)?;
    intent.aliases.iter().try_for_each(|name| fs::hard_link(&link, link.with_file_name(name)))?;
    if let Some(access) = &launch.access {
        write(folder.join(JobAccess::FILE), &serde_json::to_vec(access)?)?;
    }
    if let Some((name, text)) = launch.program.script.as_ref().zip(launch.environment.0.get(Program::SCRIPT_VARIABLE)) {
        make_public(&folder.join("script"))?;
        write(folder.join("script").join(name), text.as_bytes())?;
    }
    Ok(())
}

fn write_for(uid: u32, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o500).open(path)?;
    fchown(&file, Some(uid), None)?;
    file.write_all(bytes)
}

/// A job may outlast every replica, and the authority, that it was launched under.
pub(crate) fn redirect(attempt: &AttemptFolder, directory: &Directory) -> io::Result<()> {
    let Some(intent) = attempt.intent()? else { return Ok(()) };
    let Some(mut access) = intent.launch.access.clone() else { return Ok(()) };
    (access.session.replicas, access.session.authority) = (directory.api.clone(), directory.authority.clone());
    let file = path(&intent, attempt).join(JobAccess::FILE);
    let draft = file.with_extension("new");
    let _ = fs::remove_file(&draft);
    write_for(fs::metadata(&file)?.uid(), &draft, &serde_json::to_vec(&access)?)?;
    fs::rename(draft, file)
}

/// Whatever the agent's umask.
pub(crate) fn make_public(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

/// One inside the attempt's folder goes with that.
pub(crate) fn remove(intent: &Intent) {
    let _ = shared_path(intent).map(fs::remove_dir_all);
}
