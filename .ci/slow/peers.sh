#!/usr/bin/env bash
# Slotwise beside Slurm and etcd. A killed or paused leader is replaced in at most half the time that etcd needs, and the
# same timers hold no election on busy cores or over slow links.
set -euo pipefail

cargo bench --locked --package slotwise --bench peers -- "$SHARED/peers" |
    awk '{ print } /the leader to the next write/ { quick += 2 * $(NF - 1) <= $NF } END { exit quick != 2 }'
cargo bench --locked --package slotwise --bench elections |
    awk '{ print } /: 0 elections/ { calm++ } END { exit calm != 2 }'
