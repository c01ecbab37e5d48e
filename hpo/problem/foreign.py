"""Recognises an objective that was written for Optuna, to say where it runs."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from hpo.errors import UsageError
from hpo.problem.objective import Objective

FOR_OPTUNA = (
    "this objective looks written for Optuna: it gets its parameters from the trial. It runs unchanged, with no "
    "space, under hpo.integrations.optuna.tune(objective, direction=..., trials=...)."
)


def refuse_optuna(objective: Callable[..., Any], space: Any) -> None:
    """It takes none of the space's parameters, and either takes a trial or calls a `suggest_` method."""
    if isinstance(objective, Objective):
        return
    arguments: Mapping[str, inspect.Parameter] = {}
    with suppress(TypeError, ValueError):  # it is no function, which a later check explains
        arguments = inspect.signature(objective).parameters
    names = {*space, "config"} if isinstance(space, Mapping) else {"config"}
    if any(name in names or argument.kind is argument.VAR_KEYWORD for name, argument in arguments.items()):
        return
    called = objective.__code__.co_names if inspect.isfunction(objective) else ()
    required = [name for name, argument in arguments.items() if argument.default is argument.empty]
    if required == ["trial"] == list(arguments)[:1] or any(name.startswith("suggest_") for name in called):
        raise UsageError(FOR_OPTUNA, "objective")
