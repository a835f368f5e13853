//! A file system that a test can fill. It needs root.

use std::{fs, path::PathBuf, process::Command};

use crate::user::succeeded;

/// It is mounted for as long as this is kept.
pub struct SmallDisk(pub PathBuf);

impl SmallDisk {
    pub fn mount(folder: PathBuf, size: &str) -> Self {
        fs::create_dir_all(&folder).unwrap();
        let size = format!("size={size}");
        succeeded(Command::new("mount").args(["-t", "tmpfs", "-o", &size, "tmpfs"]).arg(&folder).output().unwrap());
        Self(folder)
    }

    pub fn resize(&self, size: &str) {
        succeeded(Command::new("mount").args(["-o", &format!("remount,size={size}")]).arg(&self.0).output().unwrap());
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
