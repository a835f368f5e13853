//! A stored value: a byte for its version, the value, and a checksum.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    marker::PhantomData,
    path::Path,
    sync::OnceLock,
};

use bincode::config;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Conversion, Translation, VERSION, to_frame};

const CHECKSUM_BYTES: u64 = 4;
const UNSYNCED_BYTES_MAX: usize = 1 << 20;
/// Begins the name of a file that [`Record::save`] has not finished. One that a crash left behind can be removed.
pub const DRAFT_PREFIX: &str = ".draft-";

/// Why a stored record cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it does not match its checksum")]
    Damaged,
    #[error("it has format {0}, and this version of Slotwise reads formats up to {VERSION}")]
    LaterFormat(u8),
    #[error("it does not hold what it should: {0}")]
    Malformed(#[from] bincode::error::DecodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One kind of record. It is written in today's format, and read in that or any earlier one.
pub struct Record<T> {
    /// Of its type, in the layouts.
    name: &'static str,
    conversions: &'static [Conversion],
    /// From each earlier version.
    translations: [OnceLock<Translation>; VERSION as usize - 1],
    holds: PhantomData<fn() -> T>,
}

/// Of a record's bytes.
pub fn version_of(record: &[u8]) -> Option<u8> {
    record.first().copied()
}

impl<T: Serialize + DeserializeOwned> Record<T> {
    pub const fn new(name: &'static str, conversions: &'static [Conversion]) -> Self {
        Self { name, conversions, translations: [const { OnceLock::new() }; _], holds: PhantomData }
    }

    pub fn encode(&self, value: &T) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(value, &mut bytes).expect("memory takes every write");
        bytes
    }

    /// For a process of an earlier version that is still running.
    pub fn encode_for(&self, version: u8, value: &T) -> io::Result<Vec<u8>> {
        if !(1..VERSION).contains(&version) {
            return Ok(self.encode(value));
        }
        let mut bytes = vec![version];
        Translation::new(self.name, VERSION, version, &[]).run(&mut &*to_frame(value)?, &mut bytes)?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        Ok(bytes)
    }

    pub fn decode(&self, bytes: &[u8]) -> Result<T, Unreadable> {
        self.read(io::Cursor::new(bytes))
    }

    /// Reads twice, so that no length is believed before the checksum is, and no copy of a large record is held.
    pub fn read(&self, mut source: impl Read + Seek) -> Result<T, Unreadable> {
        let body = source.seek(io::SeekFrom::End(0))?.checked_sub(CHECKSUM_BYTES).filter(|&body| body > 0);
        let body = body.ok_or(Unreadable::Damaged)?;
        source.rewind()?;
        let (mut summing, mut stored) = (Summing { sink: io::sink(), sum: crc32fast::Hasher::new() }, [0; 4]);
        io::copy(&mut source.by_ref().take(body), &mut summing)?;
        source.read_exact(&mut stored)?;
        if summing.sum.finalize().to_le_bytes() != stored {
            return Err(Unreadable::Damaged);
        }
        source.rewind()?;
        let (mut source, mut version) = (BufReader::new(source.take(body)), [0]);
        source.read_exact(&mut version)?;
        match version {
            [VERSION] => Ok(bincode::serde::decode_from_std_read(&mut source, config::standard())?),
            [earlier @ 1..VERSION] => {
                let mut bytes = Vec::new();
                self.translation(earlier).run(&mut source, &mut bytes)?;
                Ok(bincode::serde::decode_from_slice(&bytes, config::standard())?.0)
            }
            [later] => Err(Unreadable::LaterFormat(later)),
        }
    }

    /// Replaces a file with one record, readable by its owner alone. After a crash it is the old one or the new, whole.
    pub fn save(&self, path: &Path, value: &T) -> io::Result<()> {
        let folder = path.parent().expect("a file has a folder");
        let mut draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(folder)?;
        write(value, Paced { file: draft.as_file_mut(), unsynced: 0 })?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder)?.sync_all()
    }

    /// The record in a file, or nothing if there is no such file.
    pub fn load(&self, path: &Path) -> Result<Option<T>, Unreadable> {
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => self.read(opened?).map(Some),
        }
    }

    /// What an earlier version could have stored, and today's has no place for. Tests demand that there is nothing.
    pub fn losses(&self) -> Vec<String> {
        (1..VERSION).flat_map(|version| self.translation(version).losses().to_vec()).collect()
    }

    fn translation(&self, from: u8) -> &Translation {
        let build = || Translation::new(self.name, from, VERSION, self.conversions);
        self.translations[usize::from(from) - 1].get_or_init(build)
    }
}

fn write(value: &impl Serialize, sink: impl Write) -> io::Result<()> {
    let mut buffered = BufWriter::new(Summing { sink, sum: crc32fast::Hasher::new() });
    buffered.write_all(&[VERSION])?;
    bincode::serde::encode_into_std_write(value, &mut buffered, config::standard()).map_err(|error| match error {
        bincode::error::EncodeError::Io { inner, .. } => inner,
        other => io::Error::other(other),
    })?;
    let Summing { mut sink, sum } = buffered.into_inner()?;
    sink.write_all(&sum.finalize().to_le_bytes())
}

/// A file system commits its files together, so one flush of a whole large snapshot would hold up the log's for seconds.
struct Paced<'a> {
    file: &'a mut File,
    unsynced: usize,
}

impl Write for Paced<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= UNSYNCED_BYTES_MAX {
            self.flush()?;
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unsynced = 0;
        self.file.sync_data()
    }
}

struct Summing<W> {
    sink: W,
    sum: crc32fast::Hasher,
}

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.sink.write(bytes)?;
        self.sum.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static PAIR: Record<(String, u64)> = Record::new("Pair", &[]);

    #[test]
    fn no_flipped_bit_and_no_cut_goes_unnoticed() {
        let record = PAIR.encode(&("text".into(), 7));
        assert_eq!(PAIR.decode(&record).unwrap(), ("text".into(), 7));
        for bit in 0..8 * record.len() {
            let mut flipped = record.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(PAIR.decode(&flipped), Err(Unreadable::Damaged)));
            assert!(matches!(PAIR.decode(&record[..bit / 8]), Err(Unreadable::Damaged)));
        }
    }

    #[test]
    fn a_later_format_is_named_not_misread() {
        let mut record = vec![VERSION + 1, 7];
        record.extend(crc32fast::hash(&record).to_le_bytes());
        assert!(matches!(PAIR.decode(&record), Err(Unreadable::LaterFormat(later)) if later == VERSION + 1));
    }
}
