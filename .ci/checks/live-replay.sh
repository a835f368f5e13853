#!/usr/bin/env bash
# A day of real jobs on 8 nodes, while the leader is killed 10 times and agents 5 times. By the jobs' own records none
# is lost, restarted or run twice, and no GPU has two.
set -euo pipefail

dir=$(mktemp -d)
export SLOTWISE_CONFIG=$dir/client.toml
"$SLOTWISE" dev --dir "$dir" --nodes 8 --gpus 8 &
dev=$!
trap 'kill $dev; wait $dev; rm -r "$dir"' EXIT
until [[ -f $SLOTWISE_CONFIG ]]; do
    kill -0 $dev
    sleep 0.1
done

"$SLOTWISE" replay "$SHARED/replay/jobs.csv" --speed 1000 --until 1d --json >"$dir/report.json" &
replay=$!
for round in {1..10}; do
    sleep 7
    leader=$("$SLOTWISE" status | awk '$1 == "leader" { sub(",", "", $2); print $2 }')
    kill -KILL "$(<"$dir/$leader/pid")"
    if ((round % 2 == 0)); then kill -KILL "$(<"$dir/node-$((round / 2))/pid")"; fi
done
kill -0 $replay
wait $replay

cat "$dir/report.json"
python3 - "$dir/report.json" <<'PYTHON'
import json, sys
report = json.load(open(sys.argv[1]))
assert report["states"]["succeeded"] >= 100 and set(report["states"]) <= {"succeeded", "cancelled"}
assert report["lost"] == report["restarted"] == report["run_twice"] == report["gpus_double_booked"] == 0
PYTHON
