//! The agent's folder: all that an agent needs to take over from one that was killed at any moment.
//!
//! ```text
//! registration            its key, its certificate, and which control plane it serves
//! replicas                where it has learnt that they are
//! port                    the one at which it last took steps
//! lease, renewed          what its shims hold when no leader is heard, and when one last was
//! kernel-log              how far the kernel's log has been searched for XIDs
//! gpus, faults            the GPUs in the order of their indexes, and what has gone wrong with them
//! attempts/12.1/intent    what to run; written by the agent before a shim has it
//!               orders    a FIFO that the shim holds open, from before it knows the attempt until it has gone
//!               input     a FIFO of keystrokes, which the shim makes for a job with a terminal
//!               steps     a socket at which the agent passes steps' connections to the shim
//!               started   written by the shim before it runs the command, which so runs at most once
//!               ready     there once a job's command has been spawned, and while a service's replica is ready
//!               ending    written by the shim once every process is gone
//! output/12.1.out, .err   kept after the attempt is forgotten
//! ```

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::{DirBuilderExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::{
    fs::{CWD, Mode, OFlags},
    io::Errno,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use slotwise_codec::Record;
use slotwise_model::{AttemptId, Consumption, Exit, JobId, Launch, NodeName, Span, Stream};
use tokio::{io::Interest, net::unix::pipe};

use crate::{
    AgentError, Device, NodeConfig,
    shim::{cgroups::Confinement, descriptors, forker::Forker},
    uptime::uptime,
};

pub(crate) static INTENT: Record<Intent> = Record::new("Intent", &[]);
pub(crate) static ENDING: Record<Ending> = Record::new("Ending", &[]);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub attempt: AttemptId,
    pub node: NodeName,
    pub launch: Launch,
    pub stdout: PathBuf,
    pub stderr: PathBuf,
    /// Of its container and its cgroups. No other attempt on this machine has it.
    pub name: String,
    pub config: NodeConfig,
    pub confinement: Confinement,
    pub gpus: Vec<Device>,
    /// The device numbers of the node's other GPUs.
    pub other_minors: Vec<u32>,
    /// The agent's binary, and the other names by which a job can run it.
    pub program: PathBuf,
    pub aliases: Vec<String>,
    /// Those that it runs on.
    pub cores: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub exit: Exit,
    pub epilog_failure: Option<String>,
    /// Since the machine booted, which no one can set. Across a reboot, `ago` errs on the short side.
    uptime: Duration,
}

impl Ending {
    pub fn now(exit: Exit) -> Self {
        Self { exit, epilog_failure: None, uptime: uptime() }
    }

    pub fn ago(&self) -> Span {
        uptime().saturating_sub(self.uptime).into()
    }
}

impl Intent {
    pub fn takes_input(&self) -> bool {
        let Launch { program, rank, .. } = &self.launch;
        program.takes_input && !program.pty && (self.attempt.number, *rank) == (1, 0)
    }
}

/// The shim keeps the first, and the agent the second.
#[derive(Clone, Copy)]
pub(crate) enum Meter {
    Processes,
    Gpus,
}

fn load<T: Serialize + DeserializeOwned>(record: &Record<T>, path: &Path) -> io::Result<Option<T>> {
    record.load(path).map_err(|cause| io::Error::other(format!("{} is unreadable: {cause}", path.display())))
}

fn make_private(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub(crate) struct AgentFolder {
    path: PathBuf,
    _lock: File,
}

impl AgentFolder {
    pub fn claim(path: &Path) -> Result<Self, AgentError> {
        let unusable = |cause| AgentError::Folder { path: path.into(), cause };
        ["attempts", "output"].iter().try_for_each(|part| make_private(&path.join(part))).map_err(unusable)?;
        let lock = File::open(path).map_err(unusable)?;
        lock.try_lock().map_err(|_| AgentError::InUse(path.into()))?;
        Ok(Self { path: path.canonicalize().map_err(unusable)?, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn attempt(&self, id: AttemptId) -> AttemptFolder {
        AttemptFolder(self.path.join("attempts").join(id.to_string()))
    }

    pub fn attempts(&self) -> io::Result<BTreeMap<AttemptId, AttemptFolder>> {
        Self::attempts_in(&self.path)
    }

    pub fn attempts_in(path: &Path) -> io::Result<BTreeMap<AttemptId, AttemptFolder>> {
        let attempt = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (job, number) = name.to_str()?.split_once('.')?;
            Some((
                AttemptId { job: JobId(job.parse().ok()?), number: number.parse().ok()? },
                AttemptFolder(entry.path()),
            ))
        };
        Ok(fs::read_dir(path.canonicalize()?.join("attempts"))?.flatten().filter_map(attempt).collect())
    }

    pub fn outputs(&self) -> PathBuf {
        self.path.join("output")
    }

    pub fn output(&self, id: AttemptId, stream: Stream) -> PathBuf {
        let extension = if stream == Stream::Stdout { "out" } else { "err" };
        self.outputs().join(format!("{id}.{extension}"))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct AttemptFolder(pub PathBuf);

impl AttemptFolder {
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn agent_folder(&self) -> &Path {
        self.0.ancestors().nth(2).expect("it is in the folder of attempts")
    }

    pub fn input(&self) -> PathBuf {
        self.0.join("input")
    }

    pub fn intent(&self) -> io::Result<Option<Intent>> {
        load(&INTENT, &self.0.join("intent"))
    }

    /// A shim outlives an upgrade of its agent, and is of the version that wrote its intent.
    pub fn shim_version(&self) -> io::Result<u8> {
        let mut start = [0];
        File::open(self.0.join("intent"))?.read_exact(&mut start)?;
        Ok(slotwise_codec::version_of(&start).expect("there is a byte"))
    }

    /// Records the intent and gives it to a shim. The caller has found that none is alive.
    pub fn spawn_shim(&self, intent: &Intent, forker: &Forker) -> io::Result<()> {
        make_private(&self.0)?;
        let mut record =
            File::options().create(true).write(true).truncate(true).mode(0o600).open(self.0.join("intent"))?;
        record.write_all(&INTENT.encode(intent))?;
        let orders = self.0.join("orders");
        if !orders.exists() {
            rustix::fs::mkfifoat(CWD, &orders, Mode::RUSR | Mode::WUSR)?;
        }
        forker.hand_over(&self.0, &File::options().read(true).write(true).open(orders)?)?;
        // While the shim starts. Only clearing up after a power cut needs it on disk, so a failure stops nothing.
        let _ = record.sync_all();
        Ok(())
    }

    pub fn listen_for_steps(&self) -> io::Result<tokio::net::UnixDatagram> {
        // A shim that was killed before it started may have left one.
        let _ = fs::remove_file(self.0.join("steps"));
        self.at_steps_socket(|path| tokio::net::UnixDatagram::bind(path))
    }

    /// It fails unless a shim listens and has room, and the caller then tries again.
    pub fn pass_to_shim(&self, connection: impl AsFd) -> io::Result<()> {
        let socket = std::os::unix::net::UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        self.at_steps_socket(|path| socket.connect(path))?;
        descriptors::send(socket, b"s", connection)
    }

    /// A socket's path can have only 107 bytes, and the folder's may be longer.
    fn at_steps_socket<T>(&self, work: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.0)?;
        work(&format!("/proc/self/fd/{}/steps", folder.as_raw_fd()))
    }

    pub fn complain(&self, why: &dyn std::fmt::Display) {
        let _ = fs::write(self.0.join("shim.log"), why.to_string());
    }

    /// What a shim that failed had to say.
    pub fn shim_complaint(&self) -> String {
        fs::read_to_string(self.0.join("shim.log")).unwrap_or_default().trim().into()
    }

    /// A FIFO opens for writing only while someone holds it open for reading, so no process id is needed or trusted.
    pub fn find_shim(&self) -> io::Result<Option<Shim>> {
        match rustix::fs::open(
            self.0.join("orders"),
            OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            Ok(orders) => Ok(Some(Shim(pipe::Sender::from_owned_fd(orders)?))),
            Err(Errno::NXIO | Errno::NOENT) => Ok(None),
            Err(other) => Err(other.into()),
        }
    }

    pub fn has_started(&self) -> io::Result<bool> {
        self.0.join("started").try_exists()
    }

    /// Fails if the attempt was ever started before.
    pub fn mark_started(&self) -> io::Result<()> {
        write!(File::create_new(self.0.join("started"))?, "{}", std::process::id())?;
        self.0.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
    }

    /// Since it was launched, by this machine's time of day.
    pub fn age(&self) -> Span {
        let launched = fs::metadata(self.0.join("intent")).and_then(|intent| intent.modified());
        launched.ok().and_then(|at| at.elapsed().ok()).unwrap_or_default().into()
    }

    /// The shim's process id, which is also its session's.
    pub fn session(&self) -> Option<i32> {
        fs::read_to_string(self.0.join("started")).ok()?.parse().ok()
    }

    pub fn was_ready(&self) -> bool {
        self.0.join("ready").exists()
    }

    pub fn mark_ready(&self, ready: bool) -> io::Result<()> {
        if ready { fs::write(self.0.join("ready"), "") } else { fs::remove_file(self.0.join("ready")) }
    }

    /// Nothing rests on these, so they are not synced, and one that is unreadable is empty.
    pub fn reading(&self, meter: Meter) -> Consumption {
        fs::read(self.meter(meter)).ok().and_then(|bytes| slotwise_codec::from_frame(&bytes).ok()).unwrap_or_default()
    }

    pub fn note_reading(&self, meter: Meter, reading: Consumption) {
        let draft = self.meter(meter).with_extension("new");
        let _ = slotwise_codec::to_frame(&reading)
            .and_then(|bytes| fs::write(&draft, bytes))
            .and_then(|()| fs::rename(draft, self.meter(meter)));
    }

    pub fn consumption(&self) -> Consumption {
        self.reading(Meter::Processes) + self.reading(Meter::Gpus)
    }

    fn meter(&self, meter: Meter) -> PathBuf {
        self.0.join(match meter {
            Meter::Processes => "used",
            Meter::Gpus => "used-gpus",
        })
    }

    /// Set once the job's limit has been changed. It is no order, since an older shim takes any that is new for a stop.
    pub fn time_limit(&self) -> Option<Span> {
        fs::read_to_string(self.0.join("time-limit")).ok()?.strip_suffix('\n')?.parse().ok()
    }

    pub fn set_time_limit(&self, limit: Span) -> io::Result<()> {
        fs::write(self.0.join("time-limit"), format!("{limit}\n"))
    }

    pub fn ending(&self) -> io::Result<Option<Ending>> {
        load(&ENDING, &self.0.join("ending"))
    }

    pub fn record_ending(&self, ending: &Ending) -> io::Result<()> {
        ENDING.save(&self.0.join("ending"), ending)
    }

    pub fn remove(&self) -> io::Result<()> {
        if self.0.exists() { fs::remove_dir_all(&self.0) } else { Ok(()) }
    }
}

/// The way to a shim that was alive when it was found.
pub(crate) struct Shim(pipe::Sender);

impl Shim {
    pub const STOP: u8 = b's';
    pub const KILL: u8 = b'k';
    pub const WARN: u8 = b'w';
    pub const IDLE: u8 = b'i';

    /// Its steps get their warning signal now, and it is stopped when half of its grace has passed.
    pub fn order_warning(&self) {
        self.order(Self::WARN);
    }

    pub fn order_stop(&self) {
        self.order(Self::STOP);
    }

    /// For a service's replica that is stopping: it has no request left to finish.
    pub fn tell_idle(&self) {
        self.order(Self::IDLE);
    }

    pub fn order_kill(&self) {
        self.order(Self::KILL);
    }

    fn order(&self, order: u8) {
        // It fails only if the shim has gone, or has thousands of orders unread.
        let _ = rustix::io::write(&self.0, &[order]);
    }

    pub async fn gone(&self) {
        let _ = self.0.ready(Interest::ERROR).await;
    }
}
