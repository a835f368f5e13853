"""Submitting jobs, and following them."""

import json
import math
import os
import re
import time
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack, cast
from urllib.parse import urlencode

from .transport import Refused, Transport, find_config
from .types import Changes, Event, Job, JobOptions

ENDED = ("succeeded", "failed", "cancelled", "preempted", "timed-out")
# Inside a job, these describe that job, and not the one that it submits.
OWN_JOB_PREFIXES = ("SLOTWISE_JOB_", "SLOTWISE_ATTEMPT", "SLOTWISE_ARRAY_", "SLOTWISE_RESTART", "SLOTWISE_SERVICE")
OWN_JOB_PREFIXES_OF_OTHERS = ("PET_", "NODE_RANK", "MASTER_", "TORCH_ELASTIC_SHUTDOWN", "SLURM_")


def own_umask() -> str:
    """Setting it, which is the other way to read it, would disturb other threads."""
    status = Path("/proc/self/status")
    found = re.search(r"^Umask:\s*(\d+)", status.read_text(), re.MULTILINE) if status.exists() else None
    return found[1] if found else ""


class Client:
    """A call gives up after `timeout` seconds with no leader. One that waits for a job outlasts any outage."""

    def __init__(self, config: str | Path | None = None, timeout: float = 30) -> None:
        self.transport, self.timeout = Transport(find_config(config)), timeout

    def get(self, path: str, patient: bool = False, **query: object) -> Any:
        """Any route of the HTTP API, such as `get("nodes")`."""
        return json.loads(self.transport.call("GET", with_query(path, query), None, self.patience(patient))[1])

    def post(self, path: str, body: object) -> Any:
        return json.loads(self.transport.call("POST", path, body, self.timeout, key=uuid.uuid4().hex)[1])

    def patience(self, patient: bool) -> float:
        return math.inf if patient else self.timeout

    def submit(self, command: list[str], **options: Unpack[JobOptions]) -> int:
        """It runs in this folder, with this process's variables and those of `env`. Returns its id."""
        stale = OWN_JOB_PREFIXES + OWN_JOB_PREFIXES_OF_OTHERS if "SLOTWISE_JOB_ID" in os.environ else ()
        env = {name: value for name, value in os.environ.items() if not name.startswith(stale)}
        env["SLOTWISE_UMASK"] = own_umask()
        job = {"command": command, "folder": os.getcwd(), **options, "env": env | options.get("env", {})}
        submitted = self.post("jobs", job)
        for warning in submitted["warnings"]:
            warnings.warn(warning, stacklevel=2)
        if submitted["cannot_run"]:
            raise Refused(409, "cannot-run", f"job {submitted['id']} cannot run: {submitted['reason']}")
        return int(submitted["id"])

    def job(self, id: int) -> Job:
        return cast(Job, self.get(f"jobs/{id}"))

    def tasks(self, id: int) -> list[Job]:
        """An array's tasks, or a job alone."""
        tasks: list[Job] = []
        while page := self.get("jobs", all=True, array=id, after=tasks[-1]["id"] if tasks else None):
            tasks += page
        return tasks

    def wait(self, id: int, timeout: float = math.inf) -> bool:
        """For a job or an array to end. Returns whether all of it succeeded. `timeout` may be passed by 10 s."""
        deadline = time.monotonic() + timeout
        is_array = self.get("jobs/summaries", all=True, array=id, limit=1)[0]["id"] != id
        while time.monotonic() < deadline:
            if is_array:
                array = self.get(f"arrays/{id}", patient=timeout == math.inf, wait=True)
                if array["unfinished"] == 0:
                    return bool(array["unsuccessful"] == 0)
            elif (state := self.get(f"jobs/{id}", patient=timeout == math.inf, wait=True)["state"]) in ENDED:
                return bool(state == "succeeded")
        raise TimeoutError(f"job {id} has not ended in {timeout} s")

    def cancel(self, *ids: int) -> None:
        self.post("jobs/cancel", {"jobs": ids})

    def update(self, id: int, **changes: Unpack[Changes]) -> None:
        self.post(f"jobs/{id}/update", changes)

    def retry(self, id: int, failed: bool = False) -> int:
        """Queues an ended job again, with those that waited for it. Returns the id to wait for."""
        return int(self.post(f"jobs/{id}/retry", {"failed": failed})["wait_for"])

    def logs(self, id: int, rank: int = 0, attempt: int | None = None) -> str:
        """What it has printed so far, in its latest attempt or the one named."""
        return b"".join(self.output(id, rank, attempt or self.job(id)["attempt"], False)).decode(errors="replace")

    def follow(self, id: int, rank: int = 0) -> Iterator[bytes]:
        """Its output as it comes, through every attempt, until it ends."""
        attempt = 1
        while True:
            job = self.get(f"jobs/{id}", patient=True, wait=True, attempt=attempt)
            if len(job["attempts"]) >= attempt:
                yield from self.output(id, rank, attempt, True)
                attempt += 1
            elif job["state"] in ENDED:
                return

    def output(self, id: int, rank: int, attempt: int, wait: bool) -> Iterator[bytes]:
        offset = 0
        while True:
            path = with_query(f"jobs/{id}/output", {"attempt": attempt, "rank": rank, "offset": offset, "wait": wait})
            headers, chunk = self.transport.call("GET", path, None, self.patience(wait))
            offset = int(headers.get("slotwise-offset", offset)) + len(chunk)
            if chunk:
                yield chunk
            if headers["slotwise-complete"] == "true" or not (chunk or wait):
                return

    def events(self, job: int | None = None, after: int = 0) -> Iterator[Event]:
        """Those that are kept after the one numbered `after`, and then each as it happens. It never ends."""
        while True:
            for event in self.get("events", patient=True, job=job, after=after, wait=True):
                after = event["number"]
                yield event


def with_query(path: str, query: dict[str, object]) -> str:
    pairs = {name: json.dumps(it) if isinstance(it, bool) else it for name, it in query.items() if it is not None}
    return f"{path}?{urlencode(pairs)}" if pairs else path
