"""Where a run computes, in what precision, and with which random numbers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import psutil
import torch


def find_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA where there is one, else the CPU. Any other device must be there."""
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "auto":
        name = "cuda" if count else "cpu"
    kind, _, index = str(name).partition(":")
    if kind == "cpu":
        return torch.device("cpu")
    if kind == "cuda" and count and index in ("", *map(str, range(count))):
        return torch.device("cuda", int(index) if index else torch.cuda.current_device())
    present = ", ".join(["cpu", *(f"cuda:{i}" for i in range(count))])
    raise ValueError(f"device {str(name)!r} is not available: this machine has {present}. Use device: auto.")


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def autocast(device: torch.device, precision: str) -> AbstractContextManager:
    # Cached casts would go stale as the weights change within the context.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16", cache_enabled=False)


@contextmanager
def cuda_flags(precision: str) -> Iterator[None]:
    """Repeatable convolutions, and TF32 in matrix products if asked for. Other flags stay as they are."""
    flags: list[tuple[object, str, object]] = [(torch.backends.cudnn, "deterministic", True)]
    if precision == "tf32":
        flags.append((torch.backends.cuda.matmul, "fp32_precision", "tf32"))
    with ExitStack() as undo:
        for backend, name, value in flags:
            undo.callback(setattr, backend, name, getattr(backend, name))
            setattr(backend, name, value)
        yield


class RandomStream:
    """A run's own state for torch's global generators, so that interleaved runs cannot affect each other."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.gpus = [device] if device.type == "cuda" else []
        devices = [torch.device("cpu"), *self.gpus]
        self.states = [torch.Generator(d).manual_seed(int(seed)).get_state() for d in devices]

    @contextmanager
    def active(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        current = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, self.gpus)]
        torch.set_rng_state(self.states[0])
        for gpu, state in zip(self.gpus, self.states[1:], strict=True):
            torch.cuda.set_rng_state(state, gpu)
        self.states = current


@contextmanager
def run_state(random: RandomStream, device: torch.device, precision: str) -> Iterator[None]:
    """A run's own random numbers and precision, whatever mode the caller is in."""
    with random.active(), torch.autocast(device.type, enabled=False), cuda_flags(precision):
        yield
