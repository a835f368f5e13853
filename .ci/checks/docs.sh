#!/usr/bin/env bash
# The commands in the README and in docs/ work. Those that cannot run here are at least known to the parser.
set -euo pipefail

exec python3 tests/docs/manual.py "$SLOTWISE"
