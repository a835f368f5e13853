#!/usr/bin/env bash
# One round of every kind of fault breaks no promise.
set -euo pipefail

"$SLOTWISE" chaos run everything --seed 1
