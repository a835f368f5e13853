# Three replicas and two nodes with simulated GPUs, on the image from deploy/Dockerfile.
#   docker compose --file deploy/compose.yaml up --detach
#   docker compose --file deploy/compose.yaml exec admin slotwise run --gpus 2 -- printenv CUDA_VISIBLE_DEVICES

x-shell: &shell
  image: ${SLOTWISE_IMAGE:-slotwise}
  entrypoint: [sh, -ec]
  init: true

x-replica: &replica
  <<: *shell
  restart: unless-stopped
  depends_on:
    found: { condition: service_completed_successfully }
  command:
    - >-
      exec slotwise server --name "$$NAME" --dir /data --authority /authority/authority.pem
      --api 0.0.0.0:7400 --rpc 0.0.0.0:7401 --log-format json
      --peer replica-1=replica-1:7401,replica-2=replica-2:7401,replica-3=replica-3:7401

# The container is the machine: its jobs end with it. To restart only the agent, end the process in /agent/pid.
x-node: &node
  <<: *shell
  restart: unless-stopped
  command:
    - |
      until [ -s /join/token ]; do sleep 1; done
      while :; do
          SLOTWISE_JOIN=$$(cat /join/token) slotwise agent --name "$$NAME" --address "$$NAME" --dir /agent \
              --replica replica-1:7401,replica-2:7401,replica-3:7401 --single-user --simulated-gpus 8 --log-format json &
          echo $$! >/agent/pid
          wait $$! || sleep 1
      done

services:
  found:
    <<: *shell
    volumes: [replica-1:/data, authority:/authority, admin:/admin]
    command:
      - >-
        [ -e /authority/authority.pem ] || slotwise init --dir /data --authority /authority/authority.pem
        --config /admin/client.toml --user root --api replica-1:7400,replica-2:7400,replica-3:7400

  replica-1:
    <<: *replica
    environment: { NAME: replica-1 }
    volumes: [replica-1:/data, authority:/authority:ro]
  replica-2:
    <<: *replica
    environment: { NAME: replica-2 }
    volumes: [replica-2:/data, authority:/authority:ro]
  replica-3:
    <<: *replica
    environment: { NAME: replica-3 }
    volumes: [replica-3:/data, authority:/authority:ro]

  # Lets the nodes in, and then stays for `exec`. Its folder is on the nodes too, as jobs need.
  admin:
    <<: *shell
    restart: unless-stopped
    depends_on:
      found: { condition: service_completed_successfully }
    environment: { SLOTWISE_CONFIG: /admin/client.toml }
    working_dir: /shared
    volumes: [admin:/admin, join:/join, shared:/shared]
    command:
      - |
        umask 077
        until [ -s /join/token ]; do slotwise node token >/join/token || sleep 1; done
        exec sleep infinity

  node-1:
    <<: *node
    environment: { NAME: node-1 }
    volumes: [node-1:/agent, join:/join:ro, shared:/shared]
  node-2:
    <<: *node
    environment: { NAME: node-2 }
    volumes: [node-2:/agent, join:/join:ro, shared:/shared]

volumes:
  admin:
  authority:
  join:
  node-1:
  node-2:
  replica-1:
  replica-2:
  replica-3:
  shared:
