use std::{fs, io::Write, path::Path};

use openraft::{
    StorageError,
    storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine},
    testing::log::{StoreBuilder, Suite},
};
use serde_bytes::ByteBuf;
use slotwise_codec::VERSION;
use slotwise_state::{Author, Command, Entry, State};
use tempfile::TempDir;

use crate::{
    Failure,
    failure::FirstFailure,
    folder::open_storage,
    formats,
    log::{self, Log},
    machine::{self, Machine},
    records::{Batch, LogEntry, LogId, Payload, RaftEntry, Snapshot, Types, Vote},
};

pub(crate) fn open(folder: &Path) -> Result<(Log, Machine), Failure> {
    open_storage(folder, &"replica-1".parse().unwrap(), &FirstFailure::default())
}

struct InFreshFolder;

impl StoreBuilder<Types, Log, Machine, TempDir> for InFreshFolder {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let (log, machine) = open(folder.path()).unwrap();
        Ok((folder, log, machine))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(InFreshFolder).await.unwrap();
}

/// The files of a replica that was killed with entries 6 to 9 in its log, and a snapshot up to 5.
async fn folder_after_a_crash() -> TempDir {
    let (live, crashed) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (mut log, mut machine) = open(live.path()).unwrap();
    let id = |index| LogId { term: 1, leader: 7, index };
    let entry = |index| RaftEntry::from(LogEntry { id: id(index), payload: Payload::Blank });
    log.blocking_append((0..12).map(entry)).await.unwrap();
    machine.apply(futures::stream::iter((0..=5).map(|index| Ok((entry(index), None))))).await.unwrap();
    openraft::RaftSnapshotBuilder::build_snapshot(&mut machine).await.unwrap();
    log.purge(id(5).into()).await.unwrap();
    log.truncate_after(Some(id(9).into())).await.unwrap();
    log.save_committed(Some(id(8).into())).await.unwrap();
    log.save_vote(&Vote { term: 2, leader: 7, committed: false }.into()).await.unwrap();
    for file in [log::FILE, machine::FILE] {
        fs::copy(live.path().join(file), crashed.path().join(file)).unwrap();
    }
    crashed
}

#[tokio::test]
async fn what_was_flushed_is_there_after_a_crash() {
    let folder = folder_after_a_crash().await;
    let (mut log, machine) = open(folder.path()).unwrap();
    let (state, header) = (log.get_log_state().await.unwrap(), log.header());
    assert_eq!([state.last_purged_log_id, state.last_log_id].map(|id| id.unwrap().index), [5, 9]);
    assert_eq!((header.vote.unwrap().term, header.committed.unwrap().index, machine.applied_index()), (2, 8, Some(5)));
}

#[tokio::test]
async fn a_file_that_is_missing_empty_cut_short_or_overwritten_is_named() {
    let harms: [fn(&Path); 4] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| fs::write(path, &fs::read(path).unwrap()[..10]).unwrap(),
        |path| {
            let mut bytes = fs::read(path).unwrap();
            let spared = bytes.len().min(8192) / 2;
            bytes[spared..].fill(0xa5);
            fs::write(path, bytes).unwrap();
        },
    ];
    for (file, harm) in [log::FILE, machine::FILE].into_iter().flat_map(|file| harms.map(|harm| (file, harm))) {
        let folder = folder_after_a_crash().await;
        harm(&folder.path().join(file));
        let failure = open(folder.path()).err().expect("damage is noticed");
        assert!(matches!(&failure, Failure::Damaged { path, .. } if path.ends_with(file)), "{failure}");
    }
}

#[test]
fn an_arrays_spec_is_stored_once_and_shared_again_when_read() {
    use slotwise_model::JobId;
    use slotwise_state::testing;

    let (mut world, mut spec) = (testing::World::new(1, 1), testing::job(1, 1));
    world.submit(spec.clone());
    (spec.array, spec.program.command) = (Some(testing::parse("1-100")), vec!["x".repeat(100_000)]);
    world.submit(spec);
    world.submit(testing::job(1, 0));
    let record = crate::backup::to_bytes(&world.state);
    let read = formats::SNAPSHOT.decode(&record).unwrap().state;
    assert!(record.len() < 200_000 && read == world.state);
    assert!(std::sync::Arc::ptr_eq(&read.jobs()[&JobId(3)].spec, &read.jobs()[&JobId(102)].spec));
}

#[test]
fn what_a_replica_stores_and_sends_has_the_recorded_layout() {
    use slotwise_model::{
        Clusters, End, Exit, Fault, FaultClass, JobState, Observed, Preset, Role, Runs, StartTime, WarningSignal, work,
    };
    use slotwise_state::*;

    use crate::{layout, peer, records};

    layout::assert_recorded(layout::trace!(
        work::Method,
        work::Adapter,
        work::Precision,
        work::Quantizer,
        work::Task,
        slotwise_model::Occasion,
        slotwise_state::TrialState,
        slotwise_model::BudgetKey,
        Voucher,
        Access,
        Role,
        Permission,
        End,
        WarningSignal,
        Runs,
        StartTime,
        EventKind,
        Clusters,
        Exit,
        Fault,
        FaultClass,
        JobState,
        Observed,
        Preset,
        Author,
        Decision,
        Origin,
        Presence,
        StopCause,
        Target,
        DrainReason,
        HoldReason,
        Subject,
        Record,
        Command,
        Entry,
        Payload,
        records::Snapshot,
        LogEntry,
        records::Header,
        records::Bootstrap,
        peer::PeerRequest,
        peer::Appended,
        peer::VoteReply,
    ));
}

#[test]
fn all_that_an_earlier_version_can_have_stored_has_a_place() {
    use formats::*;
    let losses = [SNAPSHOT.losses(), ENTRY.losses(), LOG_ENTRY.losses(), HEADER.losses(), BOOTSTRAP.losses()];
    assert_eq!(losses.concat(), [""; 0]);
}

#[path = "../../state/tests/state/histories.rs"]
mod histories;

fn random_history(seed: u64) -> (Vec<ByteBuf>, ByteBuf) {
    let (mut random, mut state) = (fastrand::Rng::with_seed(seed), State::default());
    let records = Vec::from_iter((0..300).map(|step| {
        let dice = [(); 6].map(|()| random.usize(..960));
        let (author, command) = match step {
            0 => (Author::Scheduler, Command::Upgrade { rules: State::RULES }),
            _ => (histories::author(dice), histories::command(&state, dice)),
        };
        let entry = Entry { at: state.now() + slotwise_model::Span::from_secs(random.i64(0..120)), author, command };
        let _ = state.apply(&entry);
        ByteBuf::from(formats::ENTRY.encode(&entry))
    }));
    (records, formats::SNAPSHOT.encode(&Snapshot { applied: Default::default(), state }).into())
}

/// Each file has the random histories of `slotwise-state`'s tests, as one release applied them: its commands, and then
/// the state that they came to. A replica replays its log after an upgrade, and has to come to the same.
#[test]
fn commands_of_an_earlier_version_come_to_the_state_that_they_came_to_then() {
    if std::env::var_os("FREEZE_HISTORIES").is_some() {
        let mut file = fs::File::create_new(format!("../../tests/formats/histories/v{VERSION}")).unwrap();
        file.write_all(&slotwise_codec::to_frame(&Vec::from_iter((0..20).map(random_history))).unwrap()).unwrap();
    }
    for version in 1..=VERSION {
        let bytes = fs::read(format!("../../tests/formats/histories/v{version}")).unwrap();
        let histories: Vec<(Vec<ByteBuf>, ByteBuf)> = slotwise_codec::from_frame(&bytes).unwrap();
        assert!(histories.len() >= 20);
        for (number, (commands, then)) in histories.into_iter().enumerate() {
            let mut now = State::default();
            crate::apply::apply(&Batch(commands.into()), &mut now).unwrap();
            let then = formats::SNAPSHOT.decode(&then).unwrap().state;
            let difference = || {
                let [now, then] = [&now, &then].map(|state| format!("{state:#?}"));
                now.lines()
                    .zip(then.lines())
                    .skip_while(|(now, then)| now == then)
                    .take(9)
                    .map(|it| format!("{it:?}\n"))
                    .collect::<String>()
            };
            assert!(now == then, "history {number} of version {version}: {}", difference());
        }
    }
}
