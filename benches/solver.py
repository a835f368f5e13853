#!/usr/bin/env python3
"""Give HiGHS the models that `slotwise plan` exports. Needs `pip install highspy`.

By default, time how long it takes, on one thread, to find a plan as good as Slotwise's.
With --optimum, solve to the end, and fail unless the optimum is the stated one and no plan of Slotwise's exceeds it.
"""

from __future__ import annotations

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import highspy

# Objectives are published to two decimals.
TOLERANCE = 0.01


@dataclass
class Solved:
    objective: float
    seconds: float
    optimal: bool


def solve(model: Path, seconds: float, enough: float) -> Solved:
    """Stops at the first plan that is worth `enough`. Reading the model is not timed."""
    solver = highspy.Highs()  # type: ignore[no-untyped-call, unused-ignore]
    solver.silent()
    solver.setOptionValue("threads", 1)
    solver.setOptionValue("time_limit", seconds)
    solver.setOptionValue("mip_rel_gap", 0.0)
    if solver.readModel(str(model)) != highspy.HighsStatus.kOk:
        sys.exit(f"HiGHS cannot read {model} cleanly")
    began = time.process_time()
    found: list[tuple[float, float]] = []
    solver.cbMipImprovingSolution.subscribe(
        lambda event: found.append((event.data_out.objective_function_value, time.process_time() - began))
    )
    solver.cbMipInterrupt.subscribe(lambda event: event.interrupt(bool(found) and found[-1][0] >= enough))
    solver.run()
    objective = solver.getObjectiveValue() if solver.getSolution().value_valid else float("-inf")
    took = next((at for worth, at in found if worth >= enough), time.process_time() - began)
    return Solved(objective, took, solver.getModelStatus() == highspy.HighsModelStatus.kOptimal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--slotwise", default="slotwise", help="the binary")
    parser.add_argument("--seconds", type=float, default=60, help="the solver's limit for each, without --optimum")
    parser.add_argument("--optimum", type=float)
    parser.add_argument("problems", nargs="+", type=Path)
    args = parser.parse_args()

    print(f"{'problem':20}{'slotwise':>10}{'ms':>8}{'HiGHS':>10}{'ms':>8}")
    for problem in args.problems:
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder) / "model.lp"
            command = [args.slotwise, "plan", problem, "--json", "--export-model", model]
            plan = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            matching = plan["objective"] - TOLERANCE
            solved = solve(model, args.seconds, matching) if args.optimum is None else solve(model, math.inf, math.inf)
        verdict = "optimal" if solved.optimal else "matched" if solved.objective >= matching else "out of time"
        print(
            f"{problem.stem:20}{plan['objective']:10.2f}{plan['planning_ms']:8.1f}"
            f"{solved.objective:10.2f}{solved.seconds * 1e3:8.0f}  {verdict}",
            flush=True,
        )
        if solved.optimal and solved.objective < matching:
            sys.exit("the plan beats the model's optimum: the two do not keep the same rules")
        if args.optimum is not None and not (solved.optimal and abs(solved.objective - args.optimum) <= TOLERANCE):
            sys.exit(f"the model's optimum should be {args.optimum}")


if __name__ == "__main__":
    main()
