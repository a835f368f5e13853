"""Prints the tasks a second of one HyperQueue job of trivial tasks, on four workers of 8 cores, with no journal.

    python hyperqueue_array.py TASKS

Its server listens on every interface, so `peers.rs` runs this in a network namespace that has only loopback.
"""

import importlib
import sys
import tempfile
import time

# Only the benchmark installs it.
hq = importlib.import_module("hyperqueue")
WorkerConfig = importlib.import_module("hyperqueue.cluster").WorkerConfig


def main(tasks: int) -> None:
    with tempfile.TemporaryDirectory() as folder, hq.LocalCluster(server_dir=folder) as cluster:
        for _ in range(4):
            cluster.start_worker(WorkerConfig(cores=8))
        client = cluster.client()
        # The first round waits for the workers.
        for count in (100, tasks):
            job = hq.Job(default_workdir=folder)
            for _ in range(count):
                job.program(["true"], stdout=None, stderr=None)
            began = time.monotonic()
            failed = client.connection.wait_for_jobs((client.submit(job).id,), lambda _: None)
            took = time.monotonic() - began
            if failed:
                sys.exit("tasks failed")
        print(tasks / took)


if __name__ == "__main__":
    main(int(sys.argv[1]))
