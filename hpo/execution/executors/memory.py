"""How much memory waiting runs may hold."""

import gc
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any

import psutil

from hpo.execution.executors import cgroups

SHARE = 0.25  # the rest is for the next run, which may be far larger than any so far


class Headroom:
    def __init__(self) -> None:
        self._at_start = _free_bytes()
        self._process = psutil.Process()  # making one costs more than asking it
        self._held = _held_bytes(self._process)

    def reclaim(self) -> None:
        """A model in a reference cycle outlives its run. A full collection is slow, so look first."""
        if _held_bytes(self._process) > self._held + 50e6:
            gc.collect()
            self._held = _held_bytes(self._process)

    def enough(self) -> bool:
        return _free_bytes() >= (1 - SHARE) * self._at_start and _gpu_share() <= SHARE


class ProgramHeadroom(Headroom):
    """For frozen programs and paused ranks. Their memory is not this process's, so torch can't be asked about it."""

    def __init__(self) -> None:
        super().__init__()
        self._gpus_at_start = _free_on_gpus()

    def enough(self) -> bool:
        held = 0
        for child in self._process.children(recursive=True):
            with suppress(psutil.Error):
                held += child.memory_info().rss
        gpus = zip(_free_on_gpus() if self._gpus_at_start else [], self._gpus_at_start, strict=False)
        return super().enough() and held <= SHARE * self._at_start and all(f >= (1 - SHARE) * at for f, at in gpus)


def _free_bytes() -> float:
    return min(psutil.virtual_memory().available, cgroups.free_bytes())


def _held_bytes(process: psutil.Process) -> float:
    return process.memory_info().rss + (cuda.memory_allocated() if (cuda := _cuda()) else 0)


def _cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def _gpu_share() -> float:
    if not (cuda := _cuda()):
        return 0.0
    free, total = cuda.mem_get_info()
    # What other workers on this card hold counts too, and what torch merely caches does not.
    return 1 - (free + cuda.memory_reserved() - cuda.memory_allocated()) / total


def _free_on_gpus() -> list[int]:
    """In MiB, for each visible NVIDIA GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        if visible != "":
            answer = subprocess.run(query + [f"--id={visible}"] * bool(visible), capture_output=True, check=True)
            return [int(line) for line in answer.stdout.split()]
    return []
