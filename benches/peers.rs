//! Slotwise beside Slurm, HyperQueue and etcd, in one run. It needs root, for Slurm's namespaces.
//!
//!     cargo bench -p slotwise --bench peers -- PEERS
//!
//! `PEERS` is the folder with `slurm-peer.sh` and `etcd-failover.sh`. The same code times both schedulers' commands, one
//! scheduler at a time. Each has four nodes of 8 simulated GPUs. Slotwise has three replicas and TLS on every link.

#[path = "../tests/e2e/plane.rs"]
mod plane;
#[path = "../tests/e2e/user.rs"]
mod user;

use std::{
    fs,
    path::Path,
    process::Command,
    thread::{self, sleep},
    time::{Duration, Instant, SystemTime},
};

use plane::Plane;
use rustix::process::Signal;
use user::until;

const TRIALS: u32 = 21;
const JOBS: usize = 500;
const CLIENTS: usize = 4;
const TASKS: usize = 10_000;
const WAITING: usize = 10_000;
/// Has this program time Slurm, inside its namespaces.
const IN_SLURM: &str = "in-slurm";

trait Scheduler: Sync {
    /// With one GPU, unless it takes the `whole` cluster.
    fn submit(&self, script: &str, whole: bool) -> Command;
    fn run(&self) -> Command;
    /// Runs a command while it holds all four nodes.
    fn allocate(&self) -> Command;
    fn list(&self) -> Command;
    fn list_ids(&self) -> Command;
    fn folder(&self) -> &Path;
}

struct Slurm<'a>(&'a Path);

impl Slurm<'_> {
    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.0);
        command
    }
}

impl Scheduler for Slurm<'_> {
    fn submit(&self, script: &str, whole: bool) -> Command {
        let size = if whole { "-N4 --gres=gpu:8" } else { "--gres=gpu:1" };
        let mut command = self.command(&format!("sbatch --parsable -o /dev/null -t 20 {size} --wrap"));
        command.arg(script);
        command
    }

    fn run(&self) -> Command {
        self.command("srun --gres=gpu:1")
    }

    fn allocate(&self) -> Command {
        self.command("salloc -Q -N4")
    }

    fn list(&self) -> Command {
        self.command("squeue")
    }

    fn list_ids(&self) -> Command {
        self.command("squeue -h -o %i")
    }

    fn folder(&self) -> &Path {
        self.0
    }
}

impl Scheduler for user::User {
    fn submit(&self, script: &str, whole: bool) -> Command {
        let size = if whole { "--nodes 4 --gpus 8" } else { "--gpus 1" };
        let mut command = self.command(&format!("submit --time-limit 20m {size} -- sh -c"));
        command.arg(script);
        command
    }

    fn run(&self) -> Command {
        self.command("run --gpus 1 --")
    }

    fn allocate(&self) -> Command {
        self.run("slurm install bin");
        let mut command = self.command("salloc -Q -N4");
        command.env("PATH", format!("{}/bin:{}", self.folder.display(), std::env::var("PATH").unwrap()));
        command
    }

    fn list(&self) -> Command {
        self.command("jobs")
    }

    fn list_ids(&self) -> Command {
        self.command("jobs --quiet")
    }

    fn folder(&self) -> &Path {
        &self.folder
    }
}

fn main() {
    let argument = std::env::args().skip(1).find(|argument| argument != "--bench").expect("name the folder of peers");
    let scratch = tempfile::tempdir().unwrap();
    if argument == IN_SLURM {
        return println!("{}", serde_json::json!(measure(&Slurm(scratch.path()))));
    }

    let slurm = |verb: &str| {
        let mut command = Command::new("bash");
        command.arg(Path::new(&argument).join("slurm-peer.sh")).arg(verb).arg(scratch.path().join("slurm"));
        command
    };
    said(slurm("up").env("PROFILE", "fast"));
    let theirs = slurm("run").arg(std::env::current_exe().unwrap()).arg(IN_SLURM).output();
    said(&mut slurm("down"));
    let theirs = theirs.unwrap();
    let theirs: [f64; 5] = serde_json::from_slice(&theirs.stdout).unwrap_or_else(|_| panic!("{theirs:?}"));

    let ours = measure(&*secure_plane(4));
    println!("{:58}{:>10}{:>10}", "", "Slotwise", "Slurm");
    let rows = [
        "ms from `submit` or `sbatch` to the process, median",
        "ms from `run` or `srun` to the process, median",
        "ms from `srun` in a job to its last of 4 nodes, median",
        "trivial jobs a second, 500 from 4 clients, end to end",
        "ms to list 10,000 waiting jobs, median",
    ];
    for ((what, ours), theirs) in rows.into_iter().zip(ours).zip(theirs) {
        println!("{what:58}{ours:10.1}{theirs:10.1}");
    }

    println!("{:58}{:>10}{:>12}", "", "Slotwise", "HyperQueue");
    println!("{:58}{:10.1}{:12.1}", "trivial tasks a second, of an array of 10,000", array_rate(), hyperqueue_rate());

    let mut etcd = Command::new("bash");
    let etcd = said(
        etcd.arg(Path::new(&argument).join("etcd-failover.sh")).arg(concat!(env!("CARGO_TARGET_TMPDIR"), "/etcd")),
    );
    println!("{:58}{:>10}{:>10}", "", "Slotwise", "etcd");
    for (name, signal, theirs) in [("killing", Signal::KILL, "SIGKILL"), ("pausing", Signal::STOP, "SIGSTOP")] {
        let line = etcd.lines().find(|line| line.starts_with(theirs)).expect("etcd was measured");
        let theirs = 1e3 * line.split_whitespace().nth(5).unwrap().parse::<f64>().unwrap();
        let what = format!("ms from {name} the leader to the next write, median");
        println!("{what:58}{:10.1}{theirs:10.1}", failover_ms(signal));
    }
}

fn secure_plane(nodes: usize) -> Plane {
    let mut plane = Plane::found();
    plane.use_https();
    plane.start_replicas();
    plane.add_nodes(nodes, "--simulated-gpus 8");
    plane
}

fn measure(scheduler: &impl Scheduler) -> [f64; 5] {
    let unfinished = || said(&mut scheduler.list_ids()).lines().count();
    let lag = |sent: SystemTime, printed: &str| {
        let started = SystemTime::UNIX_EPOCH + Duration::from_secs_f64(printed.trim().parse().unwrap());
        started.duration_since(sent).unwrap()
    };
    let batch = median_ms(|trial| {
        // Each at another phase of any timer.
        sleep(Duration::from_millis(200) + Duration::from_millis(47) * trial);
        let (sent, note) = (SystemTime::now(), scheduler.folder().join(format!("began-{trial}")));
        said(&mut scheduler.submit(&format!("date +%s.%N >began-{trial}"), false));
        until("the job has run", || fs::read(&note).is_ok_and(|time| !time.is_empty()) && unfinished() == 0);
        lag(sent, &fs::read_to_string(note).unwrap())
    });
    let interactive = median_ms(|_| {
        sleep(Duration::from_millis(200));
        lag(SystemTime::now(), &said(scheduler.run().args(["date", "+%s.%N"])))
    });

    let steps = format!("for _ in $(seq {TRIALS}); do sleep 0.2; date +%s.%N; srun date +%s.%N; done");
    let times = said(scheduler.allocate().args(["sh", "-c", &steps]));
    let times: Vec<f64> = times.lines().map(|line| line.parse().unwrap()).collect();
    let step = median_ms(|trial| {
        let [sent, started @ ..] = times.as_chunks::<5>().0[trial as usize];
        Duration::from_secs_f64(started.into_iter().fold(sent, f64::max) - sent)
    });

    let submit_all = |jobs: usize, script: &str| {
        let client = || (0..jobs / CLIENTS).for_each(|_| drop(said(&mut scheduler.submit(script, false))));
        thread::scope(|scope| (0..CLIENTS).for_each(|_| drop(scope.spawn(client))));
    };
    let (began, tally) = (Instant::now(), scheduler.folder().join("tally"));
    submit_all(JOBS, "echo >>tally");
    until("every job has run", || {
        fs::metadata(&tally).is_ok_and(|file| file.len() == JOBS as u64) && unfinished() == 0
    });
    let rate = JOBS as f64 / began.elapsed().as_secs_f64();

    said(&mut scheduler.submit("touch full; exec sleep 1200", true));
    until("the cluster is full", || scheduler.folder().join("full").exists());
    submit_all(WAITING, "true");
    let listing = median_ms(|_| {
        // After a change, so that no answer is one that was kept from the last.
        said(&mut scheduler.submit("true", false));
        let (began, listed) = (Instant::now(), said(&mut scheduler.list()));
        let took = began.elapsed();
        assert!(listed.lines().count() > WAITING);
        took
    });
    [batch, interactive, step, rate, listing]
}

fn array_rate() -> f64 {
    let (plane, began) = (secure_plane(4), Instant::now());
    let id = user::User::run(&plane, &format!("submit --array 1-{TASKS} true"));
    user::User::run(&plane, &format!("wait {id}"));
    TASKS as f64 / began.elapsed().as_secs_f64()
}

fn hyperqueue_rate() -> f64 {
    let venv = concat!(env!("CARGO_TARGET_TMPDIR"), "/hyperqueue");
    said(Command::new("python3").args(["-m", "venv", venv]));
    said(Command::new(format!("{venv}/bin/pip")).args(["install", "--quiet", "hyperqueue==0.27.*"]));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../benches/hyperqueue_array.py");
    let inside = ["--net", "--uts", "sh", "-c", r#"ip link set lo up && hostname localhost && "$0/bin/python" "$@""#];
    let printed = said(Command::new("unshare").args(inside).args([venv, script, &TASKS.to_string()]));
    printed.lines().last().unwrap().parse().unwrap()
}

fn failover_ms(signal: Signal) -> f64 {
    let mut plane = secure_plane(1);
    median_ms(|trial| {
        plane.until_replicated();
        // Each at another phase of the heartbeat.
        sleep(Duration::from_secs(1) + Duration::from_millis(7) * trial);
        let (leader, began) = (plane.leader(), Instant::now());
        plane.signal(&leader, signal);
        user::User::submit(&plane, "", "true");
        let took = began.elapsed();
        plane.restart(&leader);
        took
    })
}

fn median_ms(trial: impl FnMut(u32) -> Duration) -> f64 {
    let mut times: Vec<_> = (0..TRIALS).map(trial).collect();
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

#[track_caller]
fn said(command: &mut Command) -> String {
    user::succeeded(command.output().unwrap())
}
