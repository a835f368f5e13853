"""A sweep of twelve tasks and its evaluation. Three tasks fail the first time, and one call completes it all."""

import sys

from slotwise import Client

TRAIN = """
import os, sys
index, attempt = int(os.environ["SLOTWISE_ARRAY_INDEX"]), int(os.environ["SLOTWISE_ATTEMPT"])
if index % 4 == 0 and attempt == 1:
    sys.exit("a flaky data loader")
open(f"loss-{index}.txt", "w").write(str((index - 7) ** 2))
"""
EVALUATE = "print('best:', min(range(12), key=lambda index: float(open(f'loss-{index}.txt').read())))"

client = Client()
sweep = client.submit([sys.executable, "-c", TRAIN], name="sweep", array="0-11", gpus=1, time_limit="10m", held=True)
evaluation = client.submit([sys.executable, "-c", EVALUATE], name="evaluate", after=[str(sweep)], gpus=0)
client.post("jobs/release", {"jobs": [sweep]})

if not client.wait(sweep):
    for task in client.tasks(sweep):
        if task["state"] != "succeeded":
            print(f"task {task['index']} failed: {client.logs(task['id']).strip()}")
    client.retry(sweep, failed=True)

if not client.wait(evaluation):
    sys.exit(client.job(evaluation)["reason"])
print(client.logs(evaluation), end="")
