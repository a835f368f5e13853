#!/usr/bin/env python3
"""Simulate the replays, have their judge check each schedule, and hold the figures to their goals.

replay.py SLOTWISE REPLAY_FOLDER [VARIANT]
"""

import csv
import json
import random
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

DAY = 86_400
LENGTH = 21 * DAY
PACE_RATIO = "multi_node_pace over single_node_pace"
AT_LEAST: dict[str, dict[str, float]] = {
    "budgets": {
        "owed_delivered": 0.99,
        "owed_delivered_worst": 0.95,
        "occupancy": 0.99,
        "utilization": 0.985,
        PACE_RATIO: 0.7,
    },
    "inference-contracts": {
        "utilization": 0.965,
        "demand_served": 0.998,
        "demand_served_worst_hour": 0.95,
        PACE_RATIO: 0.7,
    },
    "inference-uninterrupted": {"utilization": 0.73, "demand_served": 0.995, PACE_RATIO: 0.3},
}
AT_MOST: dict[str, dict[str, float]] = {
    "budgets": {"debug_wait_p90_s": 30, "debug_wait_p99_s": 300, "longest_wait_s": 7 * DAY, "preemptions": 15_000},
    "inference-contracts": {"longest_wait_s": 7 * DAY, "preemptions": 25_000},
    "inference-uninterrupted": {"preemptions": 0},
}


def vary(folder: Path, variant: str) -> None:
    """`rotated` starts the trace a week and a half in, against the same demand. `thinned` drops a tenth of the jobs."""
    jobs = list(csv.DictReader((folder / "jobs.csv").read_text().splitlines()))
    if variant == "rotated":
        jobs = [job | {"submit": str((int(job["submit"]) + LENGTH // 2) % LENGTH)} for job in jobs]
    elif variant == "thinned":
        jobs = random.Random(1).sample(jobs, len(jobs) * 9 // 10)
    elif variant != "original":
        sys.exit(f"there is no variant {variant}: choose original, rotated or thinned")
    with (folder / "jobs.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(jobs[0]))
        writer.writeheader()
        writer.writerows(sorted(jobs, key=lambda job: (int(job["submit"]), int(job["id"]))))


def figures(*command: str | Path) -> dict[str, float]:
    found: dict[str, float] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return found


def failures(slotwise: str, folder: Path, name: str) -> list[str]:
    workload, schedule = folder / f"{name}.toml", folder / f"{name}.schedule.csv"
    own = figures(slotwise, "simulate", workload, "--json", "--schedule", schedule)
    judged = figures(sys.executable, folder / "judge.py", workload, schedule)
    found = [f"{key} is {own[key]}, and {value} by the judge" for key, value in judged.items() if own[key] != value]
    judged[PACE_RATIO] = round(judged["multi_node_pace"] / judged["single_node_pace"], 2)
    print(f"{name}:", ", ".join(f"{key} {judged[key]}" for key in AT_LEAST[name] | AT_MOST[name]), flush=True)
    found += [f"{key} is below {goal}" for key, goal in AT_LEAST[name].items() if judged[key] < goal]
    found += [f"{key} is above {goal}" for key, goal in AT_MOST[name].items() if judged[key] > goal]
    return [f"{name}: {failure}" for failure in found]


def main(slotwise: str, replays: str, variant: str = "original") -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        for path in Path(replays).iterdir():
            if path.is_file():
                shutil.copyfile(path, Path(scratch, path.name))
        vary(Path(scratch), variant)
        each = pool.map(lambda name: failures(slotwise, Path(scratch), name), AT_LEAST)
        found = [line for lines in each for line in lines]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
