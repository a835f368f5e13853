#!/usr/bin/env bash
# On the public training runs: five-fold, as good as gradient boosting and with a calibrated p90; with no history,
# better than 6 x parameters x tokens at 45% of peak.
set -euo pipefail

"$SLOTWISE" estimate --history "$SHARED/data/runtimes-training.csv" --backtest --json |
    python3 -c '
import json, sys
scores = json.load(sys.stdin)
for folds in ("by_run", "by_model", "no_history"):
    print("{}: median error {median_error:.3f}, p90 {p90_error:.3f}, p90 covers {p90_coverage:.1%}".format(folds, **scores[folds]))
learned, prior = scores["by_run"], scores["no_history"]
sys.exit(not (
    learned["median_error"] <= 0.05 and learned["p90_error"] <= 0.13 and 0.85 <= learned["p90_coverage"] <= 0.95
    and prior["median_error"] < 0.215 and prior["p90_error"] < 0.848
))
'
