#!/usr/bin/env bash
# The README's first command ends within a minute, with no job interrupted and more of the GPUs used than under FIFO.
set -euo pipefail

timeout 60 "$SLOTWISE" demo | awk '
    { print }
    /^jobs interrupted +0;/ { undisturbed = 1 }
    /^utilization/ { ours = $2 + 0 }
    /^under FIFO/ { fifo = $3 + 0 }
    END { exit !(undisturbed && fifo > 0 && ours > fifo) }'
