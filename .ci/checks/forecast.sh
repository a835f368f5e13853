#!/usr/bin/env bash
# With one set of defaults, on each public series: an error at least 7% under the best rival's,
# and a p95 that covers 92% to 98% of the actual values.
set -euo pipefail

while read -r series first_day best_rival; do
    "$SLOTWISE" forecast "$SHARED/data/demand-$series.csv" --backtest --first-day "$first_day" --json |
        python3 -c '
import json, sys
series, rival, score = sys.argv[1], float(sys.argv[2]), json.load(sys.stdin)
error, coverage = score["error"], score["p95_coverage"]
print(f"{series}: error {error:.3f} against {rival}, p95 covers {coverage:.1%}")
sys.exit(error > rival * 0.93 or not 0.92 <= coverage <= 0.98)
' "$series" "$best_rival"
done <<'SERIES'
burstgpt 21 0.235
servegen-m-small 7 0.199
servegen-m-large 7 0.393
SERIES
