#!/usr/bin/env bash
# An outside solver, given the exported model of a problem whose services compete with its jobs, finds the known optimum.
set -euo pipefail

problems=$SHARED/planning/problems
optimum=$(awk -F, '$1 == "mixed" { print $8 }' "$problems/reference.csv")
target/lint/bin/python benches/solver.py --slotwise "$SLOTWISE" --optimum "$optimum" "$problems/mixed.json"
