#!/usr/bin/env bash
# A killed or paused leader is replaced in at most half the time that etcd needs in the same run, and the same timers
# hold no election on busy cores or over slow links.
set -euo pipefail

cargo bench --locked --package slotwise --bench failover -- "$SHARED/peers/etcd-failover.sh" "$PWD/target/etcd" | awk '
    { print }
    /^leader killed/ { killed = $4 }
    /^leader paused/ { paused = $4 }
    /^SIGKILL/ { etcd_killed = 1000 * $6 }
    /^SIGSTOP/ { etcd_paused = 1000 * $6 }
    /: 0 elections/ { calm++ }
    END { exit !(killed > 0 && 2 * killed <= etcd_killed && paused > 0 && 2 * paused <= etcd_paused && calm == 2) }'
