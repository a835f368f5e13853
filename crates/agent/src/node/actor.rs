//! The actor that knows all that is on the node. It keeps an actor for each attempt that is assigned or present, tells
//! each actor what concerns it, and puts what they find into one status for the uplinks.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use slotwise_actors::{Actor, Mailbox, NextTurn, Supervised, Tree};
use slotwise_model::{Assignments, AttemptId, GpuSet};
use slotwise_protocol::{Activity, HEARTBEAT_INTERVAL};
use tokio::sync::watch;

use crate::{
    attempts::{
        activity::{Running, Usage},
        actor::{AttemptActor, ToAttempt},
        launcher::Launcher,
        reconcile::{Wanted, supersedes},
    },
    gpu::monitor::Occupant,
    health::{checker::ToChecker, node_health::NodeHealth},
    lease::keeper::ToKeeper,
    node::{
        message::{Seen, ToNode},
        status::NodeStatus,
    },
    uplink::certificate::NodeCertificate,
};

/// The first status waits for a probe of each GPU, but no longer than this.
const FIRST_PROBES_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct NodeHandles {
    pub own: Mailbox<ToNode>,
    /// By index.
    pub gpus: Vec<Mailbox<Occupant>>,
    pub checker: Mailbox<ToChecker>,
    pub activity: Mailbox<Running>,
    pub lease: Mailbox<ToKeeper>,
    pub status: watch::Sender<Option<NodeStatus>>,
    pub launcher: Arc<Launcher>,
    pub certificate: Arc<NodeCertificate>,
}

pub(crate) struct NodeActor {
    handles: NodeHandles,
    tree: Tree,
    started: Instant,
    has_read_folder: bool,
    /// Unset until a leader has been heard. Silence changes nothing here.
    assigned: Option<Assignments>,
    attempts: BTreeMap<AttemptId, Attempt>,
    health: NodeHealth,
    activity: Vec<(AttemptId, Activity)>,
    /// What the GPUs' actors and the activity tracker were last told.
    told: Option<(Vec<Occupant>, Running)>,
    /// The same for the health checker, and for the lease keeper.
    was_starting: bool,
    followed: Option<(u32, u64)>,
}

#[derive(Default)]
struct Attempt {
    mailbox: Mailbox<ToAttempt>,
    actor: Option<Supervised>,
    /// Whether its actor has the latest assignments.
    is_told: bool,
    seen: Option<Seen>,
    usage: Option<Usage>,
}

impl NodeActor {
    pub fn new(handles: NodeHandles, tree: &Tree) -> Self {
        let Launcher { folder, devices, config, .. } = &*handles.launcher;
        Self {
            health: NodeHealth::open(folder.path(), devices, config.clone()),
            handles,
            tree: tree.clone(),
            started: Instant::now(),
            has_read_folder: false,
            assigned: None,
            attempts: BTreeMap::new(),
            activity: Vec::new(),
            told: None,
            was_starting: false,
            followed: None,
        }
    }

    /// So the first status already has every attempt that an earlier agent left running.
    fn read_folder(&mut self) -> std::io::Result<()> {
        for (id, folder) in self.handles.launcher.folder.attempts()? {
            let running =
                folder.find_shim().ok().flatten().map(|_| Seen::Running { ready: folder.was_ready(), load: None });
            let attempt = self.attempts.entry(id).or_default();
            attempt.seen = attempt.seen.take().or(running);
        }
        self.has_read_folder = true;
        Ok(())
    }

    fn direct_attempts(&mut self) {
        for assignment in self.assigned.iter().flat_map(|assigned| &assigned.attempts) {
            self.attempts.entry(assignment.attempt).or_default();
        }
        for (&id, attempt) in &mut self.attempts {
            if !std::mem::replace(&mut attempt.is_told, true) {
                attempt.mailbox.send(ToAttempt::Wanted(Wanted::of(id, self.assigned.as_ref())));
            }
            attempt.actor.get_or_insert_with(|| {
                let (launcher, node, own) =
                    (self.handles.launcher.clone(), self.handles.own.clone(), attempt.mailbox.clone());
                let ending = Arc::new(if let Some(Seen::Ended(ending, _)) = &attempt.seen {
                    ending.clone().into()
                } else {
                    OnceLock::new()
                });
                self.tree.spawn(format!("attempt {id}"), &attempt.mailbox, move |tree| {
                    AttemptActor::new(id, launcher.clone(), node.clone(), own.clone(), ending.clone(), tree)
                })
            });
            // Its intent tells of it even when no leader has been heard.
            attempt.usage = match attempt.seen {
                Some(Seen::Running { .. }) => {
                    attempt.usage.take().or_else(|| Usage::of(&self.handles.launcher.folder.attempt(id)))
                }
                _ => None,
            };
        }
    }

    fn occupant(&self, gpu: u32) -> Option<AttemptId> {
        let uses = |usage: &Usage| usage.gpus.contains(GpuSet::block(gpu, 1));
        self.attempts.iter().find(|(_, attempt)| attempt.usage.as_ref().is_some_and(uses)).map(|(&id, _)| id)
    }

    fn tell_what_runs(&mut self) {
        let occupants: Vec<_> = (0..self.handles.gpus.len() as u32).map(|gpu| Occupant(self.occupant(gpu))).collect();
        let attempts = self.attempts.iter().filter_map(|(&id, attempt)| Some((id, attempt.usage.clone()?)));
        let running = Running { attempts: attempts.collect(), loads: self.health.loads() };
        for (gpu, (mailbox, occupant)) in self.handles.gpus.iter().zip(&occupants).enumerate() {
            if self.told.as_ref().is_none_or(|(told, _)| told[gpu] != *occupant) {
                mailbox.send(*occupant);
            }
        }
        if self.told.as_ref().is_none_or(|(_, told)| *told != running) {
            self.handles.activity.send(running.clone());
        }
        self.told = Some((occupants, running));
    }

    /// An attempt's end is reported only once its GPUs have been probed again, and so never before the fault that killed
    /// it, or the memory that it left behind.
    fn publish_status(&self) {
        let seen = self.attempts.iter().filter_map(|(&id, attempt)| Some((id, attempt.seen.clone()?)));
        let status = NodeStatus {
            attempts: seen
                .filter(|(id, seen)| matches!(seen, Seen::Running { .. }) || !self.health.was_last_probed_under(*id))
                .collect(),
            unusable: self.health.unusable(),
            health: self.health.report(),
            gpus: self.health.statuses(),
            activity: self.activity.clone(),
        };
        self.handles.status.send_if_modified(|published| {
            let is_news = published.as_ref().is_none_or(|before| status.is_news_after(before));
            *published = Some(status);
            is_news
        });
    }
}

impl Actor for NodeActor {
    type Message = ToNode;

    fn receive(&mut self, message: ToNode) {
        let period = self.assigned.as_ref().map(|assigned| assigned.period);
        match message {
            ToNode::Assigned { assignments, .. } => {
                if supersedes(&assignments, self.assigned.as_ref(), self.handles.certificate.control_plane()) {
                    self.attempts.values_mut().for_each(|attempt| attempt.is_told = false);
                    if period != Some(assignments.period) {
                        self.handles.checker.send(ToChecker::Period(assignments.period));
                    }
                    self.assigned = Some(assignments);
                }
            }
            ToNode::Xid { gpu, code } => self.health.take_xid(gpu, code, self.occupant(gpu), period),
            ToNode::Probed { gpu, attempt, reading } => {
                self.health.take_probe(gpu, reading, [attempt, self.occupant(gpu)], period)
            }
            ToNode::Attempt(id, seen) => self.attempts.entry(id).or_default().seen = Some(seen),
            ToNode::Forgotten(id) => drop(self.attempts.remove(&id)),
            ToNode::Activity(activity) => self.activity = activity,
            ToNode::Checked { period, ports, failure } => self.health.take_check(&ports, failure, period),
            ToNode::Repaired { failure } => self.health.end_repair(failure),
            ToNode::BurnedIn { failure } => self.health.end_burn_in(failure, period),
        }
    }

    async fn act(&mut self) -> NextTurn {
        let repair = self.assigned.as_ref().and_then(|assigned| self.health.follow(assigned));
        let burns_in = self.health.advance_startup();
        self.health.save();
        if burns_in {
            self.handles.checker.send(ToChecker::BurnIn);
        }
        let is_starting = self.health.is_starting();
        if std::mem::replace(&mut self.was_starting, is_starting) != is_starting {
            self.handles.checker.send(ToChecker::Starting(is_starting));
        }
        repair.into_iter().for_each(|repair| self.handles.checker.send(ToChecker::Repair(repair)));
        if !self.has_read_folder {
            self.read_folder()?;
        }
        self.direct_attempts();
        let assigned = self.assigned.as_ref().map(|assigned| (assigned.epoch, assigned.revision));
        if std::mem::replace(&mut self.followed, assigned) != assigned {
            self.handles.lease.send(ToKeeper::Followed(assigned.unwrap_or_default()));
        }
        self.tell_what_runs();
        if !self.health.has_looked() && self.started.elapsed() < FIRST_PROBES_TIMEOUT {
            return Ok(Some(HEARTBEAT_INTERVAL));
        }
        self.publish_status();
        Ok(None)
    }
}
