"""The settings that a user names: to be tried first, or as the baseline to beat."""

from collections.abc import Mapping
from typing import Any

from hpo.checks import nearest, number, whole
from hpo.errors import UsageError
from hpo.problem.constraints import Constraints
from hpo.problem.discovery import OpenSpace
from hpo.problem.parameters import Choice, Float, Int
from hpo.problem.space import Params, Space

MAX_ENQUEUED = 10_000


def enqueued(given: Any, space: Space, constraints: Constraints) -> list[Params]:
    """Each may leave parameters out. Those that it gives must be of the space."""
    entries = [] if given is None else [given] if isinstance(given, Mapping) else given
    if not isinstance(entries, list | tuple):
        raise UsageError(f"enqueue must be a list of settings, such as [{{lr: 0.01}}] (got {given!r}).", "enqueue")
    if len(entries) > MAX_ENQUEUED:
        raise UsageError(f"enqueue has {len(entries):,} settings, and may have {MAX_ENQUEUED:,}.", "enqueue")
    checked = [_named("enqueue", entry, space) for entry in entries]
    for params in checked if not isinstance(space, OpenSpace) else []:
        for name, value in params.items():
            if not space[name].contains(value):
                raise UsageError(f"enqueue has {name} = {value!r}, which is outside {space[name]}.", "enqueue")
        if constraints.completion(params, space) is None:
            why = "break a constraint, or don't apply together" if constraints else "don't apply together"
            raise UsageError(f"enqueue has the settings {params}, which {why}.", "enqueue")
    return checked


def baseline(given: Any, space: Space, constraints: Constraints) -> Params | None:
    """It must be whole, since nothing can stand in for the settings in use. Its values may lie outside the space."""
    if given is None:
        return None
    params = _named("baseline", given, space)
    if isinstance(space, OpenSpace):
        return params
    params = space.constants | params
    if misfit := space.misfit(params):
        raise UsageError(f"baseline must give each parameter that applies: {misfit}", "baseline")
    if broken := constraints.broken(params, space):
        raise UsageError(f"baseline breaks the constraint {broken}, so it can't be run.", "baseline")
    return {name: params[name] for name in space if name in params}


def _named(key: str, given: Any, space: Space) -> Params:
    """By dotted name, and with each value of the type that the objective gets from the search."""
    if not isinstance(given, Mapping) or not given:
        raise UsageError(f"{key} must give parameters by name, such as {{lr: 0.01}} (got {given!r}).", key)
    params = space.dotted(dict(given))
    for name, value in params.items() if not isinstance(space, OpenSpace) else []:
        if name not in space:
            raise UsageError(f"{key} has {name}, which is not in the space. {nearest(name, space)}", key)
        if isinstance(parameter := space[name], Choice):
            params[name] = parameter.decode(unit) if (unit := parameter.encode(value)) else value
        else:
            params[name] = _number(key, name, value, parameter)
    return params


def _number(key: str, name: str, value: Any, parameter: Float) -> float:
    try:
        return whole(name, value) if isinstance(parameter, Int) else number(name, value)
    except UsageError as error:
        raise UsageError(f"{key}: {error}", key) from None
