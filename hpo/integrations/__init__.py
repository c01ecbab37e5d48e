"""hpo inside the tools that people already use. Each module needs its own extra."""

import importlib
from importlib.util import find_spec
from typing import Any


def __getattr__(name: str) -> Any:
    """So that `import hpo` is enough for `hpo.integrations.optuna.tune`."""
    if name.isidentifier() and find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
