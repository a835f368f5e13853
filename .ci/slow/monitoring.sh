#!/usr/bin/env bash
# Each alert fires when it should and has a runbook entry, and every metric that the alerts and the dashboard name exists.
set -euo pipefail

promtool=$PWD/target/prometheus/usr/bin/promtool
if [[ ! -x $promtool ]]; then
    mkdir -p target/prometheus
    (cd target/prometheus && apt-get update -qq && apt-get download -qq prometheus && dpkg --extract prometheus_*.deb .)
fi
"$promtool" check config --syntax-only deploy/prometheus/prometheus.yml
"$promtool" test rules deploy/prometheus/alerts_test.yml
python3 tests/deploy/monitoring.py "$SLOTWISE" "$promtool"
