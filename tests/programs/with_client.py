"""The Python client and its Checkpointer, through a preemption and the leader's death, on `slotwise dev`."""

import itertools
import os
import signal
import sys
import warnings
from pathlib import Path

from slotwise import Client, Refused

TRAIN = """
import pathlib, time, slotwise
file = pathlib.Path("step")
step = int(file.read_text()) if file.exists() else 0
checkpointer = slotwise.Checkpointer(lambda: file.write_text(str(step)))
print("from", step)
while not pathlib.Path("finish").exists():
    step += 1
    time.sleep(0.05)
    checkpointer.step()
"""

warnings.simplefilter("ignore")
client = Client()
job = client.submit([sys.executable, "-c", TRAIN], nodes=1, min_runtime="0", resumable=True)
output = client.follow(job)
assert next(output).startswith(b"from")

leader = client.get("status")["leader"]
os.kill(int(Path(os.environ["SLOTWISE_CONFIG"]).with_name(leader).joinpath("pid").read_text()), signal.SIGKILL)
assert client.wait(client.submit(["true"], nodes=4, gpus=8))
Path("finish").touch()
assert b"".join(output).endswith(f"from {Path('step').read_text()}\n".encode()) and client.wait(job)
assert client.job(job)["attempts"][0]["saved_at"]
kinds = [event["kind"] for event in itertools.islice(client.events(job), 6)]
assert kinds == ["submitted", "started", "stopping", "requeued", "started", "ended"], kinds
try:
    client.update(job, time_limit="1h")
except Refused as refusal:
    print(f"it resumed at step {Path('step').read_text()}; an update is now refused: {refusal}")
else:
    sys.exit("a job that has ended was updated")
