//! The small process that owns one attempt on one node: its process tree, output, time limit and exit code.
//!
//! It needs neither the agent nor the control plane. As a subreaper it inherits every orphan below it, so "I have no
//! children" means that the job's last process is gone, and only then does it record the ending.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, setsid, wait},
};
use slotwise_model::{Exit, Span};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep, sleep_until},
};

use crate::{
    folder::{AttemptFolder, Ending, Intent, Shim},
    processes::{KILL_INTERVAL, MARKER, signal_descendants},
};

/// For what a command leaves behind when it ends by itself. Nobody is waiting for that to save anything.
const LEFTOVER_GRACE: Span = Span::from_secs(3);

/// Runs the attempt recorded in `folder`. Standard input is the FIFO of orders.
pub fn run(folder: PathBuf) -> io::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // Out of reach of signals to the agent's group or terminal. Handlers, unlike ignoring, are not inherited.
        setsid()?;
        set_child_subreaper(Some(getpid()))?;
        for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup(), SignalKind::quit()] {
            drop(signal(kind)?);
        }
        let (folder, child_ended) = (AttemptFolder(folder), signal(SignalKind::child())?);
        let orders = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
        let intent = folder.intent()?.ok_or_else(|| io::Error::other("there is no intent to carry out"))?;
        folder.mark_started()?;
        let exit = match spawn(&intent, folder.path()) {
            Ok(command) => supervise(&intent, command, orders, child_ended).await,
            Err(reason) => Exit::LaunchFailed { reason },
        };
        // The job may have filled the disk. Its exit code is worth waiting for.
        let ending = Ending::now(exit);
        while folder.record_ending(&ending).is_err() && folder.path().exists() {
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    })
}

fn spawn(intent: &Intent, attempt_folder: &Path) -> Result<Pid, String> {
    let Intent { attempt, node, launch, .. } = intent;
    let (program, folder) = (&launch.program, Path::new(&launch.program.folder));
    fs::read_dir(folder)
        .map_err(|cause| format!("cannot use the working folder {} on {node}: {cause}", folder.display()))?;
    let append = |path: &Path| {
        let opened = File::options().create(true).append(true).open(path);
        opened.map_err(|cause| format!("cannot open the output file {} on {node}: {cause}", path.display()))
    };
    if let Some(pattern) = &program.output {
        let own = folder.join(expand(pattern, intent));
        append(&own)?;
        // Through this link `slotwise logs` finds it too.
        std::os::unix::fs::symlink(&own, &intent.stdout).map_err(|cause| format!("cannot link the output: {cause}"))?;
    }

    let port = launch.port.to_string();
    let with_port = |word: &String| if launch.serving.is_some() { word.replace("{port}", &port) } else { word.clone() };
    let mut words = program.command.iter().map(with_port);
    let name = words.next().ok_or("it has no command")?;
    let gpus: Vec<_> = launch.resources.gpus.iter().map(|index| index.to_string()).collect();
    let mut command = Command::new(&name);
    command.args(words).current_dir(folder).process_group(0).env_clear();
    // A service, or a job sent through the API, may name no environment at all.
    command.envs(["PATH", "HOME", "LANG"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.envs(&launch.environment.0).envs([
        ("PWD", program.folder.clone()),
        ("SLOTWISE_JOB_ID", attempt.job.to_string()),
        ("SLOTWISE_ATTEMPT", attempt.number.to_string()),
        ("SLOTWISE_NODE", node.to_string()),
        ("SLOTWISE_NODE_RANK", launch.rank.to_string()),
        ("SLOTWISE_NODES", launch.ranks.to_string()),
        ("MASTER_ADDR", launch.master_address.clone()),
        ("MASTER_PORT", port.clone()),
        ("CUDA_VISIBLE_DEVICES", gpus.join(",")),
        ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
    ]);
    if let Some(serving) = &launch.serving {
        command.env("PORT", &port).env("SLOTWISE_SERVICE", serving.service.as_str());
    }
    let stderr = append(if program.split_stderr { &intent.stderr } else { &intent.stdout })?;
    command.env(MARKER, attempt_folder).stdin(Stdio::null()).stdout(append(&intent.stdout)?).stderr(stderr);
    let child = command.spawn().map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => format!("{name}: no such program on {node}; check its spelling, and PATH"),
        _ => format!("cannot run {name} on {node}: {cause}"),
    })?;
    Ok(Pid::from_child(&child))
}

/// Fills in `%j` (the job), `%N` (the node), `%u` (the user) and `%%`.
fn expand(pattern: &str, intent: &Intent) -> String {
    let fill = |part: &str| {
        let part = part.replace("%j", &intent.attempt.job.to_string());
        part.replace("%N", intent.node.as_str()).replace("%u", intent.launch.owner.as_str())
    };
    pattern.split("%%").map(fill).collect::<Vec<_>>().join("%")
}

/// What the shim does next if the job is still there, and when.
enum Next {
    /// SIGTERM, which makes this the kind of exit.
    Terminate(fn(i32) -> Exit),
    Kill,
}

async fn supervise(
    intent: &Intent,
    command: Pid,
    mut orders: pipe::Receiver,
    mut child_ended: tokio::signal::unix::Signal,
) -> Exit {
    let launch = &intent.launch;
    let after = |span: Span| Instant::now() + Duration::from(span.min(Span::from_days(36_500)));
    let withdrawal = launch.serving.as_ref().map_or(Span::ZERO, |serving| serving.withdrawal);
    let [finished, stopped, timed_out]: [fn(i32) -> Exit; 3] =
        [|code| Exit::Finished { code }, |code| Exit::Stopped { code }, |code| Exit::TimedOut { code }];
    let (mut next, mut due) = (Next::Terminate(timed_out), after(launch.time_limit));
    let (mut kind, mut grace, mut exit) = (finished, launch.grace, None);
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => {
                if pid == command && exit.is_none() {
                    exit =
                        Some(kind(status.exit_status().or(status.terminating_signal().map(|n| 128 + n)).unwrap_or(1)));
                    if matches!(next, Next::Terminate(_)) {
                        (due, grace) = (Instant::now(), grace.min(LEFTOVER_GRACE));
                    }
                }
                continue;
            }
            Err(Errno::CHILD) => return exit.unwrap_or(Exit::Vanished),
            Ok(None) | Err(_) => {}
        }
        tokio::select! {
            biased;
            _ = child_ended.recv() => {}
            Ok(order) = orders.read_u8() => match (order, &next) {
                (Shim::KILL, Next::Terminate(_)) => (next, due, grace) = (Next::Terminate(stopped), Instant::now(), Span::ZERO),
                (Shim::KILL, Next::Kill) => due = Instant::now(),
                (_, Next::Terminate(_)) if after(withdrawal) < due => (next, due) = (Next::Terminate(stopped), after(withdrawal)),
                _ => {}
            },
            () = sleep_until(due) => match next {
                Next::Terminate(cause) => {
                    // A process that is suspended could not act on it.
                    signal_descendants(&[Signal::TERM, Signal::CONT]);
                    (kind, next, due) = (cause, Next::Kill, after(grace));
                }
                Next::Kill => {
                    signal_descendants(&[Signal::KILL]);
                    due = Instant::now() + KILL_INTERVAL;
                }
            },
        }
    }
}
