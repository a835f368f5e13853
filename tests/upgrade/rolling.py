"""Upgrades a busy control plane as docs/operations.md says, with the leader first, second and last. Then it does so
again, while replicas and agents are killed and paused, until there have been FAULTS of those.

rolling.py RELEASED_BINARY NEW_BINARY FAULTS
"""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

PAUSE_MAX_S = 5
REPLICAS = ["ctl1", "ctl2", "ctl3"]
NODES = ["gpu1", "gpu2"]
SETTINGS = """
budgets = [{ name = "vision", share = 3, members = ["ann"] }, { name = "speech", share = 1 }]
services = [{ name = "chat", command = ["sh", "-c", "echo $$ >>notes; exec sleep 999"], max_replicas = 1, warmup = "1s" }]
"""
HOLD = 'echo $$ >>notes; echo "rank $SLOTWISE_NODE_RANK"; until [ -e go ]; do sleep 0.2; done'


def until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.1)


class Site:
    """Every process has a binary of its own to replace, as if it had a machine of its own."""

    def __init__(self, folder: Path, released: str, ip: str) -> None:
        self.folder, self.released, self.ip = folder, released, ip
        self.environment = os.environ | {"SLOTWISE_CONFIG": str(folder / "client.toml")}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.calm = threading.RLock()

    def address(self, replica: str, rpc: bool = False) -> str:
        return f"{self.ip}:{7400 + 10 * REPLICAS.index(replica) + rpc}"

    def run(self, words: str, *more: str, binary: str | None = None, config: str = "client.toml") -> str:
        command = [binary or self.released, *words.split(), *more]
        environment = self.environment | {"SLOTWISE_CONFIG": str(self.folder / config)}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"`{words}` said: {done.stderr}"
        return done.stdout.strip()

    def json(self, words: str) -> Any:
        return json.loads(self.run(f"{words} --json"))

    def start(self, name: str, binary: str) -> None:
        with self.calm:
            if name in self.processes:
                self.processes[name].terminate()
                self.processes[name].wait()
            own = self.folder / f"{name}.bin"
            own.unlink(missing_ok=True)
            own.symlink_to(binary)
            self.spawn(name)

    def spawn(self, name: str) -> None:
        if name in REPLICAS:
            peers = ",".join(f"{peer}={self.address(peer, rpc=True)}" for peer in REPLICAS)
            flags = f"server --api {self.address(name)} --rpc {self.address(name, rpc=True)} --peer {peers}"
            flags += " --snapshot-every 40"
        else:
            replicas = ",".join(self.address(replica, rpc=True) for replica in REPLICAS)
            flags = f"agent --replica {replicas} --address {self.ip} --simulated-gpus 8 --cpus 64 --memory 512G"
            flags += f" --single-user --login-socket {name}.sock"
        with (self.folder / f"{name}.log").open("a") as log:
            command = [str(self.folder / f"{name}.bin"), *flags.split(), "--with-parent", "--name", name, "--dir", name]
            self.processes[name] = subprocess.Popen(command, cwd=self.folder, env=self.environment, stderr=log)

    def is_ready(self, replica: str) -> bool:
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return bool(direct.open(f"http://{self.address(replica)}/readyz", timeout=2).status == 200)
        except OSError:
            return False

    def type_at(self, job: str, number: int, text: str) -> None:
        token = self.run(f"token create typing-{number} --role admin")
        keys = {"attempt": 1, "typist": 1, "number": number, "rows": 24, "columns": 80, "bytes": list(text.encode())}
        leader = self.address(self.json("status")["leader"])
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        request = urllib.request.Request(f"http://{leader}/v1/jobs/{job}/input", json.dumps(keys).encode(), headers)
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=20)

    def starts(self) -> list[int]:
        notes = self.folder / "notes"
        return [int(line) for line in notes.read_text().split()] if notes.exists() else []

    def stop(self) -> None:
        (self.folder / "go").touch()
        for process in self.processes.values():
            process.kill()
            process.wait()
        for pid in self.starts():
            if Path(f"/proc/{pid}/cwd").resolve() in (self.folder, Path("/")) and Path(f"/proc/{pid}").exists():
                os.kill(pid, signal.SIGKILL)


class Writer(threading.Thread):
    """Submits one job after another, and notes when each was acknowledged."""

    def __init__(self, site: Site) -> None:
        super().__init__(daemon=True)
        self.site, self.done = site, threading.Event()
        self.acknowledged: list[tuple[float, str]] = []

    def run(self) -> None:
        while not self.done.wait(0.1):
            job = self.site.run("submit --budget speech --gpus 0 -- sh -c", "echo $SLOTWISE_JOB_ID >>written")
            self.acknowledged.append((time.monotonic(), job))

    def write_some(self) -> None:
        count = len(self.acknowledged)
        until("writes are acknowledged", lambda: len(self.acknowledged) >= count + 10)


class Faults(threading.Thread):
    """Kills or pauses one replica or agent after another. It outlives what it restarts, which goes with this thread."""

    def __init__(self, site: Site, seed: int) -> None:
        super().__init__(daemon=True)
        self.site, self.random, self.count = site, random.Random(seed), 0
        self.healed, self.done = threading.Event(), threading.Event()

    def run(self) -> None:
        while not self.healed.wait(self.random.uniform(0.2, 1.5)):
            name, lasts = self.random.choice(REPLICAS + NODES), self.random.uniform(0, 1)
            with self.site.calm:
                process, self.count = self.site.processes[name], self.count + 1
                if self.random.random() < 0.5:
                    process.kill()
                    process.wait()
                    time.sleep(lasts)
                    self.site.spawn(name)
                else:
                    process.send_signal(signal.SIGSTOP)
                    time.sleep(lasts)
                    process.send_signal(signal.SIGCONT)
        self.done.wait()


def stored(site: Site) -> dict[str, Any]:
    """What only an operator's command changes."""
    return {
        "budgets": [budget["spec"] for budget in site.json("budgets")],
        "services": [(it["name"], it["revision"], it["endpoints"]) for it in site.json("services")],
        "tokens": [token for token in site.json("token list") if token["name"] in ("founder", "laptop")],
        "windows": site.json("maintenance list"),
        "drains": {node["name"]: node["drain"] for node in site.json("nodes") if node["name"] in [*NODES, "spare"]},
    }


def set_up(site: Site) -> tuple[str, str, str]:
    site.run(f"init --dir ctl1 --api {','.join(map(site.address, REPLICAS))}")
    for name in REPLICAS:
        site.start(name, site.released)
    until("the replicas are ready", lambda: all(map(site.is_ready, REPLICAS)))
    site.environment["SLOTWISE_JOIN"] = site.run("node token")
    for name in [*NODES, "spare"]:
        site.start(name, site.released)
    until("the nodes are ready", lambda: site.json("status")["nodes_ready"] == 3)
    site.run("inject spare --gpu 1 --xid 48")
    site.run("node vouch gpu1")
    (site.folder / "settings.toml").write_text(SETTINGS.replace("notes", str(site.folder / "notes")))
    site.run("apply settings.toml")
    site.run("token create laptop --user ann --config ann.toml")
    site.run("maintenance add firmware --node spare --in 30d --for 1h --reason BIOS")
    gang = site.run("submit --budget vision --nodes 2 --gpus 2 -- sh -c", HOLD)
    array = site.run("submit --budget vision --array 0-4%2 -- sh -c", HOLD)
    terminal = site.run("submit --budget vision --pty -- sh -c", 'echo $$ >>notes; read a; read b; echo "heard $a $b"')
    until("they have started", lambda: len(site.starts()) == 6 and site.json("services")[0]["ready"] == 1)
    site.run("backup backup")
    return gang, array, terminal


def call_as_released(site: Site, terminal: str) -> None:
    """Every call that an agent or a command line of the release makes to a new replica."""
    assert site.run("run --budget vision -- echo through an old agent") == "through an old agent"
    site.type_at(terminal, 1, "old\n")
    site.run("login --socket gpu1.sock", config="login.toml")
    site.run("token recover --replica", ",".join(site.address(replica, rpc=True) for replica in REPLICAS))
    site.start("late", site.released)
    until("an old agent has joined", lambda: site.json("status")["nodes_ready"] == 3)


def upgrade(site: Site, new: str, leaders_turn: int, faults: Faults | None) -> float:
    gang, array, terminal = set_up(site)
    before, audit, pids, writer = stored(site), site.json("audit"), site.starts(), Writer(site)
    writer.start()
    order = sorted(REPLICAS, key=lambda name: name == site.json("status")["leader"])
    order.insert(leaders_turn, order.pop())
    if faults:
        faults.start()
    for name in order:
        writer.write_some()
        site.start(name, new)
        until(f"{name} is ready", lambda: site.is_ready(name))  # noqa: B023

    writer.write_some()
    with site.calm:
        # Both nodes are then back from any fault.
        site.run("run --budget vision --nodes 2 -- true")
        call_as_released(site, terminal)

    for name in [*NODES, "spare", "late"]:
        site.start(name, new)
    version = site.run("--version", binary=new).split()[-1]
    until("the agents are upgraded", lambda: {node["version"] for node in site.json("nodes")} == {version})
    writer.write_some()
    if faults:
        faults.healed.set()
        writer.write_some()
    assert writer.is_alive()
    writer.done.set()
    writer.join()

    assert site.starts() == pids and all(Path(f"/proc/{pid}").exists() for pid in pids), "a job was restarted"
    assert stored(site) == before and site.json("audit")[: len(audit)] == audit
    assert "rank 1" in site.run(f"logs {gang}")
    site.type_at(terminal, 2, "new\n")
    (site.folder / "go").touch()
    written = [job for _, job in writer.acknowledged]
    site.run("wait", gang, array, terminal, *written)
    assert "heard old new" in site.run(f"logs {terminal}")
    assert sorted((site.folder / "written").read_text().split()) == sorted(written), "a job was lost, or ran twice"
    assert all(job["attempt"] == 1 for job in site.json("jobs --all"))
    site.run("restore backup --name ctl1 --dir restored", binary=new)
    assert not any("an actor failed" in log.read_text() for log in site.folder.glob("*.log"))

    times = [at for at, _ in writer.acknowledged]
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def on_new_site(released: str, new: str, number: int, has_faults: bool) -> tuple[float, int]:
    """Returns the longest time between two writes, and the number of faults."""
    folder = Path(tempfile.mkdtemp()).resolve()
    site = Site(folder, released, f"127.74.{os.getpid() % 250}.{2 + number % 250}")
    faults = Faults(site, seed=number)
    try:
        pause = upgrade(site, new, number % 3, faults if has_faults else None)
    except BaseException:
        print(f"The logs are in {folder}", file=sys.stderr)
        raise
    finally:
        faults.healed.set()
        with site.calm:
            site.stop()
        faults.done.set()
    shutil.rmtree(folder, ignore_errors=True)
    return pause, faults.count


def main(released: str, new: str, faults_wanted: str) -> None:
    for turn, place in enumerate(["first", "second", "last"]):
        pause, _ = on_new_site(released, new, turn, has_faults=False)
        print(f"With the leader {place}, the longest time between two writes was {pause:.2f} s", flush=True)
        assert pause <= PAUSE_MAX_S
    counts: list[int] = []
    while sum(counts) < int(faults_wanted):
        counts.append(on_new_site(released, new, 3 + len(counts), has_faults=True)[1])
    print(f"{len(counts)} more upgrades came through {sum(counts)} faults")


if __name__ == "__main__":
    main(*sys.argv[1:])
