"""The global state that a run draws on: random generators and torch's grad mode.

torch is never imported here, so that workers whose objective does without it start in an instant.
"""

import os
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hpo.errors import UsageError
from hpo.execution.executors import imports

_owners: dict[int, Any] = {}  # by process, since a forked one starts with a copy of its parent's lock


class GlobalState:
    """A snapshot of that state."""

    def __init__(self) -> None:
        self.python, self.numpy = random.getstate(), np.random.get_state(legacy=False)
        self.torch = torch = sys.modules.get("torch")
        if torch:
            self.cpu, self.grad = torch.get_rng_state(), torch.is_grad_enabled()
            self.cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
            self.mps = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        if self.torch:
            self.torch.set_rng_state(self.cpu)
            self.torch.cuda.set_rng_state_all(self.cuda)
            if self.mps is not None:
                self.torch.mps.set_rng_state(self.mps)
            self.torch.set_grad_enabled(self.grad)
        elif torch := sys.modules.get("torch"):
            torch.set_grad_enabled(True)


@contextmanager
def entered(state: GlobalState | int) -> Iterator[None]:
    """Gives a run its own state, from a snapshot or a seed, and the caller's back afterwards."""
    callers = GlobalState()

    def seed_torch(torch: Any) -> None:
        torch.manual_seed(state)

    try:
        if isinstance(state, GlobalState):
            state.restore()
        else:
            random.seed(state)
            np.random.seed(state)
            imports.once_imported("torch", seed_torch)  # an objective may import it in its body
        yield
    finally:
        imports.cancel("torch", seed_torch)
        callers.restore()


@contextmanager
def claimed() -> Iterator[None]:
    """For a search whose runs are in this process. One within its objective is fine, since that waits meanwhile."""
    lock = _owners.setdefault(os.getpid(), threading.RLock())
    if not lock.acquire(blocking=False):
        raise UsageError(
            "a search in another thread is training in this process, and the two would draw from the same random "
            "generators. Give each workers=1, or run them one after the other.",
            "workers",
        )
    try:
        yield
    finally:
        lock.release()


def in_unswappable_mode() -> bool:
    """Autocast and inference mode nest through counters and guards that can't be set aside."""
    torch = sys.modules.get("torch")
    if not torch:
        return False
    return torch.is_inference_mode_enabled() or any(map(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu")))
