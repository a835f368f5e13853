//! Starting an attempt's command: as whom, in what environment, within what bounds, and writing where.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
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
use slotwise_model::Exit;

use crate::{container, folder::Intent, processes::MARKER, unix_user::UnixUser};

/// What the attempt is told about itself. An operator's scripts are told the same.
pub(crate) fn facts(intent: &Intent) -> Vec<(&'static str, String)> {
    let Intent { attempt, node, launch, gpus, .. } = intent;
    let indexes: Vec<_> = gpus.iter().map(|gpu| gpu.cuda_index.to_string()).collect();
    vec![
        ("SLOTWISE_JOB_ID", attempt.job.to_string()),
        ("SLOTWISE_ATTEMPT", attempt.number.to_string()),
        ("SLOTWISE_USER", launch.owner.to_string()),
        ("SLOTWISE_TRACE_ID", launch.trace.to_string()),
        ("SLOTWISE_NODE", node.to_string()),
        ("SLOTWISE_NODE_RANK", launch.rank.to_string()),
        ("SLOTWISE_NODES", launch.ranks.to_string()),
        ("SLOTWISE_GPU_UUIDS", Vec::from_iter(gpus.iter().map(|gpu| gpu.uuid.as_str())).join(",")),
        ("CUDA_VISIBLE_DEVICES", indexes.join(",")),
        ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
    ]
}

pub(crate) fn environment(intent: &Intent, user: &UnixUser) -> BTreeMap<String, String> {
    let (launch, gpus) = (&intent.launch, &intent.gpus);
    // A service, or a job sent through the API, may name no environment at all.
    let inherited = ["PATH", "LANG"].into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
    let defaults = inherited.chain(user.home.as_ref().map(|home| ("HOME", home.display().to_string()))).chain([
        ("USER", launch.owner.to_string()),
        ("PET_NPROC_PER_NODE", gpus.len().max(1).to_string()),
        // Or torchrun kills its workers after 30 s, whatever the grace.
        ("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", launch.grace.as_secs_f64().ceil().to_string()),
    ]);
    let mut fixed = facts(intent);
    fixed.extend([
        ("PWD", launch.program.folder.clone()),
        ("MASTER_ADDR", launch.master_address.clone()),
        ("MASTER_PORT", launch.port.to_string()),
        ("PET_MASTER_ADDR", launch.master_address.clone()),
        ("PET_MASTER_PORT", launch.port.to_string()),
        ("PET_NNODES", launch.ranks.to_string()),
        ("PET_NODE_RANK", launch.rank.to_string()),
    ]);
    // Where only its own GPUs can be seen, CUDA numbers them from 0.
    if gpus.iter().any(|gpu| gpu.minor.is_some()) && (launch.program.image.is_some() || intent.confinement.hides_gpus())
    {
        let rank_of = |own| gpus.iter().filter(|gpu| gpu.cuda_index < own).count().to_string();
        fixed.push((
            "CUDA_VISIBLE_DEVICES",
            gpus.iter().map(|gpu| rank_of(gpu.cuda_index)).collect::<Vec<_>>().join(","),
        ));
    }
    if let Some(serving) = &launch.serving {
        fixed.extend([("PORT", launch.port.to_string()), ("SLOTWISE_SERVICE", serving.service.to_string())]);
    }
    let owned = |(name, value): (&str, String)| (name.to_string(), value);
    defaults.map(owned).chain(launch.environment.0.clone()).chain(fixed.into_iter().map(owned)).collect()
}

/// Who the attempt runs as, and where it writes.
pub(crate) struct Opened {
    pub user: UnixUser,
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
pub(crate) fn open(intent: &Intent) -> Result<Opened, Exit> {
    let (node, owner, program) = (&intent.node, &intent.launch.owner, &intent.launch.program);
    let user = UnixUser::of(owner, intent.site.run_as)
        .map_err(|cause| failed(format!("cannot be {owner} on {node}: {cause}")))?;
    if program.image.is_none() || container::mount_for(intent, &program.folder).is_some() {
        let entered = user.with_access(|| fs::metadata(Path::new(&program.folder).join("."))).map_err(node_fault)?;
        entered
            .map_err(|cause| failed(format!("cannot use the working folder {} on {node}: {cause}", program.folder)))?;
    }
    let stdout = match &program.output {
        None => kept_output(&intent.stdout, &user).map_err(node_fault)?,
        Some(pattern) => {
            let path = Path::new(&program.folder).join(expand(pattern, intent));
            let opened = user.with_access(|| chosen_output(&path)).map_err(node_fault)?;
            let file = opened.map_err(|cause| {
                failed(format!("cannot open the output file {} on {node}: {cause}", path.display()))
            })?;
            // Through this link `slotwise logs` finds it too.
            symlink(&path, &intent.stdout).map_err(node_fault)?;
            file
        }
    };
    let stderr = if program.split_stderr { kept_output(&intent.stderr, &user) } else { stdout.try_clone() };
    Ok(Opened { user, stdout, stderr: stderr.map_err(node_fault)? })
}

pub(crate) fn spawn(
    intent: &Intent,
    Opened { user, stdout, stderr }: Opened,
    attempt_folder: &Path,
) -> Result<Pid, Exit> {
    let (node, program, words) = (&intent.node, &intent.launch.program, intent.launch.command());
    let connect = |command: &mut Command| {
        command.env(MARKER, attempt_folder).process_group(0).stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn()
    };
    let name = words.first().ok_or_else(|| failed("it has no command".into()))?;
    let child = if program.image.is_some() {
        connect(&mut container::attach(&intent.name)).map_err(node_fault)?
    } else {
        let mut command = Command::new(name);
        command.args(&words[1..]).current_dir(&program.folder).env_clear().envs(environment(intent, &user));
        intent.confinement.create(intent.launch.resources, &intent.other_minors).map_err(node_fault)?;
        let spawned =
            intent.confinement.inside(|| user.wholly(|| connect(&mut command))).flatten().map_err(node_fault)?;
        spawned.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => {
                failed(format!("{name}: no such program on {node}; check its spelling, and PATH"))
            }
            _ => failed(format!("cannot run {name} on {node}: {cause}")),
        })?
    };
    Ok(Pid::from_child(&child))
}

/// A pipe that nobody reads is refused, not waited for.
fn chosen_output(path: &Path) -> io::Result<File> {
    let file = File::options().create(true).append(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file)
}

/// In the agent's own folder, but the user's, or the job could not open `/dev/stdout`.
fn kept_output(path: &Path, user: &UnixUser) -> io::Result<File> {
    let file = File::options().create(true).append(true).mode(0o600).open(path)?;
    fchown(&file, Some(user.uid.as_raw()), None)?;
    Ok(file)
}

/// Fills in `%j` (the job), `%N` (the node), `%u` (the user) and `%%`.
fn expand(pattern: &str, intent: &Intent) -> String {
    let fill = |part: &str| {
        let part = part.replace("%j", &intent.attempt.job.to_string());
        part.replace("%N", intent.node.as_str()).replace("%u", intent.launch.owner.as_str())
    };
    pattern.split("%%").map(fill).collect::<Vec<_>>().join("%")
}
