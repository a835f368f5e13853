#!/bin/sh
# A stand-in for training: it takes ten minutes, saves a checkpoint when it is told to stop, and resumes from it.
checkpoint="${TMPDIR:-/tmp}/slotwise-example-$SLOTWISE_USER-$SLOTWISE_JOB_ID-$SLOTWISE_NODE_RANK"
step=0
if [ "$SLOTWISE_ATTEMPT" -gt 1 ] && [ -f "$checkpoint" ]; then step=$(cat "$checkpoint"); fi
trap 'echo "$step" > "$checkpoint"; echo "saved at step $step"; exit 1' TERM

echo "starting from step $step on $SLOTWISE_NODE"
while [ "$step" -lt 600 ]; do
    sleep 1 &
    wait $!
    step=$((step + 1))
done
rm -f "$checkpoint"
