#!/usr/bin/env bash
# schemathesis finds no crash, and no answer that the OpenAPI description does not allow.
set -euo pipefail

tools=${SCHEMATHESIS:-$PWD/target/schemathesis}
[[ -x $tools/bin/schemathesis ]] || { python3 -m venv "$tools" && "$tools/bin/pip" install --quiet schemathesis; }
config=$PWD/tests/openapi/schemathesis.toml
dir=$(mktemp -d)
cd "$dir"
export SLOTWISE_CONFIG=$dir/client.toml
"$SLOTWISE" init --dir replica --api 127.0.0.74:7400
"$SLOTWISE" server --name one --dir replica --api 127.0.0.74:7400 --rpc 127.0.0.74:7401 2>replica.log &
replica=$!
trap 'kill $replica; rm -r "$dir"' EXIT

# The agent goes away again, so that the jobs which are made up can be queued and none is ever run.
SLOTWISE_JOIN=$("$SLOTWISE" node token) "$SLOTWISE" agent --name node-1 --dir node --replica 127.0.0.74:7401 \
    --simulated-gpus 8 --single-user --with-parent &
agent=$!
until "$SLOTWISE" nodes | grep ready; do kill -0 $agent && sleep 0.2; done
"$SLOTWISE" run -- echo one job has run
kill $agent
echo 'services = [{ name = "chat", command = ["true"], max_replicas = 1 }]' >service.toml
"$SLOTWISE" apply service.toml
token=$("$SLOTWISE" token create fuzz --user schemathesis.admin --role admin)

"$tools/bin/schemathesis" --config-file "$config" run http://127.0.0.74:7400/v1/openapi.json \
    --header "Authorization: Bearer $token" --seed 1 --max-examples "${EXAMPLES:-25}"
if grep panicked replica.log; then exit 1; fi
