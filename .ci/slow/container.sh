#!/usr/bin/env bash
# Jobs run in an image made from this machine's own programs. It needs root and Docker.
set -euo pipefail

cargo test --locked --workspace --test e2e -- --ignored containers:: | tee /dev/stderr | grep -E 'ok\. [1-9]' > /dev/null
