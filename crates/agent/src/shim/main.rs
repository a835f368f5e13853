//! The small process that owns one attempt on one node: its process tree, output, time limit and exit code.
//!
//! It needs neither the agent nor the control plane. As a subreaper it inherits every orphan below it, so "I have no
//! children" means that the job's last process is gone, and only then does it record the ending.

use std::{io, os::fd::OwnedFd, sync::Arc, time::Duration};

use rustix::process::{Resource, Rlimit, Signal, getpid, set_child_subreaper, setrlimit, setsid};
use slotwise_hooks as hooks;
use slotwise_model::{Environment, Exit};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::spawn_blocking,
    time::sleep,
};

use crate::{
    attempts::{
        folder::{AttemptFolder, Ending, Intent},
        output,
    },
    disk,
    lease::{expiry, file::LeaseFile},
    shim::{
        container,
        environment::facts,
        forker, job_folder,
        launch::{self, Opened},
        meter,
        processes::withstand,
        steps::Steps,
        supervisor::Supervisor,
    },
};

/// A launch that fails keeps its GPUs this long. A broken node then cannot race through the queue, and meanwhile the
/// control plane sees whether the same program starts elsewhere.
const FAILED_LAUNCH_PAUSE: Duration = Duration::from_millis(500);

/// Runs each attempt that its agent hands it, in a process of its own. See [`forker`].
pub fn run() -> io::Result<()> {
    let Some((path, orders)) = forker::fork_shims(|path, cause| AttemptFolder(path).complain(&cause))? else {
        return Ok(());
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        // Out of reach of signals to the agent's group or terminal.
        setsid()?;
        withstand(&[Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT])?;
        let (folder, for_panics) = (AttemptFolder(path.clone()), AttemptFolder(path));
        std::panic::set_hook(Box::new(move |panic| for_panics.complain(panic)));
        // `orders` has to stay open until the ending is on disk: its closing says that the shim has gone.
        attempt(&folder, orders.try_clone()?).await.inspect_err(|error| folder.complain(error))
    });
    // A thread may be stuck on a dead file server.
    runtime.shutdown_background();
    result
}

async fn attempt(folder: &AttemptFolder, orders: OwnedFd) -> io::Result<()> {
    let (child_ended, mut orders) = (signal(SignalKind::child())?, pipe::Receiver::from_owned_fd(orders)?);
    let intent = Arc::new(folder.intent()?.ok_or_else(|| io::Error::other("there is no intent to carry out"))?);
    // Early, so that a step's caller waits in line, and need not try again.
    let callers = folder.listen_for_steps()?;
    folder.mark_started()?;
    // RDMA pins its buffers. Where the limit may not be lifted, the job has the agent's.
    let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });

    let prepared = tokio::select! {
        prepared = prepare(&intent, folder) => prepared,
        _ = orders.read_u8() => Err(Exit::NeverRan),
    };
    // Only now, so that a daemon that the prolog started is not taken for the job's.
    set_child_subreaper(Some(getpid()))?;
    let (mut terminal, mut input) = (None, None);
    let start = |mut opened: Opened| {
        if intent.launch.program.pty {
            (opened, terminal) = opened.on_terminal(folder).map(|(opened, terminal)| (opened, Some(terminal)))?;
        }
        input = intent.takes_input().then(|| opened.pipe_input()).transpose()?;
        let user = opened.user.clone();
        Ok((launch::spawn(&intent, opened, folder)?, user))
    };
    let exit = match prepared.and_then(start) {
        Ok((command, user)) => {
            // A service's replica is ready only when its probe says so.
            let _ = intent.launch.serving.is_none().then(|| folder.mark_ready(true));
            let (supervisor, requests) = mpsc::unbounded_channel();
            let steps = Steps::new(intent.clone(), folder.clone(), user, supervisor, input);
            tokio::spawn(meter::keep_sampling(intent.clone(), folder.clone()));
            tokio::spawn(steps.clone().serve(callers));
            let lease = LeaseFile::in_folder(folder.agent_folder());
            let supervision =
                Supervisor::new(&intent, command, steps.clone()).run(orders, requests, child_ended, &lease, folder);
            let exit = match terminal.take() {
                Some(terminal) => terminal.relay_during(supervision).await,
                None => supervision.await,
            };
            meter::finish(folder);
            steps.flush().await;
            diagnose(&intent, exit).await
        }
        Err(Exit::NeverRan) => Exit::NeverRan,
        Err(failure) => {
            sleep(FAILED_LAUNCH_PAUSE).await;
            failure
        }
    };
    drop(terminal);
    let ending = clear_up(&intent, folder, exit).await;
    // The job may have filled the disk. Its exit code is worth waiting for.
    while folder.record_ending(&ending).is_err() && folder.path().exists() {
        sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

/// Everything that can take long, or hang, before the command runs. It can be given up at any point.
async fn prepare(intent: &Arc<Intent>, folder: &AttemptFolder) -> Result<Opened, Exit> {
    if intent.launch.environment.ciphertext().is_some() {
        let reason = format!("its environment cannot be read: {}", Environment::CANNOT_BE_UNSEALED);
        return Err(Exit::LaunchFailed { reason });
    }
    if let Some(prolog) = &intent.config.prolog {
        let ran = hooks::run(prolog, &facts(intent), intent.config.script_timeout).await;
        ran.map_err(|reason| Exit::NodeFault { reason })?;
    }
    let shared = (intent.clone(), folder.clone());
    let opened = spawn_blocking(move || launch::open(&shared.0, &shared.1)).await.expect("opening does not panic")?;
    if let Some(image) = &intent.launch.program.image {
        container::create(intent, folder, &opened.user, image).await?;
    }
    if intent.launch.is_leased {
        expiry::until_valid(&LeaseFile::in_folder(folder.agent_folder())).await;
    }
    Ok(opened)
}

/// A failure may be more than its exit code says.
async fn diagnose(intent: &Intent, exit: Exit) -> Exit {
    let Exit::Finished { code: code @ 1.. } = exit else { return exit };
    if intent.launch.program.image.is_some()
        && let Some(error) = container::failure_to_start(&intent.name).await
    {
        return Exit::LaunchFailed { reason: format!("Docker cannot start it on {}: {error}", intent.node) };
    }
    if let Some(reason) = intent.stdout.parent().filter(|_| !intent.stdout.is_symlink()).and_then(disk::why_full) {
        return Exit::DiskFull { code, reason };
    }
    let starved = match intent.launch.program.image {
        Some(_) => container::ran_out_of_memory(&intent.name).await,
        None => intent.confinement.ran_out_of_memory(),
    };
    if starved { Exit::OutOfMemory { code, limit: intent.launch.resources.memory } } else { exit }
}

/// What follows the last process of an attempt. An agent does this in the place of a shim that was killed.
pub(crate) async fn clear_up(intent: &Intent, folder: &AttemptFolder, exit: Exit) -> Ending {
    if intent.launch.program.image.is_some() {
        container::remove(&intent.name, !exit.is_failed_launch() && exit != Exit::NeverRan).await;
    }
    container::remove_steps(intent, folder).await;
    intent.confinement.remove();
    job_folder::remove(intent);
    output::trim_all(intent);
    let mut ending = Ending::now(exit);
    if let Some(epilog) = &intent.config.epilog {
        let mut variables = facts(intent);
        variables.extend(ending.exit.code().map(|code| ("SLOTWISE_EXIT_CODE", code.to_string())));
        ending.epilog_failure = hooks::run(epilog, &variables, intent.config.script_timeout).await.err();
    }
    ending
}
