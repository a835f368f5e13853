//! One node's part of a step. It runs as the job's user, inside the job's bounds or container, and talks to the step's
//! caller through its standard input and output. Like a shim it is a subreaper, so nothing that it starts outlives it.

use std::{collections::BTreeMap, io, os::fd::AsFd, time::Duration};

use rustix::process::{Resource, Rlimit, Signal, getpid, getrlimit, set_child_subreaper, setrlimit, setsid};
use slotwise_model::Span;
use slotwise_steps::{FromTasks, Receiver, Sender, TASKS_PER_NODE_MAX, TaskEnd, Tasks, ToTasks};
use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe,
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::timeout,
};

use crate::shim::{
    processes::{reap, withstand},
    stopping::{LEFTOVER_GRACE, Stopping, signal_handlers},
    task::{self, Started},
    terminal, umask,
};

/// A task's end is told after its last output, unless something that it started keeps that open.
const OUTPUT_WAIT: Duration = Duration::from_millis(100);

pub fn run(grace: Span) -> io::Result<()> {
    umask::adopt();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // In a container it has a session already.
        let _ = setsid();
        set_child_subreaper(Some(getpid()))?;
        withstand(&[Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2])?;
        let mut orders = Receiver::new(pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?);
        let mut caller = Sender::new(pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?);
        let tasks = match orders.receive().await? {
            ToTasks::Start(tasks) => tasks,
            ToTasks::Connect(port) => return slotwise_steps::streams::connect(port, orders, caller).await,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let (news, mut outbox) = mpsc::channel(16);
        let telling = async {
            while let Some(message) = outbox.recv().await {
                let _ = caller.send(&message).await;
            }
        };
        tokio::join!(supervise(tasks, grace, orders, news), telling).0
    })
}

async fn supervise(tasks: Tasks, grace: Span, mut orders: Receiver, news: mpsc::Sender<FromTasks>) -> io::Result<()> {
    let mut child_ended = signal(SignalKind::child())?;
    let tell = |message, outputs: Vec<tokio::task::JoinHandle<()>>| {
        let news = news.clone();
        tokio::spawn(async move {
            for output in outputs {
                let _ = timeout(OUTPUT_WAIT, output).await;
            }
            news.send(message).await
        });
    };
    make_room_for(tasks.tasks.len())?;
    let (mut running, mut inputs, mut screen, mut files) = (BTreeMap::new(), Vec::new(), None, BTreeMap::new());
    for task in &tasks.tasks {
        match task::start(&tasks, task, &mut files, &news) {
            Ok(Started { pid, input, terminal, outputs }) => {
                running.insert(pid.as_raw_pid(), (task.id, outputs));
                inputs.extend(input);
                screen = screen.or(terminal);
            }
            Err((errno, reason)) => {
                tell(FromTasks::Ended { task: task.id, end: TaskEnd::NotStarted { errno, reason } }, Vec::new())
            }
        }
    }
    drop(files);
    let (input, chunks) = mpsc::unbounded_channel();
    let (mut input, feeding) = (Some(input), tokio::spawn(feed(chunks, inputs, screen.is_some(), news.clone())));
    let (mut stopping, mut job_stops, mut has_caller) = (None::<Stopping>, false, true);
    loop {
        let has_children = reap(|pid, end| {
            running
                .remove(&pid.as_raw_pid())
                .into_iter()
                .for_each(|(task, outputs)| tell(FromTasks::Ended { task, end: end.clone() }, outputs));
        });
        if !has_children {
            feeding.abort();
            return Ok(());
        } else if running.is_empty() && stopping.is_none() {
            stopping = Some(Stopping::begin(grace.min(LEFTOVER_GRACE), Vec::new()));
        }
        let order = tokio::select! {
            _ = child_ended.recv() => continue,
            () = Stopping::proceed(&mut stopping) => continue,
            order = orders.receive(), if has_caller => order.ok(),
        };
        let mut stop_within =
            |grace| stopping.get_or_insert_with(|| Stopping::begin(grace, Vec::new())).kill_within(grace);
        match order {
            Some(ToTasks::Input(bytes)) => drop(input.as_ref().map(|input| input.send(bytes))),
            Some(ToTasks::InputEnd) => input = None,
            Some(ToTasks::Resize(rows, columns)) => screen.iter().for_each(|it| terminal::resize(it, (rows, columns))),
            Some(ToTasks::Signal(number)) => match Signal::from_named_raw(number) {
                Some(Signal::TERM) => stop_within(grace),
                Some(Signal::KILL) => stop_within(Span::ZERO),
                other => other.into_iter().for_each(|signal| signal_handlers(signal, &[])),
            },
            Some(ToTasks::JobStops) => {
                job_stops = true;
                tell(FromTasks::JobStops, Vec::new());
                stop_within(grace);
            }
            Some(ToTasks::Start(_) | ToTasks::Connect(_)) => {}
            None => {
                (has_caller, input) = (false, None);
                stop_within(if job_stops { grace } else { LEFTOVER_GRACE });
            }
        }
    }
}

/// Each task takes three descriptors. The limit is inherited, so it is raised only where it must be.
fn make_room_for(tasks: usize) -> io::Result<()> {
    if tasks > TASKS_PER_NODE_MAX as usize {
        return Err(io::Error::other(format!("a step may have {TASKS_PER_NODE_MAX} tasks on a node")));
    }
    let (limit, needed) = (getrlimit(Resource::Nofile), Some(3 * tasks as u64 + 64));
    if limit.current.is_some() && limit.current < needed {
        setrlimit(Resource::Nofile, Rlimit { current: needed, ..limit })?;
    }
    Ok(())
}

/// Gives each chunk to every task that still reads.
async fn feed(
    mut chunks: mpsc::UnboundedReceiver<Vec<u8>>,
    mut inputs: Vec<pipe::Sender>,
    is_terminal: bool,
    news: mpsc::Sender<FromTasks>,
) {
    while let Some(chunk) = chunks.recv().await {
        for mut input in std::mem::take(&mut inputs) {
            inputs.extend(input.write_all(&chunk).await.is_ok().then_some(input));
        }
        let _ = news.send(FromTasks::InputTaken).await;
    }
    for input in inputs.iter_mut().filter(|_| is_terminal) {
        let _ = input.write_all(&[terminal::END_OF_INPUT]).await;
    }
}
