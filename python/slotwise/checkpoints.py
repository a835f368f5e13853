"""Saving a job's work when it is preempted."""

import os
import signal
import sys
import time
import warnings
from collections.abc import Callable

from .transport import Refused, Transport, Unreachable, own_job

# Training waits for the control plane to be told, and may be in its grace.
PATIENCE_S = 2


class Checkpointer:
    """Call `step` between training steps. It saves every `every_s` seconds, and at SIGTERM it saves and exits.

    Make it in the main thread, once the last checkpoint is loaded. Outside a job it works too, and tells nobody.
    """

    def __init__(self, save: Callable[[], object], every_s: float = 3600) -> None:
        self.save, self.every_s, self.job = save, every_s, own_job()
        self.saved_at = time.monotonic()
        self.is_preempted = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "is_preempted", True))
        self.tell(loaded=True)

    def step(self, agree: Callable[[int], int] = lambda own: own) -> None:
        """The ranks of a gang have to stop at the same step: give an `agree` that returns the highest of all ranks'."""
        urgency = agree(2 if self.is_preempted else int(time.monotonic() - self.saved_at >= self.every_s))
        if urgency:
            self.save()
            self.saved_at = time.monotonic()
            self.tell(loaded=False)
        if urgency == 2:
            sys.exit(128 + signal.SIGTERM)

    def tell(self, loaded: bool) -> None:
        if self.job and os.environ.get("RANK", "0") == "0":
            notice = {"attempt": self.job["attempt"], "loaded": loaded}
            try:
                Transport(self.job["session"]).call("POST", f"jobs/{self.job['job']}/checkpoint", notice, PATIENCE_S)
            except (Refused, Unreachable) as why:
                warnings.warn(f"the control plane was not told of the checkpoint: {why}", stacklevel=3)
