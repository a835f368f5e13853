//! Acting as a job's Unix user.
//!
//! On Linux each thread has its own credentials. So whatever touches a path that a user chose is done on a thread that
//! has become that user, and the kernel decides what is allowed. A process spawned there is born as that user.

use std::{ffi::CString, io, path::PathBuf};

use nix::unistd::{User, getgrouplist};
use rustix::{
    process::{Gid, Uid, getgid, getgroups, getuid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};
use slotwise_model::UserName;

use crate::RunAs;

#[derive(Debug, Clone)]
pub(crate) struct UnixUser {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    pub home: Option<PathBuf>,
}

/// Through NSS, with the primary group among them. This may block.
pub(crate) fn groups_of(user: &User) -> io::Result<Vec<nix::unistd::Gid>> {
    Ok(getgrouplist(&CString::new(user.name.as_str())?, user.gid)?)
}

impl UnixUser {
    /// Through NSS, so LDAP and SSSD users count. This may block.
    pub fn of(owner: &UserName, run_as: RunAs) -> io::Result<Self> {
        let RunAs::Submitter { allow_root } = run_as else {
            return Ok(Self { uid: getuid(), gid: getgid(), groups: getgroups()?, home: std::env::home_dir() });
        };
        let user = User::from_name(owner.as_str())?.ok_or_else(|| io::Error::other("there is no such Unix user"))?;
        if user.uid.is_root() && !allow_root {
            return Err(io::Error::other("jobs may not run as root, unless the agent has --allow-root"));
        }
        let groups = groups_of(&user)?;
        let gid = |gid: nix::unistd::Gid| Gid::from_raw(gid.as_raw());
        let (uid, groups) = (Uid::from_raw(user.uid.as_raw()), groups.into_iter().map(gid).collect());
        Ok(Self { uid, gid: gid(user.gid), groups, home: Some(user.dir) })
    }

    /// For opening files. The thread's real id stays root's, so that the user cannot signal it.
    pub fn with_access<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        self.on_thread(getuid(), work)
    }

    /// For spawning: there is no way back to root.
    pub fn wholly<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        self.on_thread(self.uid, work)
    }

    fn on_thread<T: Send>(&self, real: Uid, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        if self.uid == getuid() {
            return Ok(work());
        }
        let changed = || {
            set_thread_groups(&self.groups)?;
            set_thread_res_gid(self.gid, self.gid, self.gid)?;
            set_thread_res_uid(real, self.uid, real)?;
            Ok(work())
        };
        std::thread::scope(|scope| scope.spawn(changed).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
