//! The actor that tells what each running attempt is doing: how busy its GPUs are, and whether its output grows.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Instant, SystemTime},
};

use slotwise_actors::{Actor, Mailbox, Message, NextTurn};
use slotwise_model::{AttemptId, Consumption, GpuSet, Memory, Span, Stream, UserName};
use slotwise_protocol::{Activity, HEARTBEAT_INTERVAL};

use crate::{
    attempts::{
        folder::{AttemptFolder, Meter},
        output::OutputFiles,
    },
    node::message::ToNode,
    watchdog::Watchdog,
};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Running {
    pub attempts: BTreeMap<AttemptId, Usage>,
    /// Of each GPU: its utilization in percent, and the memory in use.
    pub loads: Vec<(Option<u32>, Memory)>,
}

impl Message for Running {
    type Topic = ();

    fn topic(&self) {}
}

#[derive(Clone, PartialEq)]
pub(crate) struct Usage {
    pub gpus: GpuSet,
    owner: UserName,
    must_progress: bool,
    folder: PathBuf,
}

impl Usage {
    pub fn of(attempt: &AttemptFolder) -> Option<Self> {
        let launch = attempt.intent().ok()??.launch;
        Some(Self {
            gpus: launch.resources.gpus,
            must_progress: launch.progress_timeout.is_some(),
            owner: launch.owner,
            folder: attempt.path().into(),
        })
    }
}

pub(crate) struct ActivityTracker {
    outputs: OutputFiles,
    node: Mailbox<ToNode>,
    running: Running,
    tracks: BTreeMap<AttemptId, Track>,
    next_look: Instant,
}

/// The length of each output file, and when it was written.
type Marks = Vec<(u64, SystemTime)>;

struct Track {
    worked_at: Instant,
    wrote_at: Instant,
    looked_at: Instant,
    marks: Marks,
    look: Watchdog<Marks>,
}

impl Actor for ActivityTracker {
    type Message = Running;

    fn receive(&mut self, running: Running) {
        self.running = running;
    }

    async fn act(&mut self) -> NextTurn {
        if self.next_look <= Instant::now() {
            let (attempts, mut activity) = (self.running.attempts.clone(), Vec::new());
            self.tracks.retain(|id, _| attempts.contains_key(id));
            for (id, usage) in attempts {
                activity.push((id, self.observe(id, usage).await));
            }
            self.node.send(ToNode::Activity(activity));
            self.next_look = Instant::now() + HEARTBEAT_INTERVAL;
        }
        Ok(Some(self.next_look.saturating_duration_since(Instant::now())))
    }
}

impl ActivityTracker {
    pub fn new(outputs: OutputFiles, node: Mailbox<ToNode>) -> Self {
        Self { outputs, node, running: Running::default(), tracks: BTreeMap::new(), next_look: Instant::now() }
    }

    /// What cannot be seen counts as work, and as progress.
    async fn observe(&mut self, id: AttemptId, Usage { gpus, owner, must_progress, folder }: Usage) -> Activity {
        let (outputs, now, look) = (self.outputs.clone(), Instant::now(), Watchdog::new(HEARTBEAT_INTERVAL));
        let track = self.tracks.entry(id).or_insert(Track {
            worked_at: now,
            wrote_at: now,
            looked_at: now,
            marks: Marks::new(),
            look,
        });
        let marks = if must_progress { track.look.call(move || marks(&outputs, id, &owner)).await } else { None };
        let (marks, now) = (marks.unwrap_or_default(), Instant::now());
        if marks.is_empty() || marks != track.marks {
            (track.marks, track.wrote_at) = (marks, now);
        }
        let total: Option<u32> = gpus.iter().map(|gpu| self.running.loads.get(gpu as usize)?.0).sum();
        let total = total.filter(|_| !gpus.is_empty());
        if total != Some(0) {
            track.worked_at = now;
        }
        let (folder, gpus_watched) =
            (AttemptFolder(folder), Span::from(now - std::mem::replace(&mut track.looked_at, now)));
        if let Some(total) = total {
            let gpus_busy =
                Span::from_secs_f64(gpus_watched.as_secs_f64() * f64::from(total) / f64::from(100 * gpus.len()));
            let peak_gpu_memory = gpus.iter().map(|gpu| self.running.loads[gpu as usize].1).max().unwrap_or_default();
            let more = Consumption { gpus_watched, gpus_busy, peak_gpu_memory, ..Consumption::default() };
            folder.note_reading(Meter::Gpus, folder.reading(Meter::Gpus) + more);
        }
        Activity {
            consumption: folder.consumption(),
            utilization_percent: total.map(|total| f64::from(total) / f64::from(gpus.len())),
            idle_for: (now - track.worked_at).into(),
            quiet_for: (now - track.wrote_at).into(),
        }
    }
}

/// None at all if standard output is no file that can be read.
fn marks(outputs: &OutputFiles, id: AttemptId, owner: &UserName) -> Marks {
    let streams = [Stream::Stdout, Stream::Stderr].into_iter();
    let found = streams.map_while(|stream| outputs.find(id, owner, stream).ok()??.metadata().ok());
    found.map_while(|file| Some((file.len(), file.modified().ok()?))).collect()
}
