"""Where a run computes, in what precision, and with which random numbers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import psutil
import torch


def find_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA where there is one, else the CPU. Any other device must be there."""
    device = _named(name)
    return torch.device("cuda", torch.cuda.current_device()) if device == torch.device("cuda") else device


def off_the_gpu(name: str) -> str:
    """For the search's own work. Its workers may have been given other GPUs, and the first may be someone else's."""
    return "cpu" if _named(name).type == "cuda" else name


def _named(name: str | torch.device) -> torch.device:
    """It takes no memory on any GPU."""
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "auto":
        name = "cuda" if count else "cpu"
    kind, _, index = str(name).partition(":")
    if kind == "cpu":
        return torch.device("cpu")
    gpus = [f"cuda:{i}" for i in range(count)] + ["mps:0"] * torch.backends.mps.is_available()
    if f"{kind}:{index or 0}" in gpus:
        return torch.device("mps:0" if kind == "mps" else name)  # as its tensors name it
    raise ValueError(
        f"device {str(name)!r} is not available: this machine has {', '.join(['cpu', *gpus])}. Use device: auto."
    )


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def precise(tensor: torch.Tensor) -> torch.Tensor:
    """In the widest floats that its device has, for a long sum."""
    return tensor.double() if has_float64(tensor.device) else tensor.float()


def moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    is_too_wide = tensor.dtype == torch.float64 and not has_float64(device)
    return (tensor.float() if is_too_wide else tensor).to(device)


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def autocast(device: torch.device, precision: str) -> AbstractContextManager:
    # Cached casts would go stale as the weights change within the context.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16", cache_enabled=False)


@contextmanager
def cuda_flags(precision: str) -> Iterator[None]:
    """Repeatable convolutions, and TF32 in matrix products if asked for. Other flags stay as they are."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    with ExitStack() as undo:
        undo.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
        cudnn.deterministic = True
        if precision == "tf32" and matmul.fp32_precision != "tf32":
            # The older switch sets the newer too. If they disagree, torch.compile raises as it reads the older.
            undo.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            undo.callback(setattr, matmul, "allow_tf32", False)
            matmul.allow_tf32 = True
        yield


class RandomStream:
    """A run's own state for torch's global generators, so that interleaved runs cannot affect each other."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.gpus = [] if device.type == "cpu" else [device]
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
        current = [torch.get_rng_state(), *(torch.get_device_module(gpu).get_rng_state(gpu) for gpu in self.gpus)]
        torch.set_rng_state(self.states[0])
        for gpu, state in zip(self.gpus, self.states[1:], strict=True):
            torch.get_device_module(gpu).set_rng_state(state, gpu)
        self.states = current


@contextmanager
def run_state(random: RandomStream, device: torch.device, precision: str) -> Iterator[None]:
    """A run's own random numbers and precision, whatever mode the caller is in."""
    with random.active(), torch.autocast(device.type, enabled=False), cuda_flags(precision):
        yield
