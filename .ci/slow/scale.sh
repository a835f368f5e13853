#!/usr/bin/env bash
# Neither a flood of submissions, a failover under 12,500 nodes nor a million jobs loses a node or touches a job.
set -euo pipefail

cargo bench --locked --package slotwise --bench scale
