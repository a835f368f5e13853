#!/usr/bin/env bash
# libFuzzer, guided by coverage, finds no input that a parser panics, overflows, hangs or runs out of memory on.
set -euo pipefail

host=$(rustc --print host-tuple)
corpus=target/fuzz/corpus
mkdir -p $corpus
cp Cargo.lock tests/fuzz
RUSTFLAGS="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-trace-compares
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table"
RUSTFLAGS=${RUSTFLAGS//$'\n'/} cargo build --manifest-path tests/fuzz/Cargo.toml --target "$host" --target-dir target/fuzz

seed() { { printf %s "$1" && head -c 1500; } >"$corpus/seed-$1-$((++seeds))"; }
seeds=0
for file in "$SHARED"/data/sacct*; do seed a <"$file"; done
seed s <<<$'time;gpus\n2026-03-01 10:00;1,5\n01.03.2026 10:10;2'
seed b <<<$'#!/bin/sh\n#SBATCH -N2 --gres=gpu:a100:4 -J "a b" # c\n#SBATCH -t 1-2:3:4 --mem=4G -a 0-9%3 -d afterok:1\necho $SLURM_JOB_ID'
seed t <"$SHARED/replay/jobs.csv"
seed m <examples/service.toml
seed p <<<$'vllm:num_requests_running{model="a} b"} 3.0 17\nvllm:num_requests_waiting 1e0\n\n# HELP\nvllm:request_success_total 4'
for value in 1d12h30m 1.5s 2026-03-01T10:00:00+01:00 64GiB 0.5 xid-48 a/b @c 0-9:2,11%3 failed:12 USR1@5m slotwise:node/n1/ff; do printf %s $value | seed v; done
printf 'sw1_a.%032d' 1 | seed k
printf '\0\1a' | seed f

"target/fuzz/$host/debug/slotwise-fuzz" $corpus -seed=1 -max_total_time="${FUZZ_SECONDS:-120}" -max_len=2048 -timeout=20 \
    -malloc_limit_mb=300 -artifact_prefix=target/fuzz/ 2>&1 | tail -n 12
