//! The process that shims are forked from, since to start this program anew would be most of a launch.
//!
//! It waits on a socket for an attempt's folder, and for the open FIFO of its orders. A descriptor that is on its way
//! counts as open, so the FIFO shows a living shim from the moment that it is sent. It goes when its agent does.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    os::{
        fd::{OwnedFd, RawFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
    process::Stdio,
    sync::Mutex,
};

use nix::{
    sys::signal::{SigHandler, Signal, signal},
    unistd::{ForkResult, fork},
};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use crate::shim::descriptors;

/// The agent's end.
pub(crate) struct Forker(Mutex<Option<OwnedFd>>);

impl Forker {
    /// If that fails, the first launch says why.
    pub fn start() -> Self {
        Self(Mutex::new(start().ok()))
    }

    /// A forker that has been killed is replaced.
    pub fn hand_over(&self, folder: &Path, orders: &File) -> io::Result<()> {
        let mut socket = self.0.lock().unwrap();
        let send = |socket: &OwnedFd| descriptors::send(socket, folder.as_os_str().as_bytes(), orders);
        socket.as_ref().and_then(|socket| send(socket).ok()).map_or_else(|| send(socket.insert(start()?)), Ok)
    }
}

fn start() -> io::Result<OwnedFd> {
    let (ours, theirs) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    // This names the running binary even after an upgrade has replaced its file.
    let mut forker = tokio::process::Command::new("/proc/self/exe");
    forker.arg0("slotwise").arg("shim").current_dir("/").env_remove(slotwise_hooks::JOIN_VARIABLE);
    let mut child = forker.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    tokio::spawn(async move { child.wait().await });
    Ok(ours)
}

/// Returns once in each new shim, with its folder and its FIFO of orders, and in the forker once its agent has gone.
/// The process must have only one thread.
#[allow(unsafe_code, reason = "nothing safe forks without running another program")]
pub(crate) fn fork_shims(complain: impl Fn(PathBuf, io::Error)) -> io::Result<Option<(PathBuf, OwnedFd)>> {
    close_inherited_descriptors()?;
    // SAFETY: no handler is installed. Ignoring the signal has the kernel reap the shims.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
    while let Some((path, orders)) = descriptors::receive(io::stdin())? {
        let path = PathBuf::from(OsString::from_vec(path));
        // SAFETY: there is no other thread, whose locks the child would find held.
        match unsafe { fork() } {
            Ok(ForkResult::Parent { .. }) => {}
            Ok(ForkResult::Child) => {
                // SAFETY: no handler is installed.
                unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
                rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
                return Ok(Some((path, orders)));
            }
            Err(cause) => complain(path, cause.into()),
        }
    }
    Ok(None)
}

/// Whoever started the agent may have left some open, and they are not for jobs.
fn close_inherited_descriptors() -> io::Result<()> {
    let numbers = fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    // One of them was the listing's own, and is closed already.
    Vec::<RawFd>::from_iter(numbers).into_iter().filter(|&number| number > 2).for_each(|it| _ = nix::unistd::close(it));
    Ok(())
}
