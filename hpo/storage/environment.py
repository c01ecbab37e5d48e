"""Where a call ran, and with which versions: stored with it, so that a result can be traced."""

import os
import platform
import sys
from functools import cache
from typing import Any


def describe() -> dict[str, Any]:
    cores = os.environ.get("OMP_NUM_THREADS") or str(os.cpu_count())
    return {"host": platform.node(), "pid": os.getpid(), "cores": cores, "device": device(), "versions": _versions()}


def device() -> str:
    """A GPU shows only once a run has used it."""
    torch = sys.modules.get("torch")
    return torch.cuda.get_device_name() if torch and torch.cuda.is_initialized() else f"{platform.machine()} CPU"


@cache
def _versions() -> dict[str, str]:
    from importlib import metadata  # slow to import, and only a call that writes needs it

    packages = ("hpo-torch", "torch", "gpytorch", "numpy")
    found = {name: package.version for name in packages for package in metadata.distributions(name=name)}
    return found | {"python": platform.python_version()}
