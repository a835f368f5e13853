#!/usr/bin/env bash
# The manual's own commands set up five hosts in network namespaces. A user logs in and runs a gang, certificates renew,
# a node is revoked with the other's job untouched, and a leaver loses access.
set -euo pipefail

command -v ip >/dev/null || { apt-get update -qq && apt-get install -qq --yes iproute2; }
unshare --net python3 tests/hosts/check.py "$SLOTWISE" docs/operations.md
