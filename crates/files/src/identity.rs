//! Whether two paths are one file, so that no output replaces an input or another output.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, absolute},
};

/// Sees through links. Files that do not exist yet are compared by their absolute paths.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    match (fs::metadata(one), fs::metadata(other)) {
        (Ok(one), Ok(other)) => (one.dev(), one.ino()) == (other.dev(), other.ino()),
        _ => absolute(one).is_ok_and(|one| absolute(other).is_ok_and(|other| one == other)),
    }
}
