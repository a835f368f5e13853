//! Every kind of record that a replica stores, and how those of earlier versions become today's.
//!
//! A log may hold commands that an earlier version has applied and acknowledged. Each has to come to the same outcome
//! now, so a change of rules comes with a conversion that keeps old commands under the old ones.

use std::collections::BTreeMap;

use slotwise_codec::{Conversion, Record, convert};
use slotwise_model::{Digest, Fault, Timestamp, UserName};
use slotwise_state::{Author, Block, DrainReason, Entry, HoldReason, Subject};

use crate::records::{Bootstrap, Header, LogEntry, Snapshot};

pub(crate) static SNAPSHOT: Record<Snapshot> = Record::new("Snapshot", CONVERSIONS);
pub(crate) static ENTRY: Record<Entry> = Record::new("Entry", CONVERSIONS);
pub(crate) static LOG_ENTRY: Record<LogEntry> = Record::new("LogEntry", &[]);
pub(crate) static HEADER: Record<Header> = Record::new("Header", &[]);
pub(crate) static BOOTSTRAP: Record<Bootstrap> = Record::new("Bootstrap", &[]);

type Keys = Vec<(Timestamp, Digest)>;

const CONVERSIONS: &[Conversion] = &[
    Conversion {
        until: 1,
        place: "Decision.AddReplica.blocks",
        convert: |old| convert(old, |one: Block| Some(vec![one])),
    },
    Conversion { until: 1, place: "State.idempotency_keys_by_age", convert: |old| convert(old, keys_by_user) },
    // Version 1 stored these as sentences.
    Conversion { until: 1, place: "DrainReason", convert: |old| convert(old, drain_reason) },
    Conversion { until: 1, place: "HoldReason", convert: |old| convert(old, hold_reason) },
    Conversion { until: 1, place: "Subject", convert: |old| convert(old, subject) },
];

/// Version 1 did not note whose they were.
fn keys_by_user(keys: Keys) -> Option<BTreeMap<UserName, Keys>> {
    Some((!keys.is_empty()).then(|| (Author::Scheduler.name(), keys)).into_iter().collect())
}

fn drain_reason(text: String) -> Option<DrainReason> {
    let gpu_fault = || {
        let (gpu, rest) = text.strip_prefix("GPU ")?.split_once(" (")?;
        let (uuid, fault) = rest.rsplit_once(") had ")?;
        let fault = match fault {
            "an uncorrectable ECC error" => Fault::Ecc,
            "a row remapping that awaits a reset" => Fault::RemapPending,
            "a failed row remapping" => Fault::RemapFailed,
            "an NVLink down" => Fault::NvlinkDown,
            "a hardware slowdown" => Fault::Throttled,
            "an error that needs a reset" => Fault::ResetRequired,
            "a loss of contact" => Fault::Lost,
            xid => Fault::Xid(xid.strip_prefix("XID ")?.parse().ok()?),
        };
        Some(DrainReason::GpuFault { gpu: gpu.parse().ok()?, uuid: uuid.into(), fault })
    };
    if text == "its GPUs or its cluster changed while jobs ran on it" {
        Some(DrainReason::HardwareChanged)
    } else if let Some(last) = text.strip_prefix("it fails to start jobs that start elsewhere: ") {
        Some(DrainReason::LaunchesFail(last.into()))
    } else {
        gpu_fault().or(Some(DrainReason::Quoted(text)))
    }
}

fn hold_reason(note: String) -> Option<HoldReason> {
    let is_restored = note == "restored from a backup: it may have run since that was taken";
    Some(if is_restored { HoldReason::Restored } else { HoldReason::Note(note) })
}

fn subject(text: String) -> Option<Subject> {
    Some(match Vec::from_iter(text.split(' '))[..] {
        ["policy"] => Subject::Policy,
        ["backup"] => Subject::Backup,
        ["the", "same", "command"] => Subject::SameCommand,
        ["job", id] => Subject::Job(slotwise_model::JobId(id.parse().ok()?)),
        ["node", name] => Subject::Node(name.parse().ok()?),
        ["cluster", name] => Subject::Cluster(name.parse().ok()?),
        ["service", name] => Subject::Service(name.parse().ok()?),
        ["budget", name] => Subject::Budget(name.parse().ok()?),
        ["maintenance", name] => Subject::Window(name.parse().ok()?),
        ["replica", name] => Subject::Replica(name.parse().ok()?),
        ["token", name, "of", user] => Subject::Token(user.parse().ok()?, name.parse().ok()?),
        ["every", "token", "of", user] => Subject::EveryToken(user.parse().ok()?),
        ["login", "at", "node", name] => Subject::Login(name.parse().ok()?),
        _ => return None,
    })
}

#[test]
fn each_sentence_of_version_1_becomes_the_reason_that_reads_the_same() {
    let faults = "xid-48 ecc remap-pending remap-failed nvlink-down throttled reset-required lost".split(' ');
    let faults =
        faults.map(|fault| DrainReason::GpuFault { gpu: 3, uuid: "GPU-1a".into(), fault: fault.parse().unwrap() });
    let others = [
        DrainReason::HardwareChanged,
        DrainReason::LaunchesFail("no /data".into()),
        DrainReason::Quoted("GPU 3 (new)".into()),
    ];
    faults.chain(others).for_each(|reason| assert_eq!(drain_reason(reason.to_string()), Some(reason)));
    assert_eq!(hold_reason(HoldReason::Restored.to_string()), Some(HoldReason::Restored));
}
