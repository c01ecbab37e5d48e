"""When to leave PyTorch's threads idle.

Every parallel operation ends by waiting for all its threads. If another program holds one of the cores, each
wait lasts a scheduler's time slice, and a step made of many small operations becomes tens of times slower.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from hpo.threads import one_thread
from hpo.training.data import Batch

SLOW = 2  # a step on all the threads is held up if it takes this many times as long as on one
LONGEST_REST = 20  # in held-up steps, so that finding out whether the cores are free costs a twentieth


def is_tiny(model: nn.Module, inputs: int) -> bool:
    """Whether a step is too small to share out, even if each of its `inputs` numbers met every weight."""
    return inputs * sum(p.numel() for p in model.parameters()) < 2**24


class Pacer:
    """Times the work done on each batch, and does it on one thread while the others are being held up."""

    # Shared by all the runs in the process, as the cores are. No result depends on them.
    rest_until, strikes = 0.0, 0

    def __init__(self) -> None:
        self.alone: list[float] = []  # seconds per example on one thread: twice, as the first is cold

    @contextmanager
    def pacing(self, batches: Iterable[Batch]) -> Iterator[Iterable[Batch]]:
        with ExitStack() as narrowed:
            yield self._paced(batches, narrowed) if torch.get_num_threads() > 1 else batches

    def _paced(self, batches: Iterable[Batch], narrowed: ExitStack) -> Iterator[Batch]:
        for batch in batches:
            start = time.perf_counter()
            is_alone = len(self.alone) < 2 or start < Pacer.rest_until
            if not is_alone:
                narrowed.close()
            elif torch.get_num_threads() > 1:
                narrowed.enter_context(one_thread())
            yield batch
            spent, count = time.perf_counter() - start, len(batch[0])
            if len(self.alone) < 2:
                self.alone.append(spent / count)
            elif not is_alone:
                self._judge(spent, is_held_up=spent / count > SLOW * min(self.alone))

    @staticmethod
    def _judge(spent: float, is_held_up: bool) -> None:
        """One slow step may be a hiccup. The rest grows with each one that follows."""
        Pacer.strikes = min(Pacer.strikes + 1, LONGEST_REST) if is_held_up else 0
        if Pacer.strikes > 1:
            Pacer.rest_until = time.perf_counter() + spent * min(2**Pacer.strikes, LONGEST_REST)
