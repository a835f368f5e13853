#!/usr/bin/env bash
# llama.cpp's server behind the gateway answers every request, streams too, through scaling, rollouts, a drain and failovers.
set -euo pipefail

serving=$PWD/target/serving
[[ -x $serving/bin/llama-server ]] ||
    micromamba create --yes --quiet --prefix "$serving" --channel conda-forge traefik 'llama.cpp=*=cpu*'
[[ -x $serving/venv/bin/pip ]] || python3 -m venv "$serving/venv"
"$serving/venv/bin/pip" install --quiet --disable-pip-version-check gguf
"$serving/venv/bin/python" tests/programs/random_model.py "$serving/random.gguf"
PATH=$PATH:$serving/bin python3 -B tests/serving/llama.py "$serving/random.gguf"
