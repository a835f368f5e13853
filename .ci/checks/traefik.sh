#!/usr/bin/env bash
# Real HTTP replicas behind a real Traefik lend their trough and take it back, through a failover, and no request fails.
set -euo pipefail

[[ -x target/traefik/bin/traefik ]] || micromamba create --yes --quiet --prefix "$PWD/target/traefik" --channel conda-forge traefik
python3 -B tests/serving/own_traefik.py "$PWD/target/traefik/bin/traefik"
