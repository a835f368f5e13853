#!/usr/bin/env bash
# The Python package's types are those of the API. From its installed wheel, it completes a sweep, and follows a job through a
# preemption and a failover.
set -euo pipefail

[[ -v SLOTWISE_CONFIG && ${1-} == inside ]] || exec tests/slurm/on-dev.sh "$0" inside
python3 python/generate_types.py | diff python/slotwise/types.py -
root=$PWD
cd "$(dirname "$SLOTWISE_CONFIG")"
python3 -m venv venv
venv/bin/pip wheel --quiet --disable-pip-version-check "$root/python"
venv/bin/pip install --quiet --disable-pip-version-check slotwise-*.whl
venv/bin/python "$root/examples/sweep.py" | tee sweep.log
[[ $(grep -c 'a flaky data loader' sweep.log) == 3 && $(tail -n 1 sweep.log) == 'best: 7' ]]
venv/bin/python "$root/tests/programs/with_client.py"
