#!/usr/bin/env bash
# A bare torchrun on two nodes goes on through a leader's death. Preempted, it takes a minute to save a checkpoint, and
# its next attempt resumes from there.
set -euo pipefail

source .ci/programs.sh
train=$PWD/tests/torchrun/train.py

folder=$(mktemp -d)
cd "$folder"
export SLOTWISE_CONFIG=$folder/dev/client.toml PATH=$PROGRAMS/bin:$PATH GLOO_SOCKET_IFNAME=lo
"$SLOTWISE" dev --dir dev --nodes 2 --gpus 2 &
trap 'kill $!; wait; rm -rf "$folder"' EXIT

await() {
    local deadline=$((SECONDS + 300))
    until "$@"; do
        ((SECONDS < deadline)) || { "$SLOTWISE" logs "$job"; echo "waited in vain for: $*"; exit 1; }
        sleep 0.5
    done
}
lines() { "$SLOTWISE" logs "$job" 2> /dev/null | grep -cE "$1" || true; }
has() { (($(lines "$2") >= $1)); }
field() { python -c "import json, sys; print(json.load(sys.stdin)['$1'])"; }

await test -e "$SLOTWISE_CONFIG"
job=$("$SLOTWISE" submit --nodes 2 --gpus 2 --min-runtime 0 --resumable --grace 120s -- torchrun "$train")
await has 4 'attempt 1: rank . of 4 begins at step 0$'

kill -KILL "$(cat "dev/$("$SLOTWISE" status --json | field leader)/pid")"
await has $(($(lines 'step [0-9]+$') + 20)) 'step [0-9]+$'
[[ $("$SLOTWISE" show "$job" --json | field attempt) == 1 ]]
echo "the all-reduce went on through a failover"

# This can start only once the first attempt has gone, so the checkpoint must be there by then.
saved=$("$SLOTWISE" run --gpus 2 -- python -c "import json; print(json.load(open('checkpoint.json'))[0])")
await has 4 "attempt 2: rank . of 4 begins at step $saved\$"
touch finish
"$SLOTWISE" wait "$job"
((saved >= 20))
echo "it saved step $saved when it was preempted, and resumed from there"

# A flexible gang gives a node to a service, and takes it back.
rm checkpoint.json finish
job=$(CHECKPOINT_S=0 "$SLOTWISE" submit --nodes 1-2 --gpus 2 --min-runtime 0 --resumable --grace 10s -- torchrun "$train")
await has 4 'attempt 1: rank . of 4 begins at step 0$'
echo 'services = [{ name = "chat", command = ["sleep", "600"], max_replicas = 1, withdrawal = "0s" }]' > chat.toml
"$SLOTWISE" apply chat.toml
await has 2 'attempt 2: rank . of 2 begins at step [1-9]'
"$SLOTWISE" delete service chat
await has 4 'attempt 3: rank . of 4 begins at step [1-9]'
touch finish
"$SLOTWISE" wait "$job"
echo "a flexible gang shrank for a service, grew back and finished"
