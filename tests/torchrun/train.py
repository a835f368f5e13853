"""Stands in for a training run: an all-reduce at each step, and a slow checkpoint at SIGTERM.

It ends once the file `finish` exists. Every rank checks its running total at every step, so a step that was lost or
repeated across a restart shows.
"""

import json
import os
import signal
import threading
import time
from pathlib import Path

import torch  # type: ignore[import-not-found]
import torch.distributed as dist  # type: ignore[import-not-found]

# Twice as long as torchrun waits for its workers unless it is told otherwise.
CHECKPOINT_S = int(os.environ.get("CHECKPOINT_S", "60"))

stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()

checkpoint = Path("checkpoint.json")
step, total = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, 0)
print(f"attempt {os.environ['SLOTWISE_ATTEMPT']}: rank {rank} of {world} begins at step {step}", flush=True)

stop = finish = 0
while not (stop or finish):
    # The ranks agree on when to end through the same all-reduce, since each is signalled at its own moment.
    values = torch.tensor([(rank + 1) * (step + 1), int(stopping.is_set()), int(Path("finish").exists())])
    dist.all_reduce(values)
    gained, stop, finish = values.tolist()
    step, total = step + 1, total + 2 * gained // (world * (world + 1))
    assert 2 * total == step * (step + 1)
    if rank == 0:
        print(f"step {step}", flush=True)
    time.sleep(0.2)

if stop and rank == 0:
    time.sleep(CHECKPOINT_S)
    checkpoint.write_text(json.dumps([step, total]))
    print(f"saved step {step}", flush=True)
dist.barrier()
dist.destroy_process_group()
raise SystemExit(1 if stop else 0)
