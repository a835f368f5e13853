"""Finding the control plane, and making one call through a failover."""

import contextlib
import http.client
import json
import os
import re
import socket
import ssl
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

# The API holds a call that waits for something for up to 10 s.
CALL_TIMEOUT_S = 20


class Refused(Exception):
    """The control plane said no. `code` is for programs, and the message names the cause and the cure."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Unreachable(ConnectionError):
    """No leader answered in time."""


def own_job() -> dict[str, Any] | None:
    folder = os.environ.get("SLOTWISE_JOB_DIR")
    return json.loads(Path(folder, "access.json").read_text()) if folder else None


def find_config(path: str | Path | None) -> dict[str, Any]:
    """As the command line does: the file that is named, the user's own, or else the job's own token."""
    named = path or os.environ.get("SLOTWISE_CONFIG")
    file = Path(named or Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "slotwise/client.toml"))
    if not path and not file.exists() and (job := own_job()):
        return dict(job["session"])
    if not file.exists():
        raise FileNotFoundError(f"there is no {file}: run `slotwise login`, or set SLOTWISE_CONFIG to a client.toml")
    config = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    return config | learnt_since(file, config) | {"source": file}


def learnt_since(file: Path, config: dict[str, Any]) -> dict[str, Any]:
    """What leaders have told the command line of moved replicas and a new authority."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        learnt = json.loads(Path(f"{file}.learnt").read_text())
        hosts = [[url.split("://")[-1] for url in urls] for urls in (learnt["configured_replicas"], config["replicas"])]
        if hosts[0] == hosts[1] and learnt["configured_authority"] == config.get("authority"):
            return {"replicas": learnt["replicas"], "authority": learnt["authority"]}
    return {}


@contextlib.contextmanager
def turn_to_renew(file: Path | None, timeout: float) -> Iterator[None]:
    """The command line takes the same lock. This goes on without it if there are no locks here, or it stays taken."""
    deadline = time.monotonic() + timeout
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            if file and sys.platform != "win32":
                import fcntl

                lock = os.open(f"{file}.lock", os.O_WRONLY | os.O_CREAT, 0o600)
                held.callback(os.close, lock)
                while time.monotonic() < deadline:
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.02)
        yield


def save_tokens(file: Path, tokens: dict[str, str]) -> None:
    """The file is replaced in one step, since other commands may be reading it."""
    text = file.read_text(encoding="utf-8-sig")
    text = re.sub(r"(?m)^(token|refresh_token) *=.*", lambda line: f"{line[1]} = {json.dumps(tokens[line[1]])}", text)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=file.parent, delete=False) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
    os.replace(draft.name, file)


class Transport:
    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config
        self.leader = 0
        self.saved_refresh_token = config.get("refresh_token")
        self.tls = ssl.create_default_context()
        # Python 3.13 began to ask for extensions that a private authority need not have.
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if config.get("authority"):
            self.tls.load_verify_locations(cadata=config["authority"])

    def call(
        self, method: str, path: str, body: object, timeout: float, key: str | None = None
    ) -> tuple[http.client.HTTPMessage, bytes]:
        """Tries each replica in turn until the leader answers. Every call of the API is safe to repeat."""
        deadline, has_renewed, problem = time.monotonic() + timeout, False, ""
        while (left := deadline - time.monotonic()) > 0:
            replica = self.config["replicas"][self.leader % len(self.config["replicas"])]
            try:
                status, headers, answer = self.send(replica, method, path, body, key, min(left, CALL_TIMEOUT_S))
            except (OSError, http.client.HTTPException) as error:
                status, problem = 503, f"{replica}: {error}"
            if status == 200:
                listed = headers.get("slotwise-replicas", "").split(",")
                if replica in listed:
                    self.config["replicas"], self.leader = listed, listed.index(replica)
                return headers, answer
            if status == 401 and self.config.get("login") and not has_renewed:
                has_renewed = True
                self.log_in()
            elif status == 401 and self.config.get("refresh_token") and not has_renewed:
                has_renewed = True
                self.refresh(left)
            elif status == 429:
                time.sleep(1)
            elif status in (307, 503):
                self.leader += 1
                time.sleep(0.05)
            else:
                refusal = json.loads(answer)
                raise Refused(status, refusal["code"], refusal["error"])
        raise Unreachable(f"no leader answered in {timeout} s. {problem}")

    def send(
        self, replica: str, method: str, path: str, body: object, key: str | None, timeout: float
    ) -> tuple[int, http.client.HTTPMessage, bytes]:
        url = urlsplit(replica if "://" in replica else f"//{replica}")
        host = url.hostname or ""
        is_loopback = host in ("localhost", "::1") or (host.startswith("127.") and host.replace(".", "").isdigit())
        if url.scheme == "http" and not is_loopback:
            raise ValueError(f"{replica} would carry the token in the clear: write https://")
        connection = (
            http.client.HTTPConnection(url.netloc, timeout=timeout)
            if is_loopback and url.scheme != "https"
            else http.client.HTTPSConnection(url.netloc, timeout=timeout, context=self.tls)
        )
        headers = {"Authorization": f"Bearer {self.config['token']}", "Content-Type": "application/json"}
        try:
            text = None if body is None else json.dumps(body)
            connection.request(method, f"/v1/{path}", text, headers | ({"Idempotency-Key": key} if key else {}))
            response = connection.getresponse()
            return response.status, response.headers, response.read()
        finally:
            connection.close()

    def refresh(self, timeout: float) -> None:
        """A provider may take each refresh token only once, so the newest is shared through the file."""
        file = self.config.get("source")
        with turn_to_renew(file, timeout):
            with contextlib.suppress(OSError, ValueError, KeyError):
                if file and (saved := find_config(file)["refresh_token"]) != self.saved_refresh_token:
                    self.config["refresh_token"] = self.saved_refresh_token = saved
            old = self.config["refresh_token"]
            stranger = Transport(self.config | {"refresh_token": None})
            answer = json.loads(stranger.call("POST", "sign-on/renew", {"refresh_token": old}, timeout)[1])
            tokens = {"token": answer["session"]["token"], "refresh_token": answer["refresh_token"] or old}
            self.config |= tokens
            # In a home that is full or read-only, the login goes on for as long as this client does.
            with contextlib.suppress(OSError):
                if file:
                    save_tokens(file, tokens)
                    self.saved_refresh_token = tokens["refresh_token"]

    def log_in(self) -> None:
        with socket.socket(socket.AF_UNIX) as agent:
            agent.connect(self.config["login"])
            answer = json.load(agent.makefile("rb"))
        if "Err" in answer:
            raise Refused(401, "unauthenticated", f"cannot log in: {answer['Err']}")
        self.config |= answer["Ok"]
