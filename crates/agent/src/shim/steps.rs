//! The shim's side of steps: it takes the connections that its agent passes on, and starts a runner for each step.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Command, Stdio},
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use rustix::{net::sockopt, process::Signal};
use slotwise_model::Runs;
use slotwise_steps::{
    Container, Demand, FromTasks, Keys, Ledger, Receiver, Recipient, Request, Sender, StepGrant, ToTasks,
};
use tokio::{
    io::{AsyncReadExt, Interest},
    net::{TcpStream, UnixDatagram, unix::pipe},
    sync::{Semaphore, mpsc, watch},
    task::spawn_blocking,
};

use crate::{
    attempts::folder::{AttemptFolder, Intent},
    shim::{container, descriptors, environment::environment, job_folder, processes::MARKER},
    unix_user::UnixUser,
};

/// The exit code of a job whose submitter has gone without a word, as if it had died of SIGHUP.
pub(crate) const HUNG_UP: i32 = 129;
/// Of callers who have yet to prove themselves.
const HANDSHAKES_MAX: usize = 64;
/// Each takes four descriptors.
const RUNNERS_MAX: usize = 200;
/// For the last words of a step to reach its caller.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE_IDLE: Duration = Duration::from_mins(5);

pub(crate) enum ToSupervisor {
    Claimed,
    Released(i32),
    SignalCommand(Signal),
    SignalAll(Signal),
}

/// Its step's number, and the way to it.
type Runner = (Option<u32>, mpsc::UnboundedSender<ToTasks>);

pub(crate) struct Steps {
    intent: Arc<Intent>,
    folder: AttemptFolder,
    user: UnixUser,
    supervisor: mpsc::UnboundedSender<ToSupervisor>,
    keys: OnceLock<io::Result<Keys>>,
    ledger: watch::Sender<Ledger>,
    /// The command's standard input, until its submitter has come for it.
    input: Mutex<Option<OwnedFd>>,
    /// By process id.
    runners: Mutex<BTreeMap<i32, Runner>>,
    /// Each step and hold has a receiver of this until it has said all.
    is_stopping: watch::Sender<bool>,
}

impl Steps {
    pub fn new(
        intent: Arc<Intent>,
        folder: AttemptFolder,
        user: UnixUser,
        supervisor: mpsc::UnboundedSender<ToSupervisor>,
        input: Option<OwnedFd>,
    ) -> Arc<Self> {
        let ledger = watch::Sender::new(Ledger::new(intent.launch.access.as_ref().map_or(&[], |access| &access.nodes)));
        let (keys, runners, is_stopping) = Default::default();
        Arc::new(Self {
            intent,
            folder,
            user,
            supervisor,
            keys,
            ledger,
            input: Mutex::new(input),
            runners,
            is_stopping,
        })
    }

    /// Ends the command's input, if its submitter has not come to send any.
    pub fn give_up_input(&self) {
        self.input.lock().unwrap().take();
    }

    pub fn runners(&self) -> Vec<i32> {
        self.runners.lock().unwrap().keys().copied().collect()
    }

    /// Whether there was such a step.
    pub fn signal(&self, signal: Signal, to: Recipient) -> bool {
        let runners = self.runners.lock().unwrap();
        let is_meant =
            |step| to == Recipient::Steps || to == Recipient::All || Some(to) == Option::map(step, Recipient::Step);
        let meant = runners.values().filter(|(step, _)| is_meant(*step));
        meant.filter(|(_, runner)| runner.send(ToTasks::Signal(signal.as_raw())).is_ok()).count() > 0
    }

    pub fn stop(&self) {
        self.is_stopping.send_replace(true);
        self.runners.lock().unwrap().values().for_each(|(_, runner)| drop(runner.send(ToTasks::JobStops)));
    }

    pub async fn flush(&self) {
        self.stop();
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.is_stopping.closed()).await;
    }

    pub async fn serve(self: Arc<Self>, socket: UnixDatagram) -> io::Result<Infallible> {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES_MAX));
        loop {
            let turn = handshakes.clone().acquire_owned().await.expect("it is never closed");
            let Some((_, stream)) = socket.async_io(Interest::READABLE, || descriptors::receive(&socket)).await? else {
                continue;
            };
            let steps = self.clone();
            tokio::spawn(async move {
                let (sender, mut receiver) = steps.accept(stream).await?;
                drop(turn);
                match receiver.receive().await? {
                    Request::Reserve(demand) => steps.reserve(&demand, sender, receiver).await,
                    Request::Run { step, container } => steps.run(step, container, sender, receiver).await,
                    Request::Signal { signal, to } => steps.pass_on(signal, to, sender).await,
                    Request::Hold => steps.hold(sender, receiver).await,
                    Request::Input => {
                        let input = steps.input.lock().unwrap().take().ok_or(io::ErrorKind::BrokenPipe)?;
                        slotwise_steps::streams::pour(&mut receiver, pipe::Sender::from_owned_fd(input)?).await;
                        Ok(())
                    }
                }
            });
        }
    }

    async fn accept(&self, stream: OwnedFd) -> io::Result<(Sender, Receiver)> {
        let access = self.intent.launch.access.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        // A caller on another machine may go without a word. One inside the job goes only with the job.
        if self.intent.launch.program.runs == Runs::AtSubmitter {
            sockopt::set_socket_keepalive(&stream, true)?;
            sockopt::set_tcp_keepidle(&stream, KEEPALIVE_IDLE)?;
        }
        let keys = self.keys.get_or_init(|| Keys::of(&access.key)).as_ref().map_err(io::Error::kind)?;
        keys.accept(TcpStream::from_std(stream.into())?).await
    }

    async fn reserve(&self, demand: &Demand, mut caller: Sender, mut from_caller: Receiver) -> io::Result<()> {
        let (mut releases, mut has_waited) = (self.ledger.subscribe(), false);
        let grant = loop {
            let mut grant = None;
            self.ledger.send_if_modified(|ledger| {
                grant = ledger.reserve(demand);
                false
            });
            if let Some(grant) = grant {
                break grant;
            } else if !std::mem::replace(&mut has_waited, true) {
                caller.send(&None::<StepGrant>).await?;
            }
            tokio::select! {
                _ = releases.changed() => {}
                gone = from_caller.receive() => return gone,
            }
        };
        let _ = caller.send(&Some(&grant)).await;
        let gone = from_caller.receive().await;
        self.ledger.send_modify(|ledger| ledger.release(demand, &grant));
        gone
    }

    async fn pass_on(&self, signal: i32, to: Recipient, mut caller: Sender) -> io::Result<()> {
        let signal = Signal::from_named_raw(signal).ok_or(io::ErrorKind::InvalidInput)?;
        let request = match to {
            Recipient::Command => Some(ToSupervisor::SignalCommand(signal)),
            Recipient::All => Some(ToSupervisor::SignalAll(signal)),
            Recipient::Steps | Recipient::Step(_) => None,
        };
        let request = request.filter(|_| self.intent.launch.has_command());
        let has_told_command = request.is_some_and(|request| self.supervisor.send(request).is_ok());
        caller.send(&(self.signal(signal, to) || has_told_command)).await
    }

    async fn hold(&self, mut caller: Sender, mut from_caller: Receiver) -> io::Result<()> {
        let mut is_stopping = self.is_stopping.subscribe();
        if self.intent.launch.program.runs != Runs::AtSubmitter || *is_stopping.borrow() {
            return caller.send(&false).await;
        }
        let _ = self.supervisor.send(ToSupervisor::Claimed);
        let _ = caller.send(&true).await;
        let code = tokio::select! {
            code = from_caller.receive() => code.unwrap_or(HUNG_UP),
            _ = is_stopping.changed() => return caller.send(&false).await,
        };
        self.supervisor.send(ToSupervisor::Released(code)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    async fn run(
        self: &Arc<Self>,
        step: Option<u32>,
        container: Option<Container>,
        mut caller: Sender,
        mut from_caller: Receiver,
    ) -> io::Result<()> {
        let _unflushed = self.is_stopping.subscribe();
        // First, so that no order of the shim's can come before it.
        let start: ToTasks = from_caller.receive().await?;
        let said = match self.spawn(container).await {
            Ok(runner) => self.relay(step, runner, start, &mut caller, &mut from_caller).await,
            Err(error) => Err(error),
        };
        if let Err(error) = said {
            if *self.is_stopping.borrow() {
                caller.send(&FromTasks::JobStops).await?;
            }
            caller.send(&FromTasks::Refused(error.to_string())).await?;
        }
        caller.close().await;
        // To close with input unread would reset the connection, and lose what the caller has yet to read.
        while from_caller.receive::<ToTasks>().await.is_ok() {}
        Ok(())
    }

    async fn spawn(self: &Arc<Self>, container: Option<Container>) -> io::Result<std::process::Child> {
        let Self { intent, folder, user, .. } = &**self;
        let arguments = ["runner".to_string(), intent.launch.grace.to_string()];
        let in_container = match container {
            Some(container) => {
                let steps = self.clone();
                let prepare = move || container::run(&steps.intent, &steps.folder, &steps.user, &container);
                Some(spawn_blocking(prepare).await??)
            }
            None if intent.launch.program.image.is_some() => Some(container::exec(intent).await?),
            None => None,
        };
        if *self.is_stopping.borrow() {
            return Err(io::Error::other("the job is ending"));
        } else if self.runners().len() >= RUNNERS_MAX {
            return Err(io::Error::other(format!(
                "{RUNNERS_MAX} steps run on it already: give a step more tasks, or wait"
            )));
        }
        let spawn = |command: &mut Command| {
            let command = command.args(&arguments).env(MARKER, folder.path());
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
        };
        if let Some(mut docker) = in_container {
            return spawn(docker.process_group(0));
        }
        // This names the shim's own version, even after an upgrade.
        let mut runner = Command::new("/proc/self/exe");
        runner.arg0("slotwise").env_clear().envs(environment(intent, user, &job_folder::path(intent, folder)));
        intent.confinement.inside(|| user.wholly(|| spawn(&mut runner)))??
    }

    /// An error is what the runner or Docker had to say, if the tasks never started.
    async fn relay(
        &self,
        step: Option<u32>,
        mut runner: std::process::Child,
        start: ToTasks,
        caller: &mut Sender,
        from_caller: &mut Receiver,
    ) -> io::Result<()> {
        let missing = || io::Error::from(io::ErrorKind::BrokenPipe);
        let mut to_runner = Sender::new(pipe::Sender::from_owned_fd(runner.stdin.take().ok_or_else(missing)?.into())?);
        let mut from_runner =
            Receiver::new(pipe::Receiver::from_owned_fd(runner.stdout.take().ok_or_else(missing)?.into())?);
        let mut complaints = pipe::Receiver::from_owned_fd(runner.stderr.take().ok_or_else(missing)?.into())?;
        let (own, mut own_orders) = mpsc::unbounded_channel();
        self.runners.lock().unwrap().insert(runner.id() as i32, (step, own));
        let forward = async move {
            let mut next = Ok(start);
            while let Ok(order) = next
                && to_runner.send(&order).await.is_ok()
            {
                next = tokio::select! {
                    biased;
                    Some(order) = own_orders.recv() => Ok(order),
                    order = from_caller.receive() => order,
                };
            }
            drop(to_runner);
            std::future::pending::<Infallible>().await
        };
        let (mut has_spoken, mut complaint) = (false, Vec::new());
        let back = async {
            while let Ok(message) = from_runner.receive::<FromTasks>().await {
                has_spoken = true;
                // With the caller gone, the tasks still have their grace.
                let _ = caller.send(&message).await;
            }
        };
        tokio::select! {
            _ = async { tokio::join!(back, async { (&mut complaints).take(1 << 20).read_to_end(&mut complaint).await }) } => {}
            never = forward => match never {},
        }
        self.runners.lock().unwrap().remove(&(runner.id() as i32));
        if has_spoken { Ok(()) } else { Err(io::Error::other(container::gist(&complaint))) }
    }
}
