#!/usr/bin/env bash
# The manual's own commands set up five hosts in network namespaces. A user logs in and runs a gang, certificates renew,
# a node is revoked with the other's job untouched, and a leaver loses access.
set -euo pipefail

unshare --net python3 tests/hosts/five_hosts.py "$SLOTWISE" docs/operations.md
