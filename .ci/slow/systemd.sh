#!/usr/bin/env bash
# Under a real systemd, the units run a replica, an agent and a backup, and a job outlives a restart and a stop of the
# agent's. It needs Docker and systemd's files, from which it makes a machine with nothing else on it.
set -euo pipefail

[[ -x /lib/systemd/systemd ]] || { apt-get update -qq && apt-get install -qq --yes systemd; }
machine=slotwise-systemd-$$ root=$(mktemp -d)
inside() { docker exec --env SLOTWISE_CONFIG=/etc/slotwise/admin.toml "$machine" "$@"; }
prints() { [[ $("${@:2}" 2>&1) =~ $1 ]]; }
eventually() {
    for _ in {1..60}; do "$@" && return; sleep 1; done
    echo "waited in vain for: $*" >&2
    return 1
}
finish() {
    (($? == 0)) || inside cat /run/units.log || true
    docker rm --force "$machine" >/dev/null
    docker rmi "$machine" >/dev/null
    rm -r "$root"
}
trap finish EXIT

mapfile -t programs < <(realpath --no-symlinks /usr/lib/systemd/systemd /usr/bin/{systemctl,systemd-run,sh,cat,chmod,date,mount,sleep})
mapfile -t libraries < <(ldd "${programs[@]}" "$SLOTWISE" | grep -oP '(?<=\s)/\S+' | sort -u)
chmod 755 "$root"
cp --parents --dereference "${programs[@]}" "${libraries[@]}" "$root"
ln -s usr/bin "$root/bin"
install -D "$SLOTWISE" "$root/usr/local/bin/slotwise"
install -D --mode 644 --target-directory "$root/etc/systemd/system" deploy/systemd/*
for target in sysinit basic default; do printf '[Unit]\nDefaultDependencies=no\n' >"$root/etc/systemd/system/$target.target"; done
mkdir -p "$root"/{etc/slotwise,etc/systemd/system/service.d,tmp,var/lib,var/tmp}
printf '[Service]\nStandardOutput=append:/run/units.log\n' >"$root/etc/systemd/system/service.d/log.conf"
printf '%032x\n' 1 >"$root/etc/machine-id"
printf 'root:x:0:0::/:/bin/sh\nslotwise:x:900:900::/:/bin/sh\n' >"$root/etc/passwd"
printf 'root:x:0:\nslotwise:x:900:\n' >"$root/etc/group"
echo PEERS=ctl1=127.0.0.1:7401 >"$root/etc/slotwise/server.env"
tar --create --directory "$root" . | docker import - "$machine" >/dev/null
docker run --detach --name "$machine" --hostname ctl1 --network none --cap-add SYS_ADMIN --cgroupns private --tmpfs /run \
    --env container=docker "$machine" \
    /bin/sh -c 'mount --make-shared /run && mount -t cgroup2 none /sys/fs/cgroup && exec /usr/lib/systemd/systemd' >/dev/null

inside slotwise init --dir /var/lib/slotwise/replica --api https://localhost:7400 --user root \
    --authority /etc/slotwise/authority.pem --config /etc/slotwise/admin.toml
eventually inside systemctl start slotwise-server
token=$(inside slotwise node token)
inside sh -c "printf '%s\n' REPLICAS=127.0.0.1:7401 'FLAGS=--simulated-gpus 2 --single-user' SLOTWISE_JOIN=$token >/etc/slotwise/agent.env"
inside systemctl start slotwise-agent
eventually prints '1 of 1 ready' inside slotwise status
job=$(inside slotwise submit -- sh -c 'echo $$ >>/tmp/pid; until [ -e /tmp/go ]; do sleep 1; done')
eventually inside sh -c '[ -s /tmp/pid ]'

for action in restart stop start; do
    inside systemctl "$action" slotwise-agent slotwise-server
    [[ $action == stop ]] || inside slotwise run -- sleep 0
    # shellcheck disable=SC2016 # The machine's shell expands it.
    inside sh -c 'read -r pid </tmp/pid && kill -0 "$pid" && echo "$0: the job is still process $pid"' "$action"
done
inside slotwise token create backup --role backup --expires never --config /etc/slotwise/backup.toml
inside systemctl start slotwise-backup
inside sh -c '[ -s /var/backups/slotwise/hour-* ] && : >/tmp/go'
inside slotwise wait "$job"
