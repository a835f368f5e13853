//! Running an attempt in Docker.
//!
//! The shim makes the container and then supervises `docker start --attach` like any command, so output and the
//! exit code pass through. The daemon owns the processes, so an attempt has ended only when the container is removed.

use std::{
    collections::BTreeMap,
    fs, io,
    path::Path,
    process::Stdio,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use rustix::process::{Resource, Signal, getrlimit};
use slotwise_model::{Exit, Image, JobAccess, Launch, Runs};
use slotwise_steps::{Container, HOST_VARIABLES};
use tokio::{io::AsyncReadExt, net::unix::pipe, process::Command};

use crate::{
    attempts::folder::{AttemptFolder, Intent},
    shim::{
        cgroups,
        container_mounts::{self, JOB_FOLDER, Program},
        environment::{NODE_VARIABLES, STEP_DEFAULTS, environment, gpus_from_zero},
    },
    unix_user::UnixUser,
};

const DRIVER_DEVICES: [&str; 4] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"];
const RDMA_DEVICES: &str = "/dev/infiniband";
/// In the attempt's folder, a file with the name of each container that a step has made.
const STEP_CONTAINERS: &str = "step-containers";
const NO_DOCKER: &str = "cannot run docker";
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const START_POLL: Duration = Duration::from_millis(50);

/// Its output, or its complaint.
async fn docker(arguments: &[impl AsRef<std::ffi::OsStr>]) -> Result<String, String> {
    let output = Command::new("docker").args(arguments).stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.map_err(|cause| format!("{NO_DOCKER}: {cause}"))?;
    if output.status.success() { Ok(gist(&output.stdout)) } else { Err(gist(&output.stderr)) }
}

/// The last line that says something.
pub(crate) fn gist(said: &[u8]) -> String {
    let said = String::from_utf8_lossy(said);
    said.lines().rfind(|line| !line.trim().is_empty() && !line.contains("--help")).unwrap_or_default().trim().into()
}

/// Pulls the image if the node lacks it.
pub(crate) async fn create(
    intent: &Intent,
    folder: &AttemptFolder,
    user: &UnixUser,
    image: &Image,
) -> Result<(), Exit> {
    let (node_fault, launch) = (|reason| Exit::NodeFault { reason }, &intent.launch);
    let cannot_prepare = |cause| node_fault(format!("cannot prepare a container: {cause}"));
    let mounts = container_mounts::of_job(intent, image).map_err(|reason| Exit::LaunchFailed { reason })?;
    let mut variables = variables(intent, user, |home| mounts.iter().any(|mount| home.starts_with(mount)));
    // In a file, since anyone can read a command line. That file's format has no place for a line break.
    variables.retain(|name, value| !name.contains(char::is_whitespace) && !value.contains(['\n', '\r']));
    let env_file = folder.path().join("environment");
    fs::write(&env_file, String::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}\n"))))
        .map_err(cannot_prepare)?;
    let program = Program::mount(intent, folder).map_err(cannot_prepare)?;

    let mut arguments = [vec!["create".into()], arguments(intent, user, &intent.name), program.flags].concat();
    arguments.extend(mounts.iter().map(|mount| container_mounts::flag(mount, mount, false)));
    arguments.extend((!mounts.is_empty()).then(|| "--workdir=/".into()));
    let is_reached = launch.ranks > 1 || launch.serving.is_some() || launch.program.runs != Runs::OnEveryNode;
    arguments.extend(intent.takes_input().then(|| "--interactive".into()));
    arguments.extend(is_reached.then(|| "--network=host".into()));
    arguments.extend([format!("--env-file={}", env_file.display()), "--".into(), image.name.clone()]);
    arguments.extend(program.command.into_iter().chain(["container-init".into()]));
    arguments.extend(working_folder(intent).map(|folder| format!("--folder={folder}")));
    arguments.extend(["--".into()].into_iter().chain(launch.command(JOB_FOLDER)).filter(|_| launch.has_command()));
    let Err(complaint) = docker(&arguments).await else { return Ok(()) };
    match docker(&["version"]).await {
        Err(down) if !down.starts_with(NO_DOCKER) => Err(node_fault(format!("Docker is not working: {down}"))),
        _ => Err(Exit::LaunchFailed {
            reason: format!("cannot make a container of {} on {}: {complaint}", image.name, intent.node),
        }),
    }
}

fn working_folder(intent: &Intent) -> Option<&str> {
    container_mounts::allowed_root(intent, &intent.launch.program.folder).map(|_| &*intent.launch.program.folder)
}

fn variables(intent: &Intent, user: &UnixUser, is_mounted: impl Fn(&Path) -> bool) -> BTreeMap<String, String> {
    let mut variables = environment(intent, user, Path::new(JOB_FOLDER));
    variables.retain(|name, _| !HOST_VARIABLES.contains(&name.as_str()));
    let home = user.home.as_deref().filter(|home| is_mounted(home)).unwrap_or(Path::new("/tmp"));
    let own = [
        ("HOME", home.display().to_string()),
        (JobAccess::FOLDER_VARIABLE, JOB_FOLDER.into()),
        // Where NVIDIA's runtime is the default, a job or its image could otherwise ask for every GPU.
        ("NVIDIA_VISIBLE_DEVICES", real_gpus(intent).unwrap_or("void".into())),
    ];
    variables.extend(own.into_iter().chain(gpus_from_zero(intent)).map(|(name, value)| (name.into(), value)));
    variables
}

/// What runs this program in a new container for a step, given its arguments. This may block.
pub(crate) fn run(
    intent: &Intent,
    folder: &AttemptFolder,
    user: &UnixUser,
    container: &Container,
) -> io::Result<std::process::Command> {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let name = format!("{}-step-{}", intent.name, MADE.fetch_add(1, Ordering::Relaxed));
    fs::create_dir_all(folder.path().join(STEP_CONTAINERS))?;
    fs::write(folder.path().join(STEP_CONTAINERS).join(&name), "")?;
    let (program, mut docker) = (Program::mount(intent, folder)?, std::process::Command::new("docker"));
    docker.args(["run", "--rm", "--interactive", "--network=host", "--sig-proxy=false"]);
    docker.args(arguments(intent, user, &name)).args(program.flags);
    for (index, mount) in container.mounts.iter().enumerate() {
        docker.arg(container_mounts::of_step(intent, user, mount, &format!("{name}-{index}"))?);
    }
    // None of these is a secret. The rest come from the step's caller.
    let is_the_nodes = |name: &str| {
        NODE_VARIABLES.contains(&name)
            || STEP_DEFAULTS.contains(&name)
            || ["HOME", "NVIDIA_VISIBLE_DEVICES"].contains(&name)
    };
    let variables =
        variables(intent, user, |home| container.mounts.iter().any(|mount| home.starts_with(&mount.target)));
    docker.args(
        variables.iter().filter(|(name, _)| is_the_nodes(name)).map(|(name, value)| format!("--env={name}={value}")),
    );
    docker.arg("--").arg(&container.image).args(program.command);
    Ok(docker)
}

/// What runs this program in the job's own container, once that has started.
pub(crate) async fn exec(intent: &Intent) -> io::Result<std::process::Command> {
    loop {
        let status = inspect(&intent.name, "Status").await?;
        if status.trim() != "created" {
            break;
        }
        tokio::time::sleep(START_POLL).await;
    }
    let mut docker = std::process::Command::new("docker");
    docker.args(["exec", "--interactive"]).args(working_folder(intent).map(|folder| format!("--env=PWD={folder}")));
    docker.arg(&intent.name).args(Program::find(intent)?.command);
    Ok(docker)
}

fn arguments(intent: &Intent, user: &UnixUser, name: &str) -> Vec<String> {
    let Launch { resources, .. } = &intent.launch;
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let mut arguments: Vec<String> =
        ["--entrypoint=", "--log-driver=none", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
            .map(Into::into)
            .into();
    arguments.extend([
        format!("--name={name}"),
        format!("--user={}:{}", user.uid.as_raw(), user.gid.as_raw()),
        // Docker refuses more CPUs than the machine has.
        format!("--cpus={}", resources.cpus.0.clamp(10, cores * 1000) as f64 / 1000.0),
        format!("--memory={}m", resources.memory.0.max(16)),
        // One page of swap. runc does not tell systemd of a limit of none, and systemd lifts it when it reloads.
        format!("--memory-swap={}k", resources.memory.0.max(16) * 1024 + 4),
        format!("--cpuset-cpus={}", cgroups::listed(&intent.cores)),
        // Shared memory counts as memory, so it needs no smaller bound. NCCL and data loaders want plenty.
        format!("--shm-size={}m", resources.memory.0.max(16)),
    ]);
    // Those of a job outside a container. Docker starts nothing with a limit that it may not grant.
    for (name, resource) in [("memlock", Resource::Memlock), ("nofile", Resource::Nofile)] {
        let [soft, hard] =
            [getrlimit(resource).current, getrlimit(resource).maximum].map(|it| it.map_or(-1, |it| it as i64));
        arguments.push(format!("--ulimit={name}={soft}:{hard}"));
    }
    // NVIDIA's hook opens these behind Docker's back, and systemd closes what it was not told of when it reloads.
    let own = intent.gpus.iter().filter_map(|gpu| Some(format!("/dev/nvidia{}", gpu.minor?)));
    let shared = real_gpus(intent).into_iter().flat_map(|_| DRIVER_DEVICES.map(String::from));
    arguments.extend(own.chain(shared).filter(|path| Path::new(path).exists()).map(|path| format!("--device={path}")));
    arguments.extend(user.groups.iter().map(|group| format!("--group-add={}", group.as_raw())));
    arguments.extend(Path::new(RDMA_DEVICES).exists().then(|| format!("--device={RDMA_DEVICES}")));
    arguments.extend(real_gpus(intent).map(|uuids| format!("--gpus=\"device={uuids}\"")));
    arguments
}

fn real_gpus(intent: &Intent) -> Option<String> {
    let uuids: Vec<_> = intent.gpus.iter().filter(|gpu| gpu.minor.is_some()).map(|gpu| gpu.uuid.as_str()).collect();
    (!uuids.is_empty()).then(|| uuids.join(","))
}

pub(crate) fn attach(intent: &Intent) -> std::process::Command {
    let mut command = std::process::Command::new("docker");
    command.args(["start", "--attach"]).args(intent.takes_input().then_some("--interactive")).arg(&intent.name);
    command
}

/// Not through `docker start`, which at SIGTERM would leave without waiting for the container or its last output.
pub(crate) fn signal(name: &str, signal: Signal) {
    // The shim reaps it.
    let _ = std::process::Command::new("docker").args(["kill", &format!("--signal={}", signal.as_raw()), name]).spawn();
}

pub(crate) async fn ran_out_of_memory(name: &str) -> bool {
    docker(&["inspect", "--format={{.State.OOMKilled}}", name]).await.is_ok_and(|killed| killed == "true")
}

/// Why Docker could not start the container, as when the NVIDIA toolkit is missing.
pub(crate) async fn failure_to_start(name: &str) -> Option<String> {
    docker(&["inspect", "--format={{.State.Error}}", name]).await.ok().filter(|error| !error.is_empty())
}

/// One that `may_run` could be using a GPU. This then waits for the daemon's word that it has gone, however long.
pub(crate) async fn remove(name: &str, may_run: bool) {
    while let Err(complaint) = docker(&["rm", "--force", "--volumes", name]).await
        && may_run
        && !complaint.contains("No such container")
        && !complaint.starts_with(NO_DOCKER)
    {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

pub(crate) async fn remove_steps(intent: &Intent, folder: &AttemptFolder) {
    for made in fs::read_dir(folder.path().join(STEP_CONTAINERS)).into_iter().flatten().flatten() {
        remove(&made.file_name().to_string_lossy(), true).await;
    }
    container_mounts::unpin(intent);
}

/// A field of its state, while the shim reaps every child and so only the output can be had.
pub(crate) async fn inspect(name: &str, field: &str) -> io::Result<String> {
    let mut inspect = std::process::Command::new("docker");
    inspect.args(["inspect", &format!("--format={{{{.State.{field}}}}}"), name]).stdout(Stdio::piped());
    let (output, mut value) = (inspect.spawn()?.stdout.ok_or(io::ErrorKind::BrokenPipe)?, String::new());
    pipe::Receiver::from_owned_fd(output.into())?.read_to_string(&mut value).await?;
    Ok(value)
}
