//! Clocks and disks are broken without root by a library that each process loads: see `preload/`.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::ensure;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
const FILE: &str = "slotwise-preload.so";

/// The folder that has the library, and a file for each fault in force.
pub struct Preload(PathBuf);

impl Preload {
    pub fn install(folder: &Path) -> io::Result<Self> {
        fs::write(folder.join(FILE), LIBRARY).map(|()| Self(folder.into()))
    }

    /// For a process that is to be broken later.
    pub fn environment(&self) -> [(&'static str, OsString); 2] {
        [("LD_PRELOAD", self.0.join(FILE).into()), ("FAULTS", self.0.clone().into())]
    }

    /// The loader only warns of a library that it cannot load, and every fault would then pass for survived.
    pub fn require_in(&self, pid: u32) -> anyhow::Result<()> {
        ensure!(
            fs::read_to_string(format!("/proc/{pid}/maps"))?.contains(FILE),
            "clock and disk faults need a dynamically linked slotwise, and a folder that is not mounted noexec and \
             has no space or colon in its path: give another --dir than {}",
            self.0.display()
        );
        Ok(())
    }

    pub fn set(&self, fault: &str, pid: u32, number: i64) -> io::Result<()> {
        let draft = self.0.join("fault");
        fs::write(&draft, number.to_string())?;
        fs::rename(draft, self.0.join(format!("{fault}-{pid}")))
    }

    pub fn clear(&self, fault: &str, pid: u32) {
        // An overlapping fault of the same kind may have cleared it.
        let _ = fs::remove_file(self.0.join(format!("{fault}-{pid}")));
    }
}
