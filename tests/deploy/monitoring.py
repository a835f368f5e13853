"""Holds the alerts and the dashboard against a live control plane, the tests of the rules, and the runbook.

Usage: monitoring.py SLOTWISE PROMTOOL, from the top of the repository.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
import urllib.request
from collections.abc import Callable
from pathlib import Path

SERVICE = '[[services]]\nname = "chat"\ncommand = ["sleep", "600"]\nmin_replicas = 0\nmax_replicas = 1\n'
METRIC = re.compile(r"\bslotwise_\w+")


def until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"waited in vain until {what}")
        time.sleep(0.2)


def served(folder: Path) -> set[str]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    replicas = tomllib.loads((folder / "client.toml").read_text())["replicas"]
    pages = [opener.open(f"{replica}/metrics").read().decode() for replica in replicas]
    return {name for page in pages for name in re.findall(r"^\w+", page, re.MULTILINE)}


def check_metrics(slotwise: str, named: set[str], folder: Path) -> None:
    environment = {**os.environ, "SLOTWISE_CONFIG": str(folder / "client.toml")}
    with subprocess.Popen([slotwise, "dev", "--dir", folder, "--nodes", "1"], stderr=subprocess.DEVNULL) as plane:
        try:
            until("the control plane is up", (folder / "client.toml").exists)
            (folder / "service.toml").write_text(SERVICE)
            for command in ("apply service.toml", "demand chat 1", "run -- true"):
                subprocess.run([slotwise, *command.split()], cwd=folder, env=environment, check=True)
            try:
                until("every metric is served", lambda: named <= served(folder))
            finally:
                print(f"{len(named)} metrics are named; missing: {sorted(named - served(folder))}")
        finally:
            plane.terminate()


def main(slotwise: str, promtool: str) -> None:
    alerts, dashboard = (Path(path).read_text() for path in ("deploy/prometheus/alerts.yml", "deploy/grafana/slotwise.json"))
    names = set(re.findall(r"alert: (\w+)", alerts))
    tested = set(re.findall(r'alertname="(\w+)"', Path("deploy/prometheus/alerts_test.yml").read_text()))
    explained = set(re.findall(r"^## (Slotwise\w+)", Path("docs/runbook.md").read_text(), re.MULTILINE))
    if not names or names != tested or names != explained:
        sys.exit(f"each alert needs a test and a runbook entry: {sorted((names ^ tested) | (names ^ explained))}")

    with tempfile.TemporaryDirectory() as scratch:
        # promtool parses queries only as rules.
        queries = [target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel["targets"]]
        rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "1m")} for n, query in enumerate(queries)]
        (Path(scratch) / "queries.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
        subprocess.run([promtool, "check", "rules", f"{scratch}/queries.json"], check=True)
        check_metrics(slotwise, set(METRIC.findall(alerts + dashboard)), Path(scratch) / "plane")


if __name__ == "__main__":
    main(*sys.argv[1:])
