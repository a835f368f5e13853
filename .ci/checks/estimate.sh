#!/usr/bin/env bash
# On the public training runs: five-fold, as good as gradient boosting and with a calibrated p90; with no history,
# better than 6 x parameters x tokens at 45% of peak. The quantization priors land within the published times.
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

# One time is published for bitsandbytes, so its spread is that of all the tools that only round weights.
while read -r method published_as; do
    "$SLOTWISE" estimate --method "$method" --params-b 8 --gpus 1 --gpu-type A100 --json |
        python3 -c '
import csv, json, re, sys
method, pattern, table = sys.argv[1:]
rows = csv.DictReader(open(table, encoding="utf-8"))
published = [float(row["runtime_s"]) for row in rows if row["params_b"] == "8" and re.search(pattern, row["method"])]
prior = json.load(sys.stdin)["estimates"][0]["p50_s"]
print(f"{method}: {prior:.0f} s, published {min(published):.0f} to {max(published):.0f} s")
sys.exit(not min(published) <= prior <= max(published))
' "$method" "$published_as" "$SHARED/data/runtimes-quantization.csv"
done <<'METHODS'
awq AWQ
gptq GPTQ
bitsandbytes bnb|quanto|torchao|RTN.*Weights only
METHODS
