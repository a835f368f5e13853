//! A file's text, with the name to blame it by.

use std::{
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use crate::FileError;

/// Text that is not blank, with `\n` for every line end.
#[derive(Debug, Clone)]
pub struct Source {
    path: PathBuf,
    text: String,
}

impl Source {
    /// Reads UTF-8, or UTF-16 with its byte-order mark, and refuses more than `mib_max` MiB.
    pub fn read(path: &Path, mib_max: u64) -> Result<Self, FileError> {
        let unreadable = |error| FileError::new(path, format!("cannot be read: {error}"));
        let too_large = || FileError::new(path, format!("is larger than the limit of {mib_max} MiB: use a part of it"));
        let bytes_max = mib_max << 20;
        let file = File::open(path).map_err(unreadable)?;
        if file.metadata().map_err(unreadable)?.len() > bytes_max {
            return Err(too_large());
        }
        // A pipe has no length until it has been read.
        let mut bytes = Vec::new();
        if file.take(bytes_max + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > bytes_max {
            return Err(too_large());
        }
        Self::from_bytes(path, &bytes)
    }

    pub fn from_bytes(path: impl AsRef<Path>, bytes: &[u8]) -> Result<Self, FileError> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        let source = Self { path: path.as_ref().to_owned(), text: text.replace("\r\n", "\n").replace('\r', "\n") };
        if malformed {
            let line = source.text.find(char::REPLACEMENT_CHARACTER).map(|offset| source.line_at(offset));
            return Err(source.error("this is not UTF-8 text: save the file as UTF-8").on_line(line));
        }
        if source.text.trim().is_empty() {
            return Err(source.error("is empty"));
        }
        Ok(source)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn error(&self, problem: impl fmt::Display) -> FileError {
        FileError::new(&self.path, problem)
    }

    pub(crate) fn line_at(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }
}
