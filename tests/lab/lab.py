"""Slotwise's package on virtual machines, under systemd and cgroup v2, with NFS homes and users from LDAP.

Arguments: the folder of the image, two revisions of the package, the stand-in NVML library, and any scenarios to run.
"""

import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cluster import HOME, Cluster, on_each
from guests import Guest, until

POWER_CUTS = 10
# Answers each new number in the file `ask` with the GPUs that it can open, its cores, and the fate of a greedy process.
PROBE = """
while sleep 1; do
    round=$(cat ask) && [ ! -e $0.$round ] || continue
    gpus=$(for gpu in /dev/nvidia?; do cat $gpu 2>&1; done | grep -c 'No such device')
    dd if=/dev/zero of=/dev/null bs=100M count=1 2> /dev/null
    echo "memory $? gpus $gpus cores $(taskset 3 nproc) process $$" > $0.new && mv $0.new $0.$round
done
"""


def users(site: Cluster) -> str:
    node = site.nodes[0]
    site.run("node vouch gpu1")
    said = node.run(f"setpriv --reuid ann --regid research --init-groups --reset-env sh -ec 'cd {HOME}; slotwise login;"
                    " slotwise run --nodes 3 --output %N.out -- id; cat gpu3.out'")
    assert "uid=5001(ann) gid=5000(research)" in said, said
    assert node.attempt(f"ls {HOME}").returncode != 0, "root is not squashed"
    assert "slotwise-submit" in node.run("man slotwise-submit") and not site.node("gpu1")["not_enforced"]
    return "a user from LDAP logs in, and runs a gang in a home that root cannot read"


def confinement(site: Cluster) -> str:
    node = site.nodes[0]
    # Docker takes --gpus only where NVIDIA's hook is. This one does nothing, so a container has what Docker gives it.
    node.write("/usr/bin/nvidia-container-runtime-hook", "#!/bin/sh", "755")
    node.write("/etc/docker/daemon.json", '{"iptables": false, "bridge": "none"}')
    node.run("systemctl start docker; mkdir -p /tmp/image/bin; cd /tmp/image; cp /bin/busybox bin;"
             " chroot . /bin/busybox --install -s /bin; tar -c . | docker import - probe")
    flags = "--on-nodes gpu1 --cpus 1 --memory 64M"
    jobs = [
        site.run(f"submit {flags} --gpus {gpus} {more} -- sh -c", PROBE, name, user="ann").strip()
        for name, gpus, more in [("bare", 1, ""), ("boxed", 2, "--image probe")]
    ]
    changes: dict[str, Callable[[], object]] = {
        "the start": lambda: None,
        "daemon-reload": lambda: node.run("systemctl daemon-reload"),
        "a restart": lambda: node.run("systemctl restart slotwise-agent"),
        "an upgrade": lambda: site.install(node, site.packages[1]),
    }
    for number, (name, change) in enumerate(changes.items()):
        change()
        site.store.write(f"{HOME}/ask", str(number))
        for job, gpus in [("bare", 1), ("boxed", 2)]:
            until("the job has answered", partial(site.read, f"{job}.{number}"))
            said = site.read(f"{job}.{number}")
            assert said.startswith(f"memory 137 gpus {gpus} cores 1 ") and said == site.read(f"{job}.0"), (name, said)
    site.run("cancel", *jobs)
    said = site.run(f"run {flags} -- sh -c", "taskset 3 nproc", user="ann")
    assert said == "1\n", said
    site.attempt("wait", *jobs)
    node.run("systemctl stop docker.socket docker containerd")
    return f"a job and a container keep to their GPUs, core and memory after {', '.join(changes)}"


def cut_power_under_load(site: Cluster, guests: list[Guest], tag: str) -> str:
    acknowledged: dict[str, str] = {}
    done = threading.Event()
    note = f"echo $SLOTWISE_ATTEMPT >> {tag}.$SLOTWISE_JOB_ID; sync {tag}.$SLOTWISE_JOB_ID; sleep 8"

    flags = "--on-nodes gpu1" if guests[0] in site.nodes else ""

    def stream() -> None:
        for number in range(10_000):
            name = f"{tag}-{number}"
            said = site.attempt(f"submit --name {name} {flags} {'--resumable' * (number % 2)} -- sh -c", note, user="ann")
            acknowledged.update({said.stdout.strip(): name} if said.returncode == 0 else {})
            if done.wait(5):
                return

    def flows_since(count: int) -> bool:
        return len(acknowledged) > count + 3 and bool(site.json("status")["jobs_running"])

    submitter = threading.Thread(target=stream, daemon=True)
    submitter.start()
    try:
        for _ in range(POWER_CUTS):
            until("work flows", partial(flows_since, len(acknowledged)))
            for guest in guests:
                guest.cut_power()
            on_each(guests, Guest.power_on)
            on_each(guests, Guest.await_boot)
            site.await_health()
    finally:
        done.set()
    submitter.join()
    until("every job has ended", lambda: not site.json("jobs"))
    jobs = {str(job["id"]): job for job in site.json("jobs --all") if job["name"].startswith(tag)}
    assert all(jobs[id]["name"] == name for id, name in acknowledged.items())
    assert len({job["name"] for job in jobs.values()}) == len(jobs), "a submission made two jobs"
    notes = Counter(site.store.run(f"cd {HOME}; grep . {tag}.*").split())
    assert max(notes.values()) == 1, "an attempt ran twice"
    runs = Counter(line.split(":")[0].split(".")[1] for line in notes)
    for id, job in jobs.items():
        may_fail = guests[0] in site.nodes and not job["resumable"] and "vanished" in (job["reason"] or "")
        assert may_fail or (job["state"] == "succeeded" and runs[id] >= 1), job
        assert runs[id] <= 1 or (guests[0] in site.nodes and job["resumable"]), job
    resumed = sum(job["attempt"] > 1 for job in jobs.values())
    failed = sum(job["state"] == "failed" for job in jobs.values())
    assert guests[0] in site.replicas or resumed + failed, "no cut hit a job"
    return f"{POWER_CUTS} cuts; of {len(acknowledged)} acknowledged jobs none is lost, {resumed} resumed and {failed} failed"


def node_power(site: Cluster) -> str:
    return cut_power_under_load(site, site.nodes[:1], "node")


def replica_power(site: Cluster) -> str:
    return cut_power_under_load(site, site.replicas, "replicas")


def repair(site: Cluster) -> str:
    node = site.nodes[1]
    node.run("echo 90 > /etc/fabric-delay; : > /var/burn-ins; echo 79 > /run/faults/GPU-b.xid")
    until("it drains", lambda: site.node("gpu2")["drain"])
    until("it waits for its fabric", lambda: "NVLink" in (site.node("gpu2")["starting"] or ""))
    site.await_health()
    assert node.run("cat /var/repairs /var/burn-ins; echo 0 > /etc/fabric-delay").split() == ["ran", "3"]
    site.run("run --on-nodes gpu2 --gpus 4 -- true", user="ann")
    return "XID 79, a drain, one reboot, 90 s for Fabric Manager, one burn-in, and back in service"


def broken_nodes(site: Cluster) -> str:
    busy = site.submit("--on-nodes gpu3 --gpus 4", "until [ -e go ]; do sleep 1; done")
    site.nodes[0].run("umount --lazy /home")
    site.nodes[1].run("fallocate -l $(df --output=avail -B1 / | tail -1) /filler")
    sweep = site.submit("--array 1-200", "echo a line")
    until("the full node takes no work", lambda: site.node("gpu2")["state"] != "ready")
    assert "on gpu2, the disk of /var/lib/slotwise/agent" in site.attempt("doctor").stdout
    site.store.write(f"{HOME}/go", "")
    site.run("wait", busy, sweep)
    again = sum(job["attempt"] - 1 for job in site.json("jobs --all") if str(job["array"]) == sweep)
    # Whichever failed first is drained and rebooted. The other makes too many faults at once, and waits for us.
    assert "too many nodes have faults" in site.run("status")
    until("the mount is back", lambda: site.nodes[0].attempt("mountpoint /home || mount /home").returncode == 0)
    until("the disk has room", lambda: site.nodes[1].attempt("rm -f /filler; sync").returncode == 0)
    site.run("undrain gpu1 gpu2")
    return f"all 200 tasks succeeded, after {again} starts that failed and cost nothing"


def hung_mount(site: Cluster) -> str:
    writer = site.submit("--on-nodes gpu1 --output hung.out", "until [ -e thaw ]; do date; sleep 1; done")
    until("it writes", lambda: site.read("hung.out"))
    site.store.run("systemctl stop nfs-server")
    blocked = site.submit("--on-nodes gpu1 --output blocked.out", "true")
    for _ in range(5):
        assert site.run("run --on-nodes gpu1 -- echo free", user="ann", folder="/tmp") == "free\n"
    site.run("cancel", blocked)
    until("the blocked job has gone", lambda: site.json(f"show {blocked}")["state"] == "cancelled")
    site.store.run(f"touch {HOME}/thaw; systemctl start nfs-server")
    site.run("wait", writer)
    return "other jobs run, a blocked one is cancelled, and the writer goes on afterwards"


def cut_off(site: Cluster) -> str:
    notes = "trap '' TERM; date > began.$SLOTWISE_ATTEMPT; while date >> alive.$SLOTWISE_ATTEMPT; do sleep 1; done"
    job = site.submit("--resumable --grace 5s", notes)
    until("it runs", lambda: site.read("alive.1"))
    name = site.json(f"show {job}")["attempts"][0]["ranks"][0]["node"]
    until("its node has two witnesses", lambda: len(site.node(name)["witnesses"]) == 2)
    # It keeps its storage, and loses its agent.
    node, began = site.guests[name], time.monotonic()
    others = " ".join(guest.address for guest in site.replicas + site.nodes if guest is not node)
    node.run(f"for other in {others}; do ip route add blackhole $other; done; systemctl stop slotwise-agent")
    until("it is started again", lambda: site.read("alive.2"), patience=1200)
    took = time.monotonic() - began
    time.sleep(5)
    first, last, second = map(int, site.store.run(f"cd {HOME}; stat -c %Y began.1 alive.1 began.2").split())
    assert first + 600 <= last < second, (first, last, second)
    node.run("ip route flush type blackhole; systemctl start slotwise-agent")
    site.run("cancel", job)
    return f"the second attempt began after {took:.0f} s, and {second - last} s after the first one's last note"


SCENARIOS = [users, confinement, repair, broken_nodes, hung_mount, node_power, replica_power, cut_off]


def main() -> int:
    image, old, new, nvml = map(Path, sys.argv[1:5])
    failures = 0
    with tempfile.TemporaryDirectory(dir=image) as folder:
        site = Cluster(image, Path(folder), [old, new], nvml)
        try:
            site.set_up()
            for scenario in [one for one in SCENARIOS if one.__name__ in sys.argv[5:]] or SCENARIOS:
                began = time.monotonic()
                try:
                    site.await_health()
                    print(f"{scenario.__name__}: {scenario(site)} ({time.monotonic() - began:.0f} s)", flush=True)
                except AssertionError:
                    failures += 1
                    print(f"{scenario.__name__} FAILED", traceback.format_exc(), site.run("nodes"), flush=True)
        finally:
            on_each(site.guests.values(), Guest.cut_power)
    return failures


if __name__ == "__main__":
    sys.exit(main())
