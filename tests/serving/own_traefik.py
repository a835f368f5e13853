"""Runs examples/service.toml behind an operator's own Traefik, under load that rises, falls and rises again.

own_traefik.py TRAEFIK
"""

import http.client
import os
import signal
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

from harness import Load, ask, free_port, slotwise, split_is, start, start_cluster, until

GPUS = 8
PEAK_CLIENTS = 20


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


def start_traefik(stack: ExitStack, folder: Path) -> int:
    config = tomllib.loads((folder / "client.toml").read_text())
    port = free_port()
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
    start(stack, sys.argv[1], f"--configFile={folder}/traefik.toml")
    return port


def main(stack: ExitStack) -> None:
    folder = start_cluster(stack, 2, GPUS // 2)
    slotwise("apply", "examples/service.toml")
    port = start_traefik(stack, folder)
    until("Traefik reaches a replica", lambda: request(port) == "served")

    load = Load(stack, PEAK_CLIENTS, lambda _: request(port))
    low, high = range(1, 3), range(5, 7)
    until("batch jobs have the trough", lambda: split_is(low, GPUS))
    load.clients = PEAK_CLIENTS
    until("the service has its peak", lambda: split_is(high, GPUS))
    until("it has served 400 requests", lambda: len(load.results) >= 400)
    load.clients = 1
    until("batch jobs have the trough again", lambda: split_is(low, GPUS))
    load.clients = PEAK_CLIENTS // 2
    until("the service is on its way up", lambda: ask("services")[0]["replicas"] > 2)
    os.kill(int((folder / ask("status")["leader"] / "pid").read_text()), signal.SIGKILL)
    load.clients = PEAK_CLIENTS
    until("the service has its peak again, under a new leader", lambda: split_is(high, GPUS))
    until("it has served 1,000 requests", lambda: len(load.results) >= 1000)
    load.assert_all_served()

    # With its last list it would say 502.
    for node in "node-1", "node-2":
        slotwise("drain", node, "--now", "--reason=a test")
    until("Traefik knows that there is no replica", lambda: request(port) == "status 503")
    slotwise("delete", "service", "chat")
    until("and that there is no service", lambda: request(port) == "status 404")


with ExitStack() as resources:
    main(resources)
