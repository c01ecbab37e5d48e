"""The numerical settings that our own work needs, whatever the caller's are, and only while it lasts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.optimize  # noqa: F401  (loads SciPy's BLAS before the thread pools are listed)
import torch
from threadpoolctl import ThreadpoolController

from hpo.threads import one_thread


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def isolated() -> Iterator[None]:
    """The CPU, gradients on, no autocast, and one thread, which is the fastest for matrices this small."""
    with ExitStack() as stack:
        stack.enter_context(one_thread())
        if torch.get_default_device().type != "cpu":  # entering a device slows every call beneath it
            stack.enter_context(torch.device("cpu"))
        if torch.is_autocast_enabled("cpu"):
            stack.enter_context(torch.autocast("cpu", enabled=False))
        stack.enter_context(_blas().limit(limits=1))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        yield
