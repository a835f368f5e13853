//! Watching over an attempt's processes until the last has gone: its time limit, its orders, and how it ended.

use std::{pin::pin, sync::Arc, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use slotwise_model::{Exit, Runs, Span, Warning, WarningSignal};
use slotwise_steps::Recipient;
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    signal::unix::Signal as SignalStream,
    sync::mpsc,
    time::{Instant, interval, sleep_until},
};

use crate::{
    attempts::{
        folder::{AttemptFolder, Intent, Shim},
        output,
    },
    lease::{expiry, file::LeaseFile},
    shim::{
        container,
        processes::reap,
        steps::{HUNG_UP, Steps, ToSupervisor},
        stopping::{LEFTOVER_GRACE, Stopping, after, signal_handlers},
    },
};

const TICK: Duration = Duration::from_secs(1);
/// For the submitter of a job that has no command to claim it, or of one that takes input to send that.
const CLAIM_TIMEOUT: Span = Span::from_mins(2);
/// For a node with no command whose steps were cut short, as if it had died of SIGTERM.
const CUT_SHORT: i32 = 143;

type Kind = fn(i32) -> Exit;
const FINISHED: Kind = |code| Exit::Finished { code };
const STOPPED: Kind = |code| Exit::Stopped { code };
const CUT_OFF: Kind = |code| Exit::CutOff { code };
const TIMED_OUT: Kind = |code| Exit::TimedOut { code };

pub(crate) struct Supervisor<'a> {
    intent: &'a Intent,
    /// The command, or what stands for its container.
    child: Option<Pid>,
    steps: Arc<Steps>,
    /// When SIGTERM is due, what kind of exit that makes, and the grace after it.
    due: (Instant, Kind, Span),
    /// Of an exit now.
    kind: Kind,
    warning: Option<Warning>,
    /// From when load balancers send a service's replica nothing new.
    withdrawn_at: Option<Instant>,
    stopping: Option<Stopping>,
    exit: Option<Exit>,
}

impl<'a> Supervisor<'a> {
    pub fn new(intent: &'a Intent, child: Option<Pid>, steps: Arc<Steps>) -> Self {
        let (due, warning) = ((after(intent.launch.time_limit), TIMED_OUT, intent.launch.grace), intent.launch.warning);
        Self { intent, child, steps, due, kind: FINISHED, warning, withdrawn_at: None, stopping: None, exit: None }
    }

    pub async fn run(
        mut self,
        mut orders: pipe::Receiver,
        mut requests: mpsc::UnboundedReceiver<ToSupervisor>,
        mut child_ended: SignalStream,
        lease: &LeaseFile,
        folder: &AttemptFolder,
    ) -> Exit {
        let launch = &self.intent.launch;
        let (started, mut limit) = (Instant::now(), launch.time_limit);
        let left_of = |span: Span| after(span - started.elapsed().into());
        let warning_before = launch.warning.map_or(Span::ZERO, |warning| warning.before);
        let mut warn_at = left_of(limit - warning_before);
        let mut claim_by = (launch.program.runs == Runs::AtSubmitter && launch.rank == 0).then(|| after(CLAIM_TIMEOUT));
        let (mut ticks, mut reminders) = (interval(TICK), 2);
        let (mut lease_end, mut is_leased) = (pin!(expiry::run_out(lease)), launch.is_leased);
        loop {
            let child = self.child;
            let has_children = reap(|pid, end| {
                if Some(pid) == child {
                    self.end_with(end.code())
                }
            });
            if !has_children && (self.exit.is_some() || self.stopping.is_some()) {
                return self.exit.unwrap_or((self.kind)(0));
            }
            tokio::select! {
                biased;
                _ = child_ended.recv() => {}
                Ok(order) = orders.read_u8() => self.obey(order),
                left = &mut lease_end, if is_leased => {
                    is_leased = false;
                    self.cut_off(left);
                }
                Some(request) = requests.recv() => match request {
                    ToSupervisor::Claimed => claim_by = None,
                    ToSupervisor::Released(code) => self.end_with(code),
                    ToSupervisor::SignalCommand(signal) => self.signal_command(signal),
                    ToSupervisor::SignalAll(signal) if launch.program.image.is_some() => self.signal_command(signal),
                    ToSupervisor::SignalAll(signal) => signal_handlers(signal, &self.steps.runners()),
                },
                () = sleep_until(warn_at), if self.warning.is_some() && self.exit.is_none() => self.warn(),
                () = sleep_until(self.due.0), if self.stopping.is_none() => self.stop(),
                () = Stopping::proceed(&mut self.stopping) => {}
                _ = ticks.tick() => {
                    output::trim_all(self.intent);
                    let is_running_on = self.withdrawn_at.is_none() && self.exit.is_none() && (self.due.1)(0) == TIMED_OUT(0);
                    if let Some(new) = folder.time_limit().filter(|&new| new != limit && is_running_on) {
                        (limit, self.due.0, warn_at) = (new, left_of(new), left_of(new - warning_before));
                    }
                    if Span::from(started.elapsed()) > CLAIM_TIMEOUT {
                        self.steps.give_up_input();
                    }
                    if claim_by.take_if(|due| *due < Instant::now()).is_some() {
                        self.end_with(HUNG_UP);
                    }
                    // A container that was only just starting has missed it.
                    if self.stopping.is_some() && launch.program.image.is_some() && reminders > 0 {
                        reminders -= 1;
                        self.signal_command(Signal::TERM);
                    }
                }
            }
        }
    }

    fn end_with(&mut self, code: i32) {
        self.exit.get_or_insert((self.kind)(code));
        self.due = (Instant::now(), self.kind, self.due.2.min(LEFTOVER_GRACE));
        self.child = None;
    }

    fn obey(&mut self, order: u8) {
        let launch = &self.intent.launch;
        let (delay, grace) = match (order, &mut self.stopping) {
            (Shim::KILL, Some(stopping)) => return stopping.kill_within(Span::ZERO),
            (_, Some(_)) => return,
            (Shim::KILL, None) => (Span::ZERO, Span::ZERO),
            (Shim::IDLE, None) if self.withdrawn_at.is_some_and(|at| at <= Instant::now()) => (Span::ZERO, self.due.2),
            (Shim::IDLE, None) => return,
            (Shim::WARN, None) => {
                self.warn();
                let half = Span::from_millis(launch.grace.as_millis() / 2);
                (half, half)
            }
            (_, None) => {
                let (withdrawal, drain) =
                    launch.serving.as_ref().map(|it| (it.withdrawal, it.drain_timeout)).unwrap_or_default();
                self.withdrawn_at.get_or_insert(after(withdrawal));
                (withdrawal + drain, self.due.2)
            }
        };
        if after(delay) < self.due.0 || order == Shim::KILL {
            self.due = (after(delay), STOPPED, grace);
        }
        // What ends now has ended of the warning.
        if order == Shim::WARN {
            self.kind = STOPPED;
            self.note_cut_steps();
        }
    }

    fn cut_off(&mut self, left: Span) {
        match &mut self.stopping {
            Some(stopping) => stopping.kill_within(left),
            None => self.due = (Instant::now(), CUT_OFF, self.due.2.min(left)),
        }
    }

    fn stop(&mut self) {
        let (_, kind, grace) = self.due;
        self.kind = kind;
        self.note_cut_steps();
        let mut spared = self.steps.runners();
        self.steps.stop();
        if self.intent.launch.program.image.is_some() {
            spared.extend(self.child.map(Pid::as_raw_pid));
        }
        self.stopping = Some(Stopping::begin(grace, spared));
        if self.intent.launch.program.image.is_some() {
            self.signal_command(Signal::TERM);
        }
    }

    fn note_cut_steps(&mut self) {
        if !self.intent.launch.has_command() && !self.steps.runners().is_empty() {
            self.exit.get_or_insert((self.kind)(CUT_SHORT));
        }
    }

    fn warn(&mut self) {
        let Some(Warning { signal, steps, .. }) = self.warning.take() else { return };
        let signal = match signal {
            WarningSignal::Usr1 => Signal::USR1,
            WarningSignal::Usr2 => Signal::USR2,
            WarningSignal::Hup => Signal::HUP,
            WarningSignal::Int => Signal::INT,
            WarningSignal::Term => Signal::TERM,
        };
        if steps {
            self.steps.signal(signal, Recipient::Steps);
        } else if self.intent.launch.has_command() {
            self.signal_command(signal);
        }
    }

    /// To the command alone: a signal that they do not handle would kill its workers.
    fn signal_command(&self, signal: Signal) {
        match (self.child, &self.intent.launch.program.image) {
            (Some(_), Some(_)) => container::signal(&self.intent.name, signal),
            (Some(command), None) => drop(kill_process(command, signal)),
            (None, _) => {}
        }
    }
}
