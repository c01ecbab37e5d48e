"""Which GPUs and how many CPU threads each worker gets."""

import os
import re
import sys
from collections.abc import Sequence

import psutil

from hpo.errors import UsageError
from hpo.execution.executors import cgroups

Devices = str | int | Sequence[int | str]
NO_GPU = ""


def environments(workers: int | None, devices: Devices | None, ranks: int | None = None) -> list[dict[str, str]]:
    """The environment of each worker. Workers take the devices in turn, `ranks` at a time."""
    shares = [] if devices is None else _shares(devices, ranks or 1)
    count = workers or len(shares) or 1
    shared = thread_limits(threads_each(count, ranks or 1))
    return [shared | ({_gpu_variable(): shares[i % len(shares)]} if shares else {}) for i in range(count)]


def thread_limits(threads: int) -> dict[str, str]:
    return {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}


def threads_each(count: int, ranks: int = 1) -> int:
    """For `count` workers of `ranks` processes each. No process gets more than the script has asked torch for."""
    share = _cores() // count
    if torch := sys.modules.get("torch"):
        share = min(share, torch.get_num_threads() * ranks)
    return max(share, 1)


def _cores() -> int:
    """Those that this process may use, as a batch scheduler, a container or OMP_NUM_THREADS has narrowed them."""
    cores = int(min(psutil.cpu_count(logical=False) or os.cpu_count() or 1, cgroups.cores()))
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked)) if asked.isdigit() else cores


def _shares(devices: Devices, ranks: int) -> list[str]:
    """The devices of each trial that can run at once, as CUDA_VISIBLE_DEVICES names them."""
    names = _resolve(devices)
    if ranks == 1:
        return names
    if set(names) == {NO_GPU} and "mps" not in str(devices):
        return names[: max(len(names) // ranks, 1)]
    takes_what_there_is = devices in ("all", "auto")
    shares = [names[start : start + ranks] for start in range(0, len(names) - ranks + 1, ranks)]
    is_whole = shares and (takes_what_there_is or not len(names) % ranks)
    if not is_whole or any(len(set(share) - {NO_GPU}) < ranks for share in shares):
        raise UsageError(
            f"ranks={ranks} needs {ranks} different GPUs for each trial, and devices={devices!r} doesn't divide so. "
            f"Give a multiple of {ranks}, or lower ranks.",
            "devices",
        )
    return [",".join(share) for share in shares]


def _resolve(devices: Devices) -> list[str]:
    """Indices count within the GPUs that we can see."""
    if isinstance(devices, int):
        devices = range(devices)
    elif devices in ("all", "auto"):
        devices = range(len(_visible())) or ["cpu" if devices == "auto" else "mps" if _has_mps() else 0]
    elif isinstance(devices, str):
        devices = devices.split(",")
    if not isinstance(devices, Sequence) or not devices:
        raise UsageError(f"devices must be 'all', a count or a list like [0, 1] (got {devices!r}).", "devices")
    return [_one(str(device).strip()) for device in devices]


def _one(device: str) -> str:
    if device in ("mps", "mps:0"):  # a Mac has one, which every process sees
        if not _has_mps():
            raise UsageError("devices has 'mps', but torch finds no Apple GPU here. Write 'auto'.", "devices")
        return NO_GPU
    if device == "cpu":
        return NO_GPU
    if not (match := re.fullmatch(r"(?:cuda:)?(\d+)|cuda", device)):
        raise UsageError(f"devices has {device!r}. Write a GPU as 0 or 'cuda:0', or write 'mps' or 'cpu'.", "devices")
    visible, index = _visible(), int(match[1] or 0)
    if index >= len(visible):
        raise UsageError(
            f"devices asks for GPU {index}, but this process sees {len(visible)} GPUs, counted from 0. "
            f"Check {_gpu_variable()}, or leave devices out.",
            "devices",
        )
    return visible[index]


def _gpu_variable() -> str:
    """ROCm heeds CUDA's too, unless its own is set."""
    return "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"


def _visible() -> list[str]:
    if (listed := os.environ.get(_gpu_variable())) is not None:
        names = [name.strip() for name in listed.split(",")] + [""]
        return names[: min(i for i, name in enumerate(names) if not name or name.startswith("-"))]
    import torch

    return [str(index) for index in range(torch.cuda.device_count())]


def _has_mps() -> bool:
    import torch

    return torch.backends.mps.is_available()
