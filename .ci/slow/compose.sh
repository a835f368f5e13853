#!/usr/bin/env bash
# The Compose deployment keeps its jobs' processes through a real partition and a rolling restart. It needs Docker, and
# pulls nothing: the base image is this machine's shell and C library.
set -euo pipefail

export COMPOSE_PROJECT_NAME=slotwise-check-$$ COMPOSE_FILE=deploy/compose.yaml SLOTWISE_IMAGE=slotwise-check-$$
base=$SLOTWISE_IMAGE-base network=${COMPOSE_PROJECT_NAME}_default

compose() { if docker compose version &>/dev/null; then docker compose "$@"; else docker-compose "$@"; fi; }
container() {
    docker ps --all --quiet --filter "label=com.docker.compose.project=$COMPOSE_PROJECT_NAME" \
        --filter "label=com.docker.compose.service=$1"
}
inside() { docker exec "$(container "$1")" "${@:2}"; }
slotwise() { inside admin slotwise "$@"; }
leader() { slotwise status | awk -F '[ ,]+' '$1 == "leader" { print $2 }'; }
prints() { [[ $("${@:2}" 2>&1) =~ $1 ]]; }
is_sound() { slotwise doctor &>/dev/null && [[ $(slotwise status | grep -cE '(leader|follower) +yes') == 3 ]]; }
eventually() {
    for _ in {1..90}; do "$@" && return; sleep 1; done
    echo "waited in vain for: $*" >&2
    return 1
}
finish() {
    (($? == 0)) || compose logs --tail 20
    compose down --volumes --timeout 1 &>/dev/null
    docker rmi "$SLOTWISE_IMAGE" "$base" >/dev/null
}
trap finish EXIT

programs=(/bin/sh /bin/cat /bin/sleep)
mapfile -t libraries < <(ldd "${programs[@]}" "$SLOTWISE" | grep -oP '(?<=\s)/\S+' | sort -u)
tar --create --dereference --hard-dereference --directory / "${programs[@]#/}" "${libraries[@]#/}" |
    docker import --change 'ENV PATH=/usr/local/bin:/bin' - "$base" >/dev/null
docker build --quiet --file deploy/Dockerfile --tag "$SLOTWISE_IMAGE" \
    --build-arg "BASE=$base" --build-arg "BINARY=${SLOTWISE#"$PWD"/}" .
compose up --detach
eventually prints '2 of 2 ready' slotwise status
eventually is_sound

# shellcheck disable=SC2016 # The job's shell expands these.
hold='echo "$SLOTWISE_NODE $$" >>pids; until [ -e go ]; do sleep 1; done'
jobs=("$(slotwise submit --nodes 2 --gpus 2 -- sh -c "$hold")" "$(slotwise submit --resumable -- sh -c "$hold")")
eventually prints '(node-. [0-9]+.?){3}' inside admin cat pids
pids=$(inside admin cat pids)
undisturbed() {
    [[ $(inside admin cat pids) == "$pids" ]]
    while read -r node pid; do inside "$node" sh -c "kill -0 $pid"; done <<<"$pids"
    slotwise run -- sh -c : 2>/dev/null
    echo "$1: the same three processes run, and a new job does too"
}

old=$(leader)
for cut in "$old" node-2; do docker network disconnect "$network" "$(container "$cut")"; done
eventually prints 'node-2 +silent' slotwise nodes
new=$(leader)
[[ -n $new && $new != "$old" ]]
undisturbed "with $old and node-2 cut off, and $new leading"
for cut in "$old" node-2; do docker network connect --alias "$cut" "$network" "$(container "$cut")"; done
eventually is_sound
undisturbed "after the partition"

for replica in replica-{1,2,3}; do
    compose up --detach --no-deps --force-recreate "$replica"
    eventually is_sound
done
for node in node-{1,2}; do
    agent=$(inside "$node" cat /agent/pid)
    inside "$node" sh -c "kill $agent"
    eventually inside "$node" sh -c "[ \$(cat /agent/pid) != $agent ]"
done
undisturbed "after a rolling restart"

inside admin sh -c ': >go'
slotwise wait "${jobs[@]}"
for job in "${jobs[@]}"; do prints '"attempt": 1,' slotwise show "$job" --json; done
