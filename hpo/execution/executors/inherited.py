"""What a script sets for its whole process, and a trial in another process must see too.

Nothing here imports a library. Its settings are read only if the script has loaded it, and applied once a trial does.
"""

import multiprocessing
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from hpo.execution.executors.imports import once_imported


class Setting(NamedTuple):
    """Both take the module that it belongs to. Its value is plain data."""

    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]


def _called(getter: str, setter: str) -> Setting:
    return Setting(lambda module: attrgetter(getter)(module)(), lambda module, value: attrgetter(setter)(module)(value))


def _attribute(path: str) -> Setting:
    owner, _, name = path.rpartition(".")
    return Setting(attrgetter(path), lambda module, value: setattr(attrgetter(owner)(module), name, value))


def _plain_config(config: Any) -> dict[str, Any]:
    return {name: value for name, value in config.get_config_copy().items() if isinstance(value, int | float | str)}


def _change_config(config: Any, wanted: dict[str, Any]) -> None:
    config.load_config(dict(wanted.items() - _plain_config(config).items()))


# The older switches for TF32 come first, since they also set the newer ones, and those go from general to particular.
_BACKEND_FLAGS = """
    cudnn.allow_tf32 fp32_precision cudnn.fp32_precision cudnn.conv.fp32_precision cudnn.rnn.fp32_precision
    cuda.matmul.fp32_precision mkldnn.matmul.fp32_precision mkldnn.conv.fp32_precision mkldnn.rnn.fp32_precision
    cuda.matmul.allow_fp16_reduced_precision_reduction cuda.matmul.allow_bf16_reduced_precision_reduction
    cuda.matmul.allow_fp16_accumulation cudnn.enabled cudnn.benchmark cudnn.benchmark_limit cudnn.deterministic
    mkldnn.enabled mkldnn.deterministic opt_einsum.enabled opt_einsum.strategy quantized.engine
""".split()  # noqa: SIM905

_TORCH = [
    Setting(
        lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
    ),
    # Without its index: a worker sees its own GPU as the first.
    Setting(lambda torch: torch.get_default_device().type, lambda torch, kind: torch.set_default_device(kind)),
    Setting(
        lambda torch: (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        lambda torch, modes: torch.use_deterministic_algorithms(modes[0], warn_only=modes[1]),
    ),
    Setting(
        lambda torch: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda torch, modes: torch.set_anomaly_enabled(*modes),
    ),
    _called("is_grad_enabled", "set_grad_enabled"),
    _called("get_float32_matmul_precision", "set_float32_matmul_precision"),
    _called("multiprocessing.get_sharing_strategy", "multiprocessing.set_sharing_strategy"),
    _called("backends.mha.get_fastpath_enabled", "backends.mha.set_fastpath_enabled"),
    *(
        _called(f"backends.cuda.{kernel}_sdp_enabled", f"backends.cuda.enable_{kernel}_sdp")
        for kernel in ("flash", "mem_efficient", "math", "cudnn")
    ),
    *(_attribute(f"backends.{flag}") for flag in _BACKEND_FLAGS),
]

SETTINGS: dict[str, list[Setting]] = {
    "sys": [
        Setting(lambda _: list(sys.argv), lambda _, arguments: setattr(sys, "argv", arguments)),
        _called("getrecursionlimit", "setrecursionlimit"),
    ],
    "multiprocessing": [
        Setting(
            lambda _: multiprocessing.get_start_method(allow_none=True),
            lambda _, method: multiprocessing.set_start_method(method, force=True),
        )
    ],
    "numpy": [Setting(lambda _: np.geterr(), lambda _, handling: np.seterr(**handling))],
    "torch": _TORCH,
    "torch._dynamo.config": [Setting(_plain_config, _change_config)],
    "torch._inductor.config": [Setting(_plain_config, _change_config)],
    "sklearn": [Setting(lambda sklearn: sklearn.get_config(), lambda sklearn, config: sklearn.set_config(**config))],
}


class Inherited:
    """A snapshot of this process's settings."""

    def __init__(self) -> None:
        loaded = {name: module for name in SETTINGS if (module := sys.modules.get(name))}
        self._values = {name: [_read(each, module) for each in SETTINGS[name]] for name, module in loaded.items()}
        # A category goes by its name, since unpickling the class would import its library.
        filters: Any = warnings.filters
        self._filters: list[Any] = [
            (action, message, (category.__module__, category.__qualname__), *place)
            for action, message, category, *place in filters
            if isinstance(category, type)
        ]

    def apply(self) -> None:
        for name, values in self._values.items():
            once_imported(name, partial(_write, SETTINGS[name], values))
        for name in {module for _, _, (module, _), *_ in self._filters}:
            once_imported(name, self._filter_warnings)

    def _filter_warnings(self, _: ModuleType) -> None:
        ours: list[Any] = [
            (action, message, category, *place)
            for action, message, (module, name), *place in self._filters
            if (category := getattr(sys.modules.get(module), name, None))
        ]
        others = [each for each in warnings.filters if each not in ours]
        warnings.resetwarnings()
        warnings.filters.extend(ours + others)  # type: ignore[attr-defined]


def _read(setting: Setting, module: ModuleType) -> Any:
    """None for what this build lacks, and for an older TF32 switch, which torch won't read once a newer one is set."""
    with suppress(AttributeError, RuntimeError):
        return setting.read(module)
    return None


def _write(settings: list[Setting], values: list[Any], module: ModuleType) -> None:
    for setting, value in zip(settings, values, strict=True):
        if value is not None and value != _read(setting, module):
            setting.write(module, value)
