"""Runs llama.cpp's server behind the gateway of `slotwise dev`, under streamed requests that outlast `withdrawal`.

llama.py MODEL.gguf
"""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness import SLOTWISE, Load, ask, free_port, slotwise, split_is, start_cluster, until

NODES, GPUS = 3, 6
PEAK_CLIENTS = 8
WITHDRAWAL_S = 2
LONG_TOKENS, SHORT_TOKENS = 4000, 100
# When each stream's first byte and its last came, and which version served it.
streams: list[tuple[float, float, str]] = []


def stream(address: str, path: str, tokens: int) -> str:
    connection = http.client.HTTPConnection(address, timeout=120)
    question = {"prompt": "hello", "max_tokens": tokens, "stream": True, "ignore_eos": True, "temperature": 0}
    try:
        connection.request("POST", f"{path}/v1/completions", json.dumps(question))
        response = connection.getresponse()
        first, began = response.read(1), time.time()
        events = (first + response.read()).strip().split(b"\n\n")
        if response.status != 200 or events[-1] != b"data: [DONE]":
            return f"status {response.status}, ending in {events[-1][:80]!r}"
        last = json.loads(events[-2].removeprefix(b"data: "))
        streams.append((began, time.time(), last["model"]))
        return "served" if last["usage"]["completion_tokens"] == tokens else "cut short"
    except (OSError, http.client.HTTPException) as error:
        return repr(error)
    finally:
        connection.close()


def write(folder: Path, version: str, model: str = sys.argv[1], more: str = "") -> str:
    server = f"nice llama-server -m {model} --alias {version} --port {{port}} --metrics -t 1 --parallel 2 -c 16384"
    (folder / "chat.toml").write_text(f"""
        [[services]]
        name = "chat"
        command = {json.dumps(server.split())}
        min_replicas = 0
        max_replicas = 4
        readiness_path = "/health"
        scrape = {{ preset = "llama.cpp", requests_per_replica = 2 }}
        withdrawal = "{WITHDRAWAL_S}s"
        grace = "1s"
        day = "10m"
        {more}
    """)
    return str(folder / "chat.toml")


def service() -> Any:
    return ask("services")[0]


def main(stack: ExitStack) -> None:
    gateway = f"127.0.0.1:{free_port()}"
    folder = start_cluster(stack, NODES, GPUS // NODES, f"--gateway={gateway}")
    slotwise("apply", "--wait", write(folder, "first"))
    until("with no requests, batch jobs have every GPU", lambda: split_is(range(1), GPUS))

    def request(client: int) -> str:
        return stream(gateway, "/chat", LONG_TOKENS if client % 4 == 0 else SHORT_TOKENS)

    load, low, high = Load(stack, PEAK_CLIENTS, request), range(1, 3), range(4, 5)
    until("the first request has woken it", lambda: len(load.results) > 0)
    load.clients = PEAK_CLIENTS
    until("it has its peak", lambda: split_is(high, GPUS))
    load.clients = 1
    until("batch jobs have the trough", lambda: split_is(low, GPUS))

    load.clients = 4
    slotwise("apply", "--wait", write(folder, "second", more="canary = true"))
    assert {version for *_, version in streams} == {"first"}
    assert stream(service()["rollout"]["canary"]["address"], "", 5) == "served"
    slotwise("rollout", "promote", "chat")
    slotwise("rollout", "wait", "chat")
    until("the second version serves", lambda: {version for *_, version in streams[-5:]} == {"second"})

    load.clients = 1
    until("it is in a trough", lambda: service()["ready"] in low)
    slotwise("apply", write(folder, "broken", "absent.gguf"))
    load.clients = PEAK_CLIENTS
    until("it grows on the last good version", lambda: service()["ready"] in high)
    assert subprocess.run([SLOTWISE, "rollout", "wait", "chat"], check=False).returncode == 1
    good = service()["endpoints"]
    slotwise("rollout", "undo", "chat")
    assert service()["rollout"]["state"] == "done" and service()["endpoints"] == good

    node = good[0]["node"]
    slotwise("drain", node, "--reason=a test")
    until("its replicas have moved", lambda: all(it["node"] != node for it in service()["endpoints"]))
    slotwise("undrain", node)

    # The list of replicas changes while each is down.
    for name, clients, wanted in ("replica-1", 1, low), ("replica-2", PEAK_CLIENTS, high), ("replica-3", 1, low):
        pid = int((folder / name / "pid").read_text())
        os.kill(pid, signal.SIGSTOP)
        load.clients = clients
        try:
            until(f"it has scaled while {name} hangs", lambda: service()["ready"] in wanted)  # noqa: B023
        finally:
            os.kill(pid, signal.SIGKILL)
        until("that is back", lambda: all(it["reachable"] for it in ask("status")["replicas"]))

    load.assert_all_served()
    long = [end - began for began, end, _ in streams if end - began > WITHDRAWAL_S + 1]
    print(f"{len(long)} streams outlasted withdrawal and grace, the longest at {max(long):.0f} s")
    until("it is back at zero", lambda: split_is(range(1), GPUS))
    print(slotwise("services"))
    assert len(long) >= 3 and service()["lent_gpu_hours"] > 0


with ExitStack() as resources:
    main(resources)
