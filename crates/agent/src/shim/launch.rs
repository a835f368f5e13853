//! Starting an attempt's command: as whom, within what bounds, and writing where.

use std::{
    fs::{self, File},
    io,
    os::fd::OwnedFd,
    os::unix::{
        fs::{OpenOptionsExt, fchown, symlink},
        process::CommandExt,
    },
    path::Path,
    process::{Command, Stdio},
};

use rustix::{
    fs::{OFlags, fcntl_setfl},
    process::Pid,
};
use slotwise_model::{Exit, Launch, OutputNames};

use crate::{
    attempts::folder::{AttemptFolder, Intent},
    disk,
    shim::{
        container, container_mounts, environment::environment, job_folder, processes::MARKER, terminal::Terminal, umask,
    },
    unix_user::UnixUser,
};

/// Who the attempt runs as, and where it writes.
pub(crate) struct Opened {
    pub user: UnixUser,
    stdin: Option<File>,
    stdout: File,
    stderr: File,
}

fn failed(reason: String) -> Exit {
    Exit::LaunchFailed { reason }
}

fn node_fault(cause: io::Error) -> Exit {
    Exit::NodeFault { reason: format!("cannot set up a job: {cause}") }
}

/// This may block for as long as a directory or a file server does.
pub(crate) fn open(intent: &Intent, folder: &AttemptFolder) -> Result<Opened, Exit> {
    let (node, owner, program) = (&intent.node, &intent.launch.owner, &intent.launch.program);
    let user = UnixUser::of(owner, intent.config.run_as)
        .map_err(|cause| failed(format!("cannot be {owner} on {node}: {cause}")))?;
    job_folder::make(intent, folder, &user).map_err(node_fault)?;
    let has_command = intent.launch.has_command();
    if has_command && (program.image.is_none() || container_mounts::allowed_root(intent, &program.folder).is_some()) {
        let entered = user.with_access(|| fs::metadata(Path::new(&program.folder).join("."))).map_err(node_fault)?;
        entered
            .map_err(|cause| failed(format!("cannot use the working folder {} on {node}: {cause}", program.folder)))?;
    }
    let output = |pattern: &Option<String>, kept: &Path| {
        let Some(pattern) = pattern.as_ref().filter(|_| has_command) else {
            if let Some(reason) = disk::why_full(kept.parent().expect("a file has a folder")) {
                return Err(Exit::NodeFault { reason });
            }
            return kept_output(kept, &user).map_err(node_fault);
        };
        let Launch { task, name, .. } = &intent.launch;
        let names = OutputNames {
            job: intent.attempt.job,
            task: *task,
            name,
            user: owner.as_str(),
            node: node.as_str(),
            rank: intent.launch.rank,
            step: None,
        };
        let path = Path::new(&program.folder).join(names.expand(pattern).map_err(|error| failed(error.to_string()))?);
        let is_first = intent.attempt.number == 1 && (intent.launch.rank == 0 || OutputNames::is_split(pattern));
        let open = || user.with_access(|| chosen_output(&path, program.overwrite && is_first));
        let opened = umask::with_that_of(intent, open).map_err(node_fault)?;
        let file = opened
            .map_err(|cause| failed(format!("cannot open the output file {} on {node}: {cause}", path.display())))?;
        // Through this link `slotwise logs` finds it too. After a restore, an attempt's number can come again.
        let _ = fs::remove_file(kept);
        symlink(&path, kept).map_err(node_fault)?;
        Ok(file)
    };
    let stdout = output(&program.output, &intent.stdout)?;
    let stderr = if program.split_stderr {
        output(&program.error, &intent.stderr)?
    } else {
        stdout.try_clone().map_err(node_fault)?
    };
    Ok(Opened { user, stdin: None, stdout, stderr })
}

impl Opened {
    /// Returns the end to write its standard input to.
    pub fn pipe_input(&mut self) -> Result<OwnedFd, Exit> {
        let (reader, writer) = io::pipe().map_err(node_fault)?;
        self.stdin = Some(OwnedFd::from(reader).into());
        Ok(writer.into())
    }

    /// Puts a new terminal between the command and its output.
    pub fn on_terminal(self, folder: &AttemptFolder) -> Result<(Self, Terminal), Exit> {
        let (terminal, side) = Terminal::open(folder, self.stdout, self.user.uid).map_err(node_fault)?;
        let (stdout, stderr) = (side.try_clone().map_err(node_fault)?, side.try_clone().map_err(node_fault)?);
        Ok((Self { user: self.user, stdin: Some(side), stdout, stderr }, terminal))
    }
}

/// Unset on a node that is only room for steps.
pub(crate) fn spawn(
    intent: &Intent,
    Opened { user, stdin, stdout, stderr }: Opened,
    folder: &AttemptFolder,
) -> Result<Option<Pid>, Exit> {
    let job_folder = job_folder::path(intent, folder);
    let (node, program, words) =
        (&intent.node, &intent.launch.program, intent.launch.command(&job_folder.to_string_lossy()));
    let connect = |command: &mut Command| {
        match stdin {
            // The shim's own group is the one in the terminal's foreground.
            Some(terminal) if program.pty => command.stdin(terminal),
            Some(pipe) => command.process_group(0).stdin(pipe),
            None => command.process_group(0).stdin(Stdio::null()),
        };
        umask::with_that_of(intent, || command.env(MARKER, folder.path()).stdout(stdout).stderr(stderr).spawn())
    };
    let child = if program.image.is_some() {
        connect(&mut container::attach(intent)).map_err(node_fault)?
    } else {
        intent.confinement.create(intent.launch.resources, &intent.cores, &intent.other_minors).map_err(node_fault)?;
        if !intent.launch.has_command() {
            return Ok(None);
        }
        let name = words.first().ok_or_else(|| failed("it has no command".into()))?;
        let mut command = Command::new(name);
        command.args(&words[1..]).current_dir(&program.folder).env_clear().envs(environment(
            intent,
            &user,
            &job_folder,
        ));
        let spawned =
            intent.confinement.inside(|| user.wholly(|| connect(&mut command))).flatten().map_err(node_fault)?;
        spawned.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => {
                failed(format!("{name}: no such program on {node}; check its spelling, and PATH"))
            }
            _ => failed(format!("cannot run {name} on {node}: {cause}")),
        })?
    };
    Ok(Some(Pid::from_child(&child)))
}

/// A missing folder is made. A pipe that nobody reads is refused, not waited for.
pub(crate) fn chosen_output(path: &Path, overwrite: bool) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut options = File::options();
    let file =
        options.create(true).write(true).truncate(overwrite).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file)
}

/// In the agent's own folder, but the user's, or the job could not open `/dev/stdout`.
fn kept_output(path: &Path, user: &UnixUser) -> io::Result<File> {
    let file = File::options().create(true).append(true).mode(0o600).open(path)?;
    fchown(&file, Some(user.uid.as_raw()), None)?;
    Ok(file)
}
