"""Runs examples/service.toml behind Traefik, under load that rises, falls and rises again.

    check.py SLOTWISE TRAEFIK
"""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

GPUS = 8
PEAK_CLIENTS = 20
PATIENCE_S = 90
slotwise_path, traefik_path = sys.argv[1:]


def slotwise(*arguments: str) -> str:
    return subprocess.run([slotwise_path, *arguments], check=True, capture_output=True, text=True).stdout


def ask(command: str) -> Any:
    return json.loads(slotwise(command, "--json"))


def until(what: str, holds: Callable[[], bool]) -> None:
    began = time.monotonic()
    while not holds():
        assert time.monotonic() - began < PATIENCE_S, f"waited in vain until {what}"
        time.sleep(0.25)
    print(f"{what}: after {time.monotonic() - began:.1f} s", flush=True)


def split_is(replicas: range) -> bool:
    """Whether that many replicas are ready, and batch jobs have every other GPU."""
    service, batch = ask("services")[0], ask("status")["jobs_running"]
    return bool(service["ready"] in replicas and service["ready"] + batch == GPUS)


def request(port: int) -> str:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", "/generate")
        response = connection.getresponse()
        return "served" if response.read().startswith(b"served by") else f"status {response.status}"
    except (OSError, http.client.HTTPException) as error:
        return repr(error)
    finally:
        connection.close()


class Load:
    """The first `clients` of its threads each send one request after another."""

    def __init__(self, port: int) -> None:
        self.clients = 1
        self.results: list[str] = []
        self.done = threading.Event()
        self.threads = [threading.Thread(target=self.client, args=(port, n)) for n in range(PEAK_CLIENTS)]
        for thread in self.threads:
            thread.start()

    def client(self, port: int, number: int) -> None:
        while not self.done.wait(0.01):
            if number < self.clients:
                self.results.append(request(port))

    def stop(self) -> None:
        self.done.set()
        for thread in self.threads:
            thread.join()


def start(stack: ExitStack, *command: str) -> None:
    stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)


def start_traefik(stack: ExitStack, folder: Path) -> int:
    config = tomllib.loads((folder / "client.toml").read_text())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    (folder / "routes.toml").write_text('[http.routers.chat]\nrule = "PathPrefix(`/`)"\nservice = "chat@http"\n')
    (folder / "traefik.toml").write_text(f"""
        global = {{ checkNewVersion = false, sendAnonymousUsage = false }}
        log.level = "FATAL"
        entryPoints.web.address = "127.0.0.1:{port}"
        providers.file.filename = "{folder}/routes.toml"
        providers.providersThrottleDuration = "100ms"
        [providers.http]
        endpoint = "{config["replicas"][0]}/v1/endpoints/traefik"
        pollInterval = "500ms"
        headers.Authorization = "Bearer {config["token"]}"
    """)
    start(stack, traefik_path, f"--configFile={folder}/traefik.toml")
    return port


def main(stack: ExitStack) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    os.environ["SLOTWISE_CONFIG"] = str(folder / "client.toml")
    start(stack, slotwise_path, "dev", f"--dir={folder}", "--nodes=2", f"--gpus={GPUS // 2}")
    until("the control plane is up", (folder / "client.toml").exists)
    slotwise("apply", "examples/service.toml")
    for _ in range(GPUS):
        slotwise("submit", "--min-runtime=0", "--resumable", "--grace=1s", "--", "sleep", "600")
    port = start_traefik(stack, folder)
    until("Traefik reaches a replica", lambda: request(port) == "served")

    load = Load(port)
    stack.callback(load.stop)
    low, high = range(1, 3), range(5, 7)
    until("batch jobs have the trough", lambda: split_is(low))
    load.clients = PEAK_CLIENTS
    until("the service has its peak", lambda: split_is(high))
    until("it has served 400 requests", lambda: len(load.results) >= 400)
    load.clients = 1
    until("batch jobs have the trough again", lambda: split_is(low))
    load.clients = PEAK_CLIENTS // 2
    until("the service is on its way up", lambda: ask("services")[0]["replicas"] > 2)
    os.kill(int((folder / ask("status")["leader"] / "pid").read_text()), signal.SIGKILL)
    load.clients = PEAK_CLIENTS
    until("the service has its peak again, under a new leader", lambda: split_is(high))
    until("it has served 1,000 requests", lambda: len(load.results) >= 1000)
    load.stop()

    results = Counter(load.results)
    print(f"requests: {dict(results)}")
    assert set(results) == {"served"}


with ExitStack() as resources:
    main(resources)
