//! What a container is given of its host's files: the folders that the operator allows, and this program.

use std::{
    collections::BTreeSet,
    fs::{self, File, Permissions},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Component, Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::{
    fs::{Mode, OFlags},
    mount::{UnmountFlags, mount_bind_recursive, unmount},
};
use slotwise_model::Image;
use slotwise_steps::Mount;

use crate::{
    RunAs,
    attempts::folder::{AttemptFolder, Intent},
    shim::job_folder,
    unix_user::UnixUser,
};

pub(crate) const JOB_FOLDER: &str = "/.slotwise";
const PROGRAM_FOLDER: &str = "/.slotwise-program";
/// Nothing below it is ever removed recursively, since users' files are mounted there.
const PINS: &str = "/run/slotwise-mounts";

pub(crate) fn allowed_root<'a>(intent: &'a Intent, path: &(impl AsRef<Path> + ?Sized)) -> Option<&'a PathBuf> {
    let plain = path.as_ref().components().all(|part| part != Component::ParentDir);
    let above = intent.config.mounts.iter().filter(|root| plain && path.as_ref().starts_with(root));
    above.max_by_key(|root| root.as_os_str().len())
}

fn not_allowed(intent: &Intent, path: &str) -> String {
    let allowed = Vec::from_iter(intent.config.mounts.iter().map(|root| root.to_string_lossy())).join(", ");
    format!("{path} may not be mounted on {}, which allows [{allowed}]: see the agent's --allow-mount", intent.node)
}

/// Those that the job asks for, and its working folder's if that is allowed. What is mounted is the operator's own
/// path, never one that a user could swap for a link after it was checked.
pub(crate) fn of_job<'a>(intent: &'a Intent, image: &Image) -> Result<BTreeSet<&'a PathBuf>, String> {
    let asked = image.mounts.iter().map(|path| allowed_root(intent, path).ok_or_else(|| not_allowed(intent, path)));
    asked.chain(allowed_root(intent, &intent.launch.program.folder).map(Ok)).collect()
}

/// Docker's flag for one of a step's mounts. The source is opened as the user, and what was opened is pinned at a path
/// that only root can change. This may block.
pub(crate) fn of_step(intent: &Intent, user: &UnixUser, mount: &Mount, name: &str) -> io::Result<String> {
    let open = || rustix::fs::open(&mount.source, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let source =
        user.with_access(open)?.map_err(|cause| io::Error::other(format!("cannot mount {}: {cause}", mount.source)))?;
    let opened = PathBuf::from(format!("/proc/self/fd/{}", source.as_raw_fd()));
    let real = fs::read_link(&opened)?;
    // Its jobs can run Docker themselves.
    if intent.config.run_as == RunAs::Agent {
        return Ok(flag(&real, Path::new(&mount.target), mount.read_only));
    } else if !intent
        .config
        .mounts
        .iter()
        .filter_map(|root| root.canonicalize().ok())
        .any(|root| real.starts_with(root))
    {
        return Err(io::Error::other(not_allowed(intent, &mount.source)));
    }
    let pins = Path::new(PINS).join(&intent.name);
    fs::create_dir_all(&pins)?;
    fs::set_permissions(PINS, Permissions::from_mode(0o700))?;
    let pin = pins.join(name);
    if user
        .with_access(|| rustix::fs::fstat(&source))?
        .is_ok_and(|it| rustix::fs::FileType::from_raw_mode(it.st_mode).is_dir())
    {
        fs::create_dir(&pin)?;
    } else {
        File::create_new(&pin)?;
    }
    mount_bind_recursive(&opened, &pin)?;
    // Or to unmount the pin would also unmount what is below the source.
    rustix::mount::mount_change(
        &pin,
        rustix::mount::MountPropagationFlags::DOWNSTREAM | rustix::mount::MountPropagationFlags::REC,
    )?;
    Ok(flag(&pin, Path::new(&mount.target), mount.read_only))
}

pub(crate) fn unpin(intent: &Intent) {
    let pins = Path::new(PINS).join(&intent.name);
    for pin in fs::read_dir(&pins).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let _ = unmount(&pin, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        let _ = fs::remove_dir(&pin).or_else(|_| fs::remove_file(&pin));
    }
    let _ = fs::remove_dir(pins);
}

/// Docker reads the value as a line of CSV.
pub(crate) fn flag(source: &Path, target: &Path, read_only: bool) -> String {
    let [source, target] = [source, target].map(|path| path.to_string_lossy().replace('"', "\"\""));
    format!("--mount=type=bind,\"source={source}\",\"target={target}\",readonly={read_only}")
}

/// This program as a container runs it: with the host's loader and libraries, since an image may have others or none.
pub(crate) struct Program {
    /// Docker's, for the program and for the job's folder.
    pub flags: Vec<String>,
    pub command: Vec<String>,
}

impl Program {
    pub fn mount(intent: &Intent, attempt: &AttemptFolder) -> io::Result<Self> {
        let Self { mut flags, command } = Self::find(intent)?;
        // The links in the job's own `bin` would lead nowhere.
        let wrappers = attempt.path().join("container-bin");
        job_folder::make_public(&wrappers)?;
        let names = intent.aliases.iter().map(String::as_str).chain(["slotwise"]);
        for name in names.filter(|name| !wrappers.join(name).exists()) {
            let alias = if name == "slotwise" { "" } else { name };
            fs::write(wrappers.join(name), format!("#!/bin/sh\nexec {} {alias} \"$@\"\n", command.join(" ")))?;
            fs::set_permissions(wrappers.join(name), Permissions::from_mode(0o755))?;
        }
        flags.push(flag(&job_folder::path(intent, attempt), Path::new(JOB_FOLDER), true));
        flags.push(flag(&wrappers, &Path::new(JOB_FOLDER).join("bin"), true));
        Ok(Self { flags, command })
    }

    pub fn find(intent: &Intent) -> io::Result<Self> {
        // The loader lists what it would load, as for `ldd`. The shim reaps the process.
        let mut trace = Command::new(&intent.program);
        trace.arg("--version").env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").stdout(Stdio::piped());
        let listing = io::read_to_string(trace.spawn()?.stdout.ok_or(io::ErrorKind::BrokenPipe)?)?;
        let inside = |name: &str| format!("{PROGRAM_FOLDER}/{name}");
        let (mut flags, mut command) =
            (vec![flag(&intent.program, inside("slotwise").as_ref(), true)], vec![inside("slotwise")]);
        for line in listing.lines() {
            let (name, path) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [loader, ..] if loader.starts_with('/') => {
                    command.splice(..0, [inside("loader"), "--library-path".into(), PROGRAM_FOLDER.into()]);
                    ("loader", loader)
                }
                [name, "=>", path, _] => (name, path),
                _ => continue,
            };
            flags.push(flag(path.as_ref(), inside(name).as_ref(), true));
        }
        Ok(Self { flags, command })
    }
}
