"""What the checks of services share: a control plane, waiting for conditions, and clients."""

import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

PATIENCE_S = 120
SLOTWISE = os.environ["SLOTWISE"]


def slotwise(*arguments: str) -> str:
    return subprocess.run([SLOTWISE, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def ask(*command: str) -> Any:
    return json.loads(slotwise(*command, "--json"))


def until(what: str, holds: Callable[[], bool]) -> None:
    began = time.monotonic()
    while not holds():
        assert time.monotonic() - began < PATIENCE_S, f"waited in vain until {what}\n{slotwise('services')}"
        time.sleep(0.25)
    print(f"{what}: after {time.monotonic() - began:.1f} s", flush=True)


def start(stack: ExitStack, *command: str) -> None:
    stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def start_cluster(stack: ExitStack, nodes: int, gpus: int, *flags: str) -> Path:
    """With a batch job for each of its simulated GPUs."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    os.environ["SLOTWISE_CONFIG"] = str(folder / "client.toml")
    start(stack, SLOTWISE, "dev", f"--dir={folder}", f"--nodes={nodes}", f"--gpus={gpus}", *flags)
    until("the control plane is up", (folder / "client.toml").exists)
    slotwise("submit", f"--array=1-{nodes * gpus}", "--min-runtime=0", "--resumable", "--grace=1s", "sleep", "3600")
    return folder


def split_is(replicas: range, gpus: int) -> bool:
    """Whether that many replicas are ready, and batch jobs have every other GPU."""
    service, batch = ask("services")[0], ask("status")["jobs_running"]
    return bool(service["ready"] in replicas and service["ready"] + batch == gpus)


class Load:
    """The first `clients` of its threads each send one request after another. A request gives "served", or why not."""

    def __init__(self, stack: ExitStack, threads: int, request: Callable[[int], str]) -> None:
        self.clients = 1
        self.request = request
        self.results: list[str] = []
        self.done = threading.Event()
        self.threads = [threading.Thread(target=self.client, args=(number,)) for number in range(threads)]
        for thread in self.threads:
            thread.start()
        stack.callback(self.stop)

    def client(self, number: int) -> None:
        while not self.done.wait(0.01):
            if number < self.clients:
                self.results.append(self.request(number))

    def stop(self) -> None:
        self.done.set()
        for thread in self.threads:
            thread.join()

    def assert_all_served(self) -> None:
        self.stop()
        print(f"requests: {dict(Counter(self.results))}")
        assert set(self.results) == {"served"}
