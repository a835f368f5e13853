#!/usr/bin/env bash
# An outside judge finds every plan valid, and the search within 1% of the best known on average and 4% at worst.
# An outside solver, given the exported model, finds the known optimum.
set -euo pipefail

problems=$SHARED/planning/problems
judge() {
    "$SHARED/planning/judge.py" --run "$(printf %q "$SLOTWISE") plan {} --json --policy $1" "$problems"
}

for baseline in fifo backfill; do
    summary=$(judge $baseline | tail -n 1)
    echo "$baseline $summary"
done
judge horizon | awk '{ print } /^of best: mean/ { good = $4 >= 0.99 && $6 >= 0.96 } END { exit !good }'

name=random-0008-00
optimum=$(awk -F, -v name=$name '$1 == name { print $8 }' "$problems/reference.csv")
target/lint/bin/python benches/solver.py --slotwise "$SLOTWISE" --optimum "$optimum" "$problems/$name.json"
