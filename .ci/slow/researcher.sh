#!/usr/bin/env bash
# With the real programs: Jupyter through a forwarded port, ssh and scp through the proxy, and a mail and a webhook through a failover.
set -euo pipefail

[[ -x /usr/sbin/sshd ]] || { apt-get update -qq && apt-get install -qq --yes --no-install-recommends openssh-server openssh-client >/dev/null; }
# Only an sshd that root runs needs this.
mkdir -p /run/sshd
venv=$PWD/target/researcher
[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check jupyter-server ipykernel websocket-client aiosmtpd
PATH=$venv/bin:$PATH PYTHONPATH=tests/serving python3 -B tests/programs/researcher.py
