"""A client for the Slotwise GPU scheduler. `docs/python.md` in its repository is the manual."""

from .checkpoints import Checkpointer
from .client import Client
from .transport import Refused, Unreachable

__all__ = ["Checkpointer", "Client", "Refused", "Unreachable"]
