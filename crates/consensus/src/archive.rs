//! A replica's own copy of the accounting records: files of JSON lines that are only ever appended to.
//!
//! Each file is named for its first record. They hold the records in order with none left out, so the last number says
//! all that there is to know of them.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::Deserialize;
use slotwise_state::Backlog;

pub(crate) const FOLDER: &str = "accounting";
/// A file is also a page of the API, and one message to another replica.
const FILE_BYTES: usize = 2 << 20;

pub(crate) struct Archive {
    folder: PathBuf,
    /// The newest file, and its length.
    open: Option<(File, usize)>,
    /// It has every record up to this one that any replica has.
    pub complete_up_to: u64,
}

fn number_of(line: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    struct Numbered {
        number: u64,
    }
    serde_json::from_slice::<Numbered>(line.strip_suffix(b"\n")?).ok().map(|record| record.number)
}

/// Up to the first that is not whole, each with its number.
pub(crate) fn lines(bytes: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    bytes.split_inclusive(|&byte| byte == b'\n').map_while(|line| Some((number_of(line)?, line)))
}

/// In order, each with its first number.
pub(crate) fn files(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let numbered =
        |entry: fs::DirEntry| Some((entry.file_name().to_str()?.strip_suffix(".jsonl")?.parse().ok()?, entry.path()));
    let mut files = Vec::from_iter(fs::read_dir(folder)?.flatten().filter_map(numbered));
    files.sort();
    Ok(files)
}

/// The lines that follow record `after`, to the end of their file.
pub(crate) fn read_after(folder: &Path, after: u64) -> io::Result<Vec<u8>> {
    let files = files(folder)?;
    let first = files.partition_point(|&(first, _)| first <= after).saturating_sub(1);
    for (_, path) in &files[first..] {
        let later: Vec<_> =
            lines(&fs::read(path)?).filter(|&(number, _)| number > after).flat_map(|(_, line)| line).copied().collect();
        if !later.is_empty() {
            return Ok(later);
        }
    }
    Ok(Vec::new())
}

impl Archive {
    /// What a crash left half written is cut off. It is still in the state, or on the other replicas.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        for (_, path) in files(&folder)?.into_iter().rev() {
            let bytes = fs::read(&path)?;
            let (last, length) =
                lines(&bytes).fold((0, 0), |(_, length), (number, line)| (number, length + line.len()));
            if length > 0 {
                let file = File::options().append(true).open(path)?;
                file.set_len(length as u64)?;
                file.sync_data()?;
                return Ok(Self { folder, open: Some((file, length)), complete_up_to: last });
            }
            fs::remove_file(path)?;
        }
        Ok(Self { folder, open: None, complete_up_to: 0 })
    }

    /// False if some have left the state that this archive lacks.
    pub fn catch_up(&mut self, backlog: &Backlog) -> io::Result<bool> {
        while backlog.forgotten() <= self.complete_up_to && backlog.after(self.complete_up_to).len() > 0 {
            let (mut records, mut text) = (backlog.after(self.complete_up_to), String::new());
            while text.len() < FILE_BYTES / 4
                && let Some((number, record)) = records.next()
            {
                text += &format!("{}\n", record.to_json(*number));
            }
            self.append(text.as_bytes())?;
        }
        Ok(backlog.forgotten() <= self.complete_up_to)
    }

    /// Those that it has already are passed over. It returns once the rest are on disk.
    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        let new = Vec::from_iter(lines(records).filter(|&(number, _)| number > self.complete_up_to));
        let (Some(&(first, _)), Some(&(last, _))) = (new.first(), new.last()) else { return Ok(()) };
        if self.open.as_ref().is_none_or(|&(_, length)| length >= FILE_BYTES) {
            self.open = Some((File::create_new(self.folder.join(format!("{first:020}.jsonl")))?, 0));
            File::open(&self.folder)?.sync_all()?;
        }
        let ((file, length), bytes) =
            (self.open.as_mut().expect("just opened"), Vec::from_iter(new.iter().map(|it| it.1)).concat());
        file.write_all(&bytes)?;
        file.sync_data()?;
        (*length, self.complete_up_to) = (*length + bytes.len(), last);
        Ok(())
    }
}

#[test]
fn no_record_is_lost_or_doubled_by_a_crash_a_repeat_or_a_new_file() {
    let folder = tempfile::tempdir().unwrap();
    let records = |numbers: std::ops::RangeInclusive<u64>| -> String {
        numbers.map(|number| format!("{{\"name\":\"{}\",\"number\":{number}}}\n", "x".repeat(100_000))).collect()
    };
    Archive::open(folder.path().into()).unwrap().append(records(1..=3).as_bytes()).unwrap();
    let torn = &files(folder.path()).unwrap()[0].1;
    File::options().append(true).open(torn).unwrap().write_all(&records(4..=4).as_bytes()[..50]).unwrap();
    let mut archive = Archive::open(folder.path().into()).unwrap();
    [2..=30, 29..=40].into_iter().for_each(|numbers| archive.append(records(numbers).as_bytes()).unwrap());
    let pages = [0, 30, 35, 40].map(|after| String::from_utf8(read_after(folder.path(), after).unwrap()).unwrap());
    assert!(pages == [records(1..=30), records(31..=40), records(36..=40), String::new()]);
}
