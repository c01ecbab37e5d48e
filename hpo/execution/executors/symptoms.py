"""What an error from a run says of its cause. Libraries give these errors no types of their own, only words."""

import re
import sys
import traceback
from pathlib import Path

_NO_MEMORY = re.compile(
    r"out of memory|allocate memory|not enough memory|bad_alloc|status_alloc_failed|allocation_failed", re.IGNORECASE
)
_TAKEN = re.compile(r"when memory runs out|address already in use|busy or unavailable", re.IGNORECASE)
_DEVICE_ERROR = re.compile(r"\b(CUDA|HIP)( driver)? error|(CU|HIP)\w+_STATUS_|device-side assert|illegal memory access")
_PEER_LOST = re.compile(r"gloo/transport|remote process exited|Connection (closed|reset) by peer")


def is_out_of_memory(error: BaseException) -> bool:
    is_named_so = isinstance(error, MemoryError) or "memoryerror" in type(error).__name__.lower()
    return is_named_so or bool(_NO_MEMORY.search(str(error)))


def is_crowded_out(error: BaseException) -> bool:
    """Whether waiting runs may hold what this one lacked: memory or, as frozen programs do, a port or a GPU."""
    return is_out_of_memory(error) or bool(_TAKEN.search(str(error)))


def is_device_error(description: str) -> bool:
    """Whether it may have left the process's GPU unusable. To replace a sound process costs only its start."""
    return bool(_DEVICE_ERROR.search(description))


def has_lost_its_gpu() -> bool:
    """After a device-side assert or an illegal access, every call to CUDA in this process fails."""
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def is_peer_lost(description: str) -> bool:
    """Whether a rank failed only because another had gone."""
    return bool(_PEER_LOST.search(description))


class RemoteError(Exception):
    """It was raised in another process, and its message is its description."""


def describe(error: BaseException) -> str:
    """A traceback that starts at the user's own code."""
    if isinstance(error, RemoteError):
        return str(error)
    frames = error.__traceback__
    package = Path(__file__).parents[2]
    while frames and frames.tb_next and Path(frames.tb_frame.f_code.co_filename).is_relative_to(package):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
