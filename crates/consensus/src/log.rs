//! The durable log.
//!
//! Entries since the last snapshot are few enough to keep in memory, so Raft reads them there and never waits for the
//! disk. One thread writes them to redb, in order, grouping whatever has queued up into one commit.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    ops::{Range, RangeBounds},
    panic::catch_unwind,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use slotwise_model::ReplicaName;
use tokio::sync::oneshot;

use crate::{
    Failure,
    failure::FirstFailure,
    formats::{HEADER, LOG_ENTRY},
    records::{Batch, Header, LogEntry, LogId, Payload, RaftEntry, RaftLogId, RaftVote, Types, Vote},
};

pub(crate) const FILE: &str = "log.redb";
const ENTRIES_TABLE: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const HEADER_TABLE: TableDefinition<(), &[u8]> = TableDefinition::new("header");
/// Nothing is read back while the replica runs.
const CACHE_BYTES: usize = 4 << 20;
/// Of one message to a follower.
const BATCH_BYTES_MAX: usize = 1 << 20;
/// The commit index goes to disk with the next write, or alone after this long.
const COMMIT_INDEX_DELAY: Duration = Duration::from_millis(200);

struct Contents {
    header: Header,
    entries: BTreeMap<u64, Kept>,
}

struct Kept {
    entry: LogEntry,
    /// Where its record would lie, if all since this process began were laid end to end.
    bytes: Range<usize>,
}

impl Contents {
    fn end(&self) -> usize {
        self.entries.last_key_value().map_or(0, |(_, last)| last.bytes.end)
    }

    fn push(&mut self, entry: LogEntry, bytes: usize) {
        let start = self.end();
        self.entries.insert(entry.id.index, Kept { entry, bytes: start..start + bytes });
    }
}

#[derive(Clone)]
pub(crate) struct Log {
    contents: Arc<Mutex<Contents>>,
    writes: mpsc::Sender<Write>,
}

enum Write {
    Append(Vec<(u64, Vec<u8>)>, IOFlushed<Types>),
    Vote(Vote, oneshot::Sender<()>),
    Committed(Option<LogId>),
    TruncateFrom(u64),
    Purge(LogId),
}

impl Log {
    pub fn open(folder: &Path, name: &ReplicaName, first_failure: FirstFailure) -> Result<Self, Failure> {
        let path = folder.join(FILE);
        if !path.exists() {
            let id = getrandom::u64().map_err(|cause| Failure::unwritable(&path, cause))?;
            let header = Header { id, name: name.clone(), vote: None, committed: None, purged: None };
            create(&path, &header).map_err(|cause| Failure::unwritable(&path, cause))?;
        }
        let (database, contents) = read(&path)?;
        if contents.header.name != *name {
            return Err(Failure::OtherReplica { path: folder.into(), owner: contents.header.name });
        }
        let (writes, queue) = mpsc::channel();
        let writer = Writer { database, path, header: contents.header.clone(), first_failure };
        let thread = std::thread::Builder::new().name("log-writer".into());
        thread.spawn(move || writer.run(&queue)).map_err(|cause| Failure::Raft(cause.to_string()))?;
        Ok(Self { contents: Arc::new(Mutex::new(contents)), writes })
    }

    pub fn header(&self) -> Header {
        self.contents.lock().unwrap().header.clone()
    }

    /// It changes before Raft tells anyone of a new vote.
    pub fn vote(&self) -> Option<Vote> {
        self.contents.lock().unwrap().header.vote
    }

    /// The size of the entries after `index`.
    pub fn bytes_after(&self, index: u64) -> usize {
        let contents = self.contents.lock().unwrap();
        contents.entries.range(index + 1..).next().map_or(0, |(_, first)| contents.end() - first.bytes.start)
    }

    fn change(&self, in_memory: impl FnOnce(&mut Contents), on_disk: Write) -> io::Result<()> {
        in_memory(&mut self.contents.lock().unwrap());
        self.writes.send(on_disk).map_err(|_| io::Error::other("the log's writer has stopped"))
    }
}

/// Under another name until it has its header, so that a log without one can only be a damaged one.
pub(crate) fn create(path: &Path, header: &Header) -> Result<(), redb::Error> {
    let draft = path.with_file_name(format!("{}{FILE}", slotwise_codec::DRAFT_PREFIX));
    let database = Database::create(&draft)?;
    let transaction = database.begin_write()?;
    transaction.open_table(ENTRIES_TABLE)?;
    transaction.open_table(HEADER_TABLE)?.insert((), HEADER.encode(header).as_slice())?;
    transaction.commit()?;
    drop(database);
    fs::rename(draft, path)?;
    Ok(File::open(path.parent().expect("a file has a folder"))?.sync_all()?)
}

/// Those in a stopped replica's log that a snapshot up to `index` lacks, committed or not.
pub(crate) fn commands_after(folder: &Path, index: Option<u64>) -> Result<Vec<Batch>, Failure> {
    let (_, Contents { header, entries }) = read(&folder.join(FILE))?;
    if header.purged.map(|id| id.index) > index {
        return Err(Failure::damaged(folder, "its snapshot is missing, or older than its log needs"));
    }
    let later = entries.into_values().map(|kept| kept.entry).filter(|entry| Some(entry.id.index) > index);
    Ok(later
        .filter_map(|entry| if let Payload::Commands(batch) = entry.payload { Some(batch) } else { None })
        .collect())
}

/// redb trusts parts of its file enough to panic on them.
fn read(path: &Path) -> Result<(Database, Contents), Failure> {
    catch_unwind(|| read_trustingly(path)).unwrap_or_else(|_| Err(Failure::damaged(path, "its structure is broken")))
}

fn read_trustingly(path: &Path) -> Result<(Database, Contents), Failure> {
    let records = || -> Result<_, redb::Error> {
        let database = Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(path)?;
        let transaction = database.begin_read()?;
        let header = transaction.open_table(HEADER_TABLE)?.get(())?.map(|record| record.value().to_vec());
        let entries = transaction.open_table(ENTRIES_TABLE)?;
        let entries: Result<Vec<_>, _> =
            entries.iter()?.map(|row| row.map(|(_, record)| record.value().to_vec())).collect();
        Ok((database, header.unwrap_or_default(), entries?))
    };
    let (database, header, records) = records().map_err(|error| match error {
        redb::Error::Io(cause) if cause.raw_os_error().is_some() => Failure::unwritable(path, cause),
        other => Failure::damaged(path, other),
    })?;
    let unreadable = |cause| Failure::unreadable(path, cause);
    let mut contents = Contents { header: HEADER.decode(&header).map_err(unreadable)?, entries: BTreeMap::new() };
    for record in records {
        contents.push(LOG_ENTRY.decode(&record).map_err(unreadable)?, record.len());
    }
    Ok((database, contents))
}

struct Writer {
    database: Database,
    path: PathBuf,
    /// As of the writes taken so far. The one in memory may be ahead, and name entries that are not on disk yet.
    header: Header,
    first_failure: FirstFailure,
}

impl Writer {
    fn run(mut self, queue: &mpsc::Receiver<Write>) {
        while let Ok(first) = queue.recv() {
            let (mut batch, deadline) = (vec![first], Instant::now() + COMMIT_INDEX_DELAY);
            while matches!(batch.last(), Some(Write::Committed(_)))
                && let Ok(next) = queue.recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                batch.push(next);
            }
            batch.extend(queue.try_iter());
            let started = Instant::now();
            if let Err(cause) = self.commit(&batch) {
                self.first_failure.raise(Failure::unwritable(&self.path, cause));
                return;
            }
            metrics::histogram!("slotwise_log_write_seconds").record(started.elapsed());
            for write in batch {
                match write {
                    Write::Append(_, flushed) => flushed.io_completed(Ok(())),
                    Write::Vote(_, flushed) => drop(flushed.send(())),
                    Write::Committed(_) | Write::TruncateFrom(_) | Write::Purge(_) => {}
                }
            }
        }
    }

    fn commit(&mut self, batch: &[Write]) -> Result<(), redb::Error> {
        let transaction = self.database.begin_write()?;
        let mut entries = transaction.open_table(ENTRIES_TABLE)?;
        for write in batch {
            match write {
                Write::Append(records, _) => {
                    records
                        .iter()
                        .try_for_each(|(index, record)| entries.insert(index, record.as_slice()).map(drop))?;
                }
                Write::Vote(vote, _) => self.header.vote = Some(*vote),
                Write::Committed(committed) => self.header.committed = *committed,
                Write::TruncateFrom(index) => entries.retain_in(*index.., |_, _| false)?,
                Write::Purge(up_to) => {
                    self.header.purged = Some(*up_to);
                    entries.retain_in(..=up_to.index, |_, _| false)?;
                }
            }
        }
        drop(entries);
        transaction.open_table(HEADER_TABLE)?.insert((), HEADER.encode(&self.header).as_slice())?;
        Ok(transaction.commit()?)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<Indexes: RangeBounds<u64>>(&mut self, range: Indexes) -> io::Result<Vec<RaftEntry>> {
        let contents = self.contents.lock().unwrap();
        let from_start = contents.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        Ok(from_start
            .take_while(|(index, _)| range.contains(index))
            .map(|(_, kept)| kept.entry.clone().into())
            .collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<RaftEntry>> {
        let (contents, mut first) = (self.contents.lock().unwrap(), None);
        let wanted = contents.entries.range(start..end.max(start)).map(|(_, kept)| kept);
        let batch =
            wanted.take_while(|kept| kept.bytes.start - *first.get_or_insert(kept.bytes.start) < BATCH_BYTES_MAX);
        Ok(batch.map(|kept| kept.entry.clone().into()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<RaftVote>> {
        Ok(self.vote().map(Into::into))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents.lock().unwrap();
        let (last, purged) = (contents.entries.values().next_back().map(|kept| kept.entry.id), contents.header.purged);
        Ok(LogState { last_purged_log_id: purged.map(Into::into), last_log_id: last.or(purged).map(Into::into) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &RaftVote) -> io::Result<()> {
        let (vote, (flushed, on_disk)) = (Vote::from(*vote), oneshot::channel());
        self.change(|contents| contents.header.vote = Some(vote), Write::Vote(vote, flushed))?;
        on_disk.await.map_err(io::Error::other)
    }

    async fn save_committed(&mut self, committed: Option<RaftLogId>) -> io::Result<()> {
        let committed = committed.map(Into::into);
        self.change(|contents| contents.header.committed = committed, Write::Committed(committed))
    }

    async fn read_committed(&mut self) -> io::Result<Option<RaftLogId>> {
        Ok(self.header().committed.map(Into::into))
    }

    async fn append<I: IntoIterator<Item = RaftEntry>>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let (mut in_memory, mut records) = (Vec::new(), Vec::new());
        for entry in entries {
            let entry = LogEntry::from(&entry);
            let (index, record) = (entry.id.index, LOG_ENTRY.encode(&entry));
            in_memory.push((entry, record.len()));
            records.push((index, record));
        }
        self.change(
            |contents| in_memory.into_iter().for_each(|(entry, bytes)| contents.push(entry, bytes)),
            Write::Append(records, flushed),
        )
    }

    async fn truncate_after(&mut self, last: Option<RaftLogId>) -> io::Result<()> {
        let first = last.map_or(0, |id| id.index + 1);
        self.change(|contents| drop(contents.entries.split_off(&first)), Write::TruncateFrom(first))
    }

    async fn purge(&mut self, up_to: RaftLogId) -> io::Result<()> {
        let in_memory = |contents: &mut Contents| {
            contents.header.purged = Some(up_to.into());
            let kept = contents.entries.split_off(&(up_to.index + 1));
            // Freeing so many takes longer than a heartbeat may wait.
            let purged = std::mem::replace(&mut contents.entries, kept);
            tokio::task::spawn_blocking(|| drop(purged));
        };
        self.change(in_memory, Write::Purge(up_to.into()))
    }
}
