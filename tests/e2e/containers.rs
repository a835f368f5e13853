//! Jobs in Docker, in an image made from this machine's own programs.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    net::TcpStream,
    process::Stdio,
};

use crate::{
    isolation::{shared_node, shell, unix_user},
    steps::batch,
    user::{HOLD, is_alive, succeeded, until},
};

struct Image(String);

impl Image {
    fn build(tag: &str) -> Self {
        let name = format!("slotwise-test:{tag}-{}", std::process::id());
        shell(&format!(
            r#"programs="/bin/sh $(for name in sleep cat id df head tail readlink perl; do type -P $name; done)"
            libraries=$(ldd $programs | grep -o '/[^ ]* (' | tr -d ' (' | sort -u)
            tar -ch $programs $libraries 2>/dev/null | docker import - {name}"#
        ));
        Self(name)
    }

    fn containers(&self) -> String {
        shell(&format!("docker ps --all --quiet --filter ancestor={}", self.0))
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        shell(&format!("docker image rm --force {} || true", self.0));
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_has_its_user_its_mounts_and_its_bounds_and_no_more() {
    let image = Image::build("bounds");
    let mut plane = shared_node("--allow-mount FOLDER");
    let (bob, run) = (unix_user(&plane, "nobody"), format!("run --image {}", image.0));
    let describe = "id -u; pwd; echo $SLOTWISE_NODE $CUDA_VISIBLE_DEVICES; df -m --output=size /dev/shm | tail -n 1
        ulimit -l; [ -e /home ] || exit 4";
    let output = bob.script(&format!("{run} --gpus 2 --memory 2G"), describe);
    let most_locked = shell("ulimit -l unlimited || true; ulimit -Hl");
    assert_eq!(
        Vec::from_iter(str::from_utf8(&output.stdout).unwrap().split_whitespace()),
        [&shell("id -u nobody"), bob.folder.to_str().unwrap(), "node-1", "0,1", "2048", &most_locked],
        "{output:?}"
    );
    assert_eq!(output.status.code(), Some(4));
    bob.assert_refuses(&format!("{run} --mount /etc -- id"), "/etc may not be mounted");
    let glutton = bob.submit(&format!("--image {} --memory 32M", image.0), "head -c 200M /dev/zero | tail");
    assert!(bob.reaches(glutton, "failed")["reason"].as_str().unwrap().contains("ran out of"));

    // A folder that anyone may read, inside one that only its owner may enter.
    let open = unix_user(&plane, "daemon").folder.join("open");
    fs::create_dir(&open).unwrap();
    let said = bob.command(&format!("{run} -- id")).current_dir(open).output().unwrap().stderr;
    assert!(String::from_utf8(said).unwrap().contains("Permission denied"));

    plane.add_nodes(1, &format!("--simulated-gpus 4 --allow-mount {}", plane.folder.display()));
    let host = fs::read_link("/proc/self/ns/net").unwrap();
    let on_host = |nodes| {
        bob.run(&format!("{run} --nodes {nodes} -- readlink /proc/self/ns/net")).matches(host.to_str().unwrap()).count()
    };
    assert_eq!((on_host(1), on_host(2)), (0, 2));
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_outlives_the_agent_and_ends_like_any_job() {
    let image = Image::build("life");
    let mut plane = shared_node("--allow-mount FOLDER");
    let bob = unix_user(&plane, "nobody");
    let [held, stubborn] = ["", "trap 'sleep 1; echo signalled' TERM"]
        .map(|trap| bob.submit(&format!("--image {} --grace 5s", image.0), &format!("{trap}\n{HOLD}")));
    [held, stubborn].into_iter().for_each(|id| drop(bob.started(id, 1)));
    let pid_of = |id| shell(&format!("docker inspect -f '{{{{.State.Pid}}}}' {id}")).parse().unwrap();
    let pids: Vec<u32> = image.containers().lines().map(|id| pid_of(id.to_string())).collect();
    plane.restart("node-1");
    bob.run(&format!("cancel {stubborn}"));
    bob.reaches(stubborn, "cancelled");
    assert!(bob.run(&format!("logs {stubborn}")).contains("signalled"));
    assert_eq!(pids.iter().filter(|&&pid| is_alive(pid)).count(), 1);
    bob.release(held, 0);
    assert_eq!((&bob.reaches(held, "succeeded")["attempt"], bob.starts(held).len()), (&1.into(), 1));
    until("no container is left", || image.containers().is_empty());
}

#[test]
#[ignore = "needs root and Docker"]
fn in_a_container_a_script_keeps_its_grace_and_only_the_command_gets_a_warning() {
    let image = Image::build("grace");
    let plane = shared_node("--allow-mount FOLDER");
    let bob = unix_user(&plane, "nobody");
    bob.write("train", &format!("trap 'sleep 1; echo saved; exit' TERM; {HOLD}"));
    let id = bob.submit(&format!("--image {}", image.0), "trap 'echo warned' USR1; sh train & until wait; do :; done");
    bob.started(id, 1);
    let inside = bob.script(&format!("exec {id}"), "id -u; pwd; [ -e /home ] || echo inside");
    assert_eq!(succeeded(inside), format!("{}\n{}\ninside\n", shell("id -u nobody"), bob.folder.display()));
    bob.run(&format!("signal {id} USR1"));
    until("it is warned", || bob.run(&format!("logs {id}")).contains("warned"));
    bob.run(&format!("cancel {id}"));
    bob.reaches(id, "cancelled");
    assert!(bob.run(&format!("logs {id}")).ends_with("saved\n"));
}

#[test]
#[ignore = "needs root and Docker"]
fn a_step_runs_in_its_own_image_with_the_mounts_that_its_user_may_have() {
    let image = Image::build("step");
    let plane = shared_node("--allow-mount FOLDER");
    let (bob, closed) = (unix_user(&plane, "nobody"), unix_user(&plane, "daemon").folder.join("open"));
    fs::create_dir(&closed).unwrap();
    std::os::unix::fs::symlink("/etc", bob.folder.join("link")).unwrap();
    let srun = format!("srun --container-image={} --container-workdir=/work --container-mounts", image.0);
    bob.assert_refuses(&format!("{srun}=link:/work id"), "may not be mounted");
    bob.assert_refuses(&format!("{srun}={}:/work id", closed.display()), "Permission denied");
    bob.assert_refuses("srun --container-image=Not-An-Image id", "reference");

    let task = "echo $SLURM_PROCID $PWD >> tasks; [ -e /home ] || [ $SLURM_RESTART_COUNT ] || { scontrol requeue $SLURM_JOB_ID; sleep 100; }";
    bob.write("task", &format!("[ $SLURM_PROCID = 0 ] || exit 0; {task}"));
    let id = batch(&bob, "-n2", &format!("{srun}=$PWD:/work sh task"));
    bob.reaches(id, "succeeded");
    assert_eq!(bob.read("tasks"), "0 /work\n0 /work\n");
    assert!(image.containers().is_empty() && !shell("cat /proc/mounts").contains(&format!("-{id}.2-step")));
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_reads_its_submitters_input_and_has_its_own_ports_forwarded() {
    let image = Image::build("inside");
    let plane = shared_node("--allow-mount FOLDER");
    let bob = unix_user(&plane, "nobody");
    plane.write("input", "hello");
    let mut cat = bob.command(&format!("run --image {} -- cat", image.0));
    assert_eq!(cat.stdin(File::open(plane.path("input")).unwrap()).output().unwrap().stdout, b"hello");

    let server = r#"perl -e 'socket(S, 2, 1, 0); bind(S, pack("SnC4x8", 2, 8888, 127, 0, 0, 1)); listen(S, 1);
        syswrite(STDOUT, "up\n"); while (accept(C, S)) { syswrite(C, "inside"); close(C) }'"#;
    let job = bob.submit(&format!("--image {}", image.0), server);
    until("it listens", || bob.run(&format!("logs {job}")).ends_with("up\n"));
    let mut forward = bob.command(&format!("port-forward {job} 0:8888")).stdout(Stdio::piped()).spawn().unwrap();
    let address = BufReader::new(forward.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let heard = TcpStream::connect(address).and_then(io::read_to_string);
    forward.kill().and_then(|()| forward.wait()).unwrap();
    bob.run(&format!("cancel {job}"));
    bob.reaches(job, "cancelled");
    assert_eq!(heard.unwrap(), "inside");
}
