#!/usr/bin/env bash
# At least 1,000 faults over at least 50 seeds break no promise, and a release build has no planted bug.
# Runs mostly sleep, so several go side by side.
set -euo pipefail

dir=$(mktemp -d)
trap 'rm -r "$dir"' EXIT

mapfile -t scenarios < <("$SLOTWISE" chaos list | awk 'NR > 1 { print $1 }')
# shellcheck disable=SC2016
for seed in $(seq 1 100); do
    if ((seed % 7 < 4)); then echo "${scenarios[seed % ${#scenarios[@]}]}" "$seed"; else echo everything "$seed"; fi
done | dir=$dir xargs -P "${SIDE_BY_SIDE:-7}" -L 1 sh -c '"$SLOTWISE" chaos run "$0" --seed "$1" --json >"$dir/$1.json" || true'

python3 - "$dir" <<'PYTHON'
import collections, json, pathlib, statistics, sys
reports = [json.loads(path.read_text()) for path in pathlib.Path(sys.argv[1]).iterdir()]
failed = [report for report in reports if not report["passed"]]
for report in failed:
    print(report["repeat"], report["folder"], *(line for check in report["checks"] for line in check["breaches"]), sep="\n  ")
traffic = sum((collections.Counter(report["traffic"]) for report in reports), collections.Counter())
failovers = [seconds for report in reports for seconds in report["failovers_s"]]
print(f"{len(reports)} seeds, {len(failed)} failed, the longest in {max(report['took_s'] for report in reports):.0f} s")
print(dict(traffic), dict(collections.Counter(event["kind"] for report in reports for event in report["timeline"])), sep="\n")
print(f"{len(failovers)} failovers: median {statistics.median(failovers):.2f} s, longest {max(failovers):.2f} s")
assert not failed and len(reports) >= 50 and traffic["faults"] >= 1000
PYTHON

if grep --quiet SLOTWISE_PLANTED_BUG "$SLOTWISE"; then
    echo "$SLOTWISE has the planted bugs in it" >&2
    exit 1
fi
