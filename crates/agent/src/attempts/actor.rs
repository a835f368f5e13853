//! The actor of one attempt: it looks, asks [`reconcile`] what to do, and does it.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use slotwise_actors::{Actor, Mailbox, Message, NextTurn, Supervised, Tree};
use slotwise_model::{Assignment, AttemptId, Exit, Launch, Order, Span, planted};
use tokio::task::spawn_blocking;

use crate::{
    attempts::{
        folder::{AttemptFolder, Ending, Shim},
        launcher::Launcher,
        prober::{Probe, Prober, Subject},
        reconcile::{Found, Step, Wanted, reconcile},
    },
    node::message::{Seen, ToNode},
    shim::{main::clear_up, processes},
};

/// A shim may be killed before it runs the command. One that keeps failing there will not mend itself.
const SPAWNS_MAX: u32 = 3;
/// Until the command has been spawned.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) enum ToAttempt {
    Wanted(Wanted),
    Probed(Probe),
    ShimGone,
}

impl Message for ToAttempt {
    type Topic = u8;

    fn topic(&self) -> u8 {
        match self {
            Self::Wanted(_) => 0,
            Self::Probed(_) => 1,
            Self::ShimGone => 2,
        }
    }

    fn is_replayed(&self) -> bool {
        !matches!(self, Self::ShimGone)
    }
}

pub(crate) struct AttemptActor {
    id: AttemptId,
    folder: AttemptFolder,
    launcher: Arc<Launcher>,
    node: Mailbox<ToNode>,
    own: Mailbox<ToAttempt>,
    tree: Tree,
    /// Not every ending is on disk, so this outlasts a restart: an attempt that was said to have ended never starts.
    ending: Arc<OnceLock<Ending>>,
    wanted: Wanted,
    shim: Option<Arc<Shim>>,
    shim_has_just_gone: bool,
    spawns: u32,
    /// What its shim is known to go by.
    time_limit: Option<Span>,
    prober: Option<(Mailbox<Wanted>, Supervised)>,
    probe: Option<Probe>,
    reported: Option<Seen>,
}

impl Actor for AttemptActor {
    type Message = ToAttempt;

    fn receive(&mut self, message: ToAttempt) {
        match message {
            ToAttempt::Wanted(wanted) if wanted == self.wanted => {}
            ToAttempt::Wanted(wanted) => {
                self.prober.iter().for_each(|(prober, _)| prober.send(wanted.clone()));
                self.wanted = wanted;
            }
            ToAttempt::Probed(probe) => self.probe = Some(probe),
            ToAttempt::ShimGone => (self.shim, self.prober, self.shim_has_just_gone) = (None, None, true),
        }
    }

    async fn act(&mut self) -> NextTurn {
        let has_just_gone = std::mem::take(&mut self.shim_has_just_gone);
        loop {
            let found = self.look()?;
            match reconcile(&self.wanted, found) {
                Step::Wait if found == Found::Running => {
                    self.pass_on_time_limit();
                    break self.keep_probing();
                }
                Step::Wait => break,
                Step::Stop if planted::Bug::GpusAreFreedEarly.is_planted() => {
                    self.shim.iter().for_each(|shim| shim.order_stop());
                    self.end(Ending::now(Exit::Stopped { code: 143 }));
                }
                Step::Stop if matches!(self.wanted, Wanted::Assigned(Assignment { kills: true, .. })) => {
                    break self.shim.iter().for_each(|shim| shim.order_kill());
                }
                Step::Stop if matches!(self.wanted, Wanted::Assigned(Assignment { warns: true, .. })) => {
                    break self.shim.iter().for_each(|shim| shim.order_warning());
                }
                Step::Stop => {
                    self.shim.iter().for_each(|shim| shim.order_stop());
                    if self.probe.as_mut().is_some_and(|probe| std::mem::take(&mut probe.is_drained)) {
                        self.shim.iter().for_each(|shim| shim.tell_idle());
                    }
                    break self.keep_probing();
                }
                Step::Forget => {
                    self.folder.remove()?;
                    self.node.send(ToNode::Forgotten(self.id));
                    return Ok(None);
                }
                Step::Launch(launch) => self.launch(launch).await,
                Step::Report(exit) => self.end(Ending::now(exit)),
                Step::Sweep => self.sweep(has_just_gone).await,
            }
        }
        let awaits_spawn = self.prober.is_none() && matches!(self.reported, Some(Seen::Running { ready: false, .. }));
        Ok(awaits_spawn.then_some(LOOK_INTERVAL))
    }
}

impl AttemptActor {
    pub fn new(
        id: AttemptId,
        launcher: Arc<Launcher>,
        node: Mailbox<ToNode>,
        own: Mailbox<ToAttempt>,
        ending: Arc<OnceLock<Ending>>,
        tree: &Tree,
    ) -> Self {
        Self {
            id,
            folder: launcher.folder.attempt(id),
            launcher,
            node,
            own,
            tree: tree.clone(),
            ending,
            wanted: Wanted::Unknown,
            shim: None,
            shim_has_just_gone: false,
            spawns: 0,
            time_limit: None,
            prober: None,
            probe: None,
            reported: None,
        }
    }

    fn report(&mut self, seen: Seen) {
        if self.reported.replace(seen.clone()).as_ref() != Some(&seen) {
            self.node.send(ToNode::Attempt(self.id, seen));
        }
    }

    fn end(&mut self, ending: Ending) {
        self.launcher.cores.take_back(self.id);
        let ending = self.ending.get_or_init(|| ending).clone();
        self.report(Seen::Ended(ending, self.folder.consumption()));
    }

    /// The files are read only once no shim is alive to change them.
    fn look(&mut self) -> io::Result<Found> {
        if self.ending.get().is_some() {
            return Ok(Found::Ended);
        }
        if self.shim.is_none()
            && let Some(shim) = self.folder.find_shim()?.map(Arc::new)
        {
            let (watched, own) = (self.shim.insert(shim).clone(), self.own.clone());
            tokio::spawn(async move {
                watched.gone().await;
                own.send(ToAttempt::ShimGone);
            });
        }
        if self.shim.is_some() {
            let Probe { ready, load, .. } =
                self.probe.clone().unwrap_or_else(|| Probe { ready: self.folder.was_ready(), ..Probe::default() });
            self.report(Seen::Running { ready, load });
            return Ok(Found::Running);
        }
        // A damaged ending is as good as none, and must not keep the GPUs for ever.
        match self.folder.ending().inspect_err(|error| tracing::warn!(attempt = %self.id, %error)).unwrap_or_default() {
            Some(ending) => {
                let (AttemptId { job, number: attempt }, intent) = (self.id, self.folder.intent().unwrap_or_default());
                let trace_id = intent.map(|intent| tracing::field::display(intent.launch.trace));
                tracing::info!(job = job.0, attempt, trace_id, exit = ?ending.exit, "ended");
                self.end(ending);
                Ok(Found::Ended)
            }
            None if self.folder.has_started()? => Ok(Found::Orphaned),
            None => Ok(Found::Absent),
        }
    }

    async fn launch(&mut self, launch: Arc<Launch>) {
        let (id, launcher) = (self.id, self.launcher.clone());
        tracing::info!(job = id.job.0, attempt = id.number, trace_id = %launch.trace, gpus = %launch.resources.gpus, "launching");
        (self.spawns, self.time_limit) = (self.spawns + 1, Some(launch.time_limit));
        let spawned = match self.spawns {
            ..=SPAWNS_MAX => spawn_blocking(move || launcher.launch(id, &launch)).await.map_err(Into::into).flatten(),
            _ => Err(io::Error::other(self.folder.shim_complaint())),
        };
        if let Err(cause) = spawned {
            self.end(Ending::now(Exit::NodeFault { reason: format!("cannot start a shim: {cause}") }));
        }
    }

    /// A session's id is trusted only if its shim `has_just_gone`. Later it may have been given to another.
    async fn sweep(&mut self, has_just_gone: bool) {
        tracing::warn!(attempt = %self.id, "its shim has gone without an ending");
        let (intent, session) =
            (self.folder.intent().unwrap_or_default(), self.folder.session().filter(|_| has_just_gone));
        processes::sweep(self.folder.path(), session, intent.as_ref().map(|intent| &intent.confinement)).await;
        self.end(match &intent {
            Some(intent) => clear_up(intent, &self.folder, Exit::Vanished).await,
            None => Ending::now(Exit::Vanished),
        });
    }

    /// On a full disk it is tried again at the next change.
    fn pass_on_time_limit(&mut self) {
        let Wanted::Assigned(Assignment { order: Order::Run(launch), .. }) = &self.wanted else { return };
        if self.time_limit != Some(launch.time_limit) && self.folder.set_time_limit(launch.time_limit).is_ok() {
            self.time_limit = Some(launch.time_limit);
        }
    }

    fn keep_probing(&mut self) {
        if self.prober.is_none() && Subject::of(&self.wanted, &self.folder).is_some() {
            let (mailbox, address, folder, own) =
                (Mailbox::default(), self.launcher.address.clone(), self.folder.clone(), self.own.clone());
            mailbox.send(self.wanted.clone());
            let prober = self.tree.spawn("prober", &mailbox, move |_| {
                let attempt = own.clone();
                Prober::new(address.clone(), folder.clone(), move |probe| attempt.send(ToAttempt::Probed(probe)))
            });
            self.prober = Some((mailbox, prober));
        }
    }
}
