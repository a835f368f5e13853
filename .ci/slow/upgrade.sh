#!/usr/bin/env bash
# A busy control plane of the last release is upgraded by the manual's steps, under that release's command line. No job
# restarts, nothing stored is lost, and writes pause for at most 5 s. The first two also hold while processes are killed.
set -euo pipefail

released=75c84e57420d84897c123c15814871e15b671e43
folder=$PWD/target/released/$released
if [[ ! -x $folder/slotwise ]]; then
    mkdir -p "$folder/source"
    git archive $released | tar --extract --directory "$folder/source"
    cargo build --locked --manifest-path "$folder/source/Cargo.toml" --package slotwise
    mv "$folder/source/target/debug/slotwise" "$folder/slotwise"
    rm -r "$folder/source"
fi
python3 tests/upgrade/rolling.py "$folder/slotwise" "$SLOTWISE" 100
