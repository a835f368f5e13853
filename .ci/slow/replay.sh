#!/usr/bin/env bash
# On three weeks of real jobs and demand: every schedule is valid, the figures equal the judge's, and the goals are met.
set -euo pipefail

python3 .ci/replay.py "$SLOTWISE" "$SHARED/replay"
