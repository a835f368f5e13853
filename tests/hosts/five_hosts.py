"""Follows "Setting up" in the manual. Each host has its own network, name, /etc, /var/lib, /run and process ids.

    unshare --net five_hosts.py SLOTWISE MANUAL
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

HOSTS = {name: f"192.0.2.{n}" for n, name in enumerate(["ctl1", "ctl2", "ctl3", "gpu1", "gpu2"], 1)}
PATIENCE_S = 60
# The only differences from the manual: there are no GPUs here, and no ten days to wait for a renewal.
WRAPPER = """#!/bin/sh
case $1 in
    agent) exec {binary} "$@" --simulated-gpus 1 ;;
    server) exec {binary} "$@" --certificate-life 9s ;;
    *) exec {binary} "$@" ;;
esac
"""
SCP = """#!/bin/sh
to=${{3#*:}}
cp -a "$2" "{root}/${{3%%:*}}${{to:-$HOME}}"
"""
BOOT = """hostname {name}
mkdir -p {root}/{name}/var/lib/admin {root}/{name}/var/lib/ann && cp -a /etc {root}/{name}
mount --bind {root}/{name}/etc /etc && mount --bind {root}/{name}/var/lib /var/lib && mount -t tmpfs tmpfs /run
cp --remove-destination {root}/hosts /etc/hosts
echo ann:x:47001:47001::/var/lib/ann:/bin/sh >>/etc/passwd && echo ann:x:47001: >>/etc/group && chown ann /var/lib/ann
echo booted && exec sleep infinity"""


class Host:
    def __init__(self, stack: ExitStack, root: Path, name: str) -> None:
        self.root, self.log = root, root / f"{name}.log"
        unshare = ["unshare", "--net", "--uts", "--mount", "--pid", "--mount-proc", "--kill-child"]
        machine = subprocess.Popen([*unshare, "sh", "-ec", BOOT.format(root=root, name=name)], stdout=subprocess.PIPE)
        stack.callback(stack.enter_context(machine).kill)
        assert machine.stdout and machine.stdout.readline() == b"booted\n"
        self.init = Path(f"/proc/{machine.pid}/task/{machine.pid}/children").read_text().strip()
        ip(f"link add {name} master switch up type veth peer name eth0 netns {self.init}")
        self.run(f"ip link set lo up && ip address add {HOSTS[name]}/24 dev eth0 && ip link set eth0 up")

    def attempt(self, script: str, user: str = "admin") -> subprocess.CompletedProcess[str]:
        home = f"/var/lib/{user}"
        enter = ["nsenter", "--all", f"--target={self.init}", *["--setuid=47001", "--setgid=47001"] * (user == "ann")]
        environment = {"PATH": f"{self.root}/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": home}
        script = f"cd {home}\n" + re.sub(r"(?m) &$", f" >>{self.log} 2>&1 &", script)
        return subprocess.run([*enter, "bash", "-ec", script], env=environment, capture_output=True, text=True, check=False)

    def run(self, script: str, user: str = "admin") -> str:
        done = self.attempt(script, user)
        assert done.returncode == 0, f"{script}\n{done.stderr}"
        return done.stdout

    def ask(self, command: str) -> Any:
        return json.loads(self.run(f"slotwise {command} --json"))

    def logged(self, text: str) -> int:
        return self.log.read_text().count(text)


def ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


def until(what: str, holds: Callable[[], object]) -> None:
    began = time.monotonic()
    while not holds():
        assert time.monotonic() - began < PATIENCE_S, f"waited in vain until {what}"
        time.sleep(0.2)
    print(what, flush=True)


def build_hosts(stack: ExitStack, slotwise: str) -> dict[str, Host]:
    root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    root.chmod(0o755)
    (root / "hosts").write_text("".join(f"{address} {name}\n" for name, address in HOSTS.items()))
    (root / "bin").mkdir()
    wrappers = {"slotwise": WRAPPER.format(binary=root / "bin/real").encode(), "scp": SCP.format(root=root).encode()}
    for name, content in (wrappers | {"real": Path(slotwise).read_bytes()}).items():
        (root / "bin" / name).write_bytes(content)
        (root / "bin" / name).chmod(0o755)
    ip("link add switch up type bridge")
    return {name: Host(stack, root, name) for name in HOSTS}


def follow(manual: str, hosts: dict[str, Host]) -> str:
    """Returns what the last step printed."""

    def is_up() -> bool:
        status = hosts["ctl1"].ask("status")
        return bool([one["role"] for one in status["replicas"]].count("follower") == status["nodes_ready"] == 2)

    section, printed = manual.split("## Setting up")[1].split("\n## ")[0], ""
    for where, script in re.findall(r"(?s)```sh\n# On (.*?)\n(.*?)```", section):
        if "when" in where:
            until("three replicas and two nodes are up", is_up)
        for name in re.findall("|".join(HOSTS), where):
            printed = hosts[name].run(script, "ann" if "any user" in where else "admin")
    return printed


def main(stack: ExitStack, slotwise: str, manual: str) -> None:
    hosts = build_hosts(stack, slotwise)
    admin, kept, revoked = hosts["ctl1"], hosts["gpu1"], hosts["gpu2"]
    printed = follow(Path(manual).read_text(), hosts)
    assert "gpu1" in printed and "gpu2" in printed, printed
    assert all(replica["api"].startswith("https://ctl") for replica in admin.ask("status")["replicas"])

    admin.run("echo 'policy.login_life = \"2s\"' >policy.toml && slotwise apply policy.toml")
    admin.run("slotwise token revoke login --user ann && slotwise token revoke " + admin.ask("audit node gpu1")[0]["token"])
    for _ in range(2):
        kept.run("slotwise submit -- sh -c 'echo $$ >>pids && exec sleep 600'", "ann")
    pids = "cat /var/lib/ann/pids"
    until("each node runs a job", lambda: kept.attempt(pids).stdout and revoked.attempt(pids).stdout)
    renewals = kept.logged("renewed")
    until("every certificate has been replaced, and the old ones have expired", lambda: kept.logged("renewed") > renewals + 3)
    assert revoked.attempt(f"kill -0 $({pids})").returncode == 0

    admin.run("slotwise node revoke gpu2")
    until("the revoked agent has stopped its job, and itself", lambda: revoked.logged("is revoked"))
    jobs = {job["attempts"][0]["ranks"][0]["node"]: job for job in admin.ask("jobs --all")[1:]}
    assert (jobs["gpu1"]["state"], jobs["gpu1"]["attempt"], jobs["gpu2"]["state"]) == ("running", 1, "failed"), jobs
    assert kept.run(f"stat -c %U /proc/$({pids})") == "ann\n"

    kept.run("slotwise jobs", "ann")
    kept.run("sed -i /^ann:/d /etc/passwd")
    until("a leaver has lost access", lambda: "knows no user" in kept.attempt("slotwise jobs", "ann").stderr)
    admin.run(f"slotwise cancel {jobs['gpu1']['id']} && ! slotwise wait {jobs['gpu1']['id']}")


with ExitStack() as resources:
    main(resources, *sys.argv[1:])
