//! The first process of a job's container. It does there what a shim does outside: it stops the command's processes in
//! order, and waits for the last of them, whose end would otherwise be the container's.

use std::{io, path::Path, process::Command, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use slotwise_model::Span;
use slotwise_steps::Signals;
use tokio::signal::unix::{SignalKind, signal};

use crate::shim::{
    processes::{living, reap},
    stopping::{LEFTOVER_GRACE, Stopping},
    umask,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// With no command it only keeps the container there for steps. Returns the code to exit with.
pub fn run(folder: Option<&Path>, command: &[String]) -> io::Result<i32> {
    umask::adopt();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut signals, mut child_ended) = (Signals::listen()?, signal(SignalKind::child())?);
        let child = match command.split_first().map(|(name, arguments)| spawn(folder, name, arguments)).transpose() {
            Ok(child) => child,
            Err(why) => {
                eprintln!("{why}");
                return Ok(127);
            }
        };
        let (mut code, mut stopping, mut was_asked) = (None, None, false);
        loop {
            let has_children = reap(|pid, end| code = code.or((Some(pid) == child).then(|| end.code())));
            if !has_children && (code.is_some() || was_asked) {
                break;
            } else if code.is_some() {
                stopping.get_or_insert_with(|| Stopping::begin(LEFTOVER_GRACE, Vec::new()));
            }
            tokio::select! {
                _ = child_ended.recv() => {}
                () = Stopping::proceed(&mut stopping) => {}
                signal = signals.next() => match (signal, child.filter(|_| code.is_none())) {
                    // The shim keeps the time.
                    (Signal::TERM, _) => {
                        was_asked = true;
                        stopping.get_or_insert_with(|| Stopping::begin(Span::FOREVER, Vec::new()));
                    }
                    (_, command) => drop(command.map(|pid| kill_process(pid, signal))),
                },
            }
        }
        // Docker starts the runners of steps beside this process, and they have their grace too.
        while was_asked && living().len() > 1 {
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        Ok(code.unwrap_or(0))
    })
}

/// Docker would enter the folder as root, which would lead past one that is closed to the user.
fn spawn(folder: Option<&Path>, name: &str, arguments: &[String]) -> Result<Pid, String> {
    let mut command = Command::new(name);
    if let Some(folder) = folder {
        std::env::set_current_dir(folder)
            .map_err(|cause| format!("cannot use the working folder {}: {cause}", folder.display()))?;
        command.env("PWD", folder);
    }
    let child =
        command.args(arguments).spawn().map_err(|cause| format!("cannot run {name} in the container: {cause}"))?;
    Ok(Pid::from_child(&child))
}
