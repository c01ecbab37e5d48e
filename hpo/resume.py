"""Whether a call may go on with a stored study: scores of different problems must never mix unasked."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

from hpo.errors import UsageError
from hpo.goal import Goal
from hpo.history import Event
from hpo.values import to_json


def compare(stored: Event, now: Event, same_problem: bool, folder: Path | None) -> list[str]:
    """The edits between two setups, in words. Raises if theirs are different problems."""
    changes = list(_differences(stored, now))
    other_metrics = list(Goal(stored["direction"]).signs) != list(Goal(now["direction"]).signs)
    if changes and (other_metrics or not same_problem):
        where = f"The study in {folder}" if folder else "This study"
        raise UsageError(
            f"{where} holds scores of another problem: {'; '.join(changes)}. To go on with it, change that "
            "back. To start anew, give another path."
            + (" If the old scores still apply, add same_problem=true." * (not other_metrics))
        )
    return changes + list(_edits(stored, now))


def _differences(stored: Event, now: Event) -> Iterator[str]:
    """In words, each change between two setups that makes theirs different problems."""
    if str(stored["direction"]) != str(now["direction"]):  # the order of metrics counts
        yield f"direction was {stored['direction']} and is now {now['direction']}"
    if stored["space"].keys() != now["space"].keys():
        yield f"the parameters were {list(stored['space'])} and are now {list(now['space'])}"
    old, new = stored["objective"], now["objective"]
    if not old or not new:
        return
    # One file is `__main__` as a script, and goes by its name when imported.
    modules = {old["module"], new["module"]}
    if old["name"] != new["name"] or (len(modules) > 1 and "__main__" not in modules):
        yield f"the objective was {old['module']}:{old['name']} and is now {new['module']}:{new['name']}"
    yield from _changed("the objective's ", old["identity"] or {}, new["identity"] or {})
    yield from _changed("options.", old["options"], new["options"])


def _changed(prefix: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for key in old | new:
        if (key in old, old.get(key)) != (key in new, new.get(key)):
            yield f"{prefix}{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"


def _edits(stored: Event, now: Event) -> Iterator[str]:
    """Changes after which the old scores still guide the search, but can't be recommended as they stand."""
    if stored["objective"] and now["objective"] and stored["objective"]["code"] != now["objective"]["code"]:
        yield "the objective's code was edited"
    old, new = stored["settings"]["epochs"], now["settings"]["epochs"]
    if old and new and old != new:
        yield f"epochs was {old} and is now {new}"


def recognisable(value: Any) -> Any:
    """An option as it is stored. An array's text hides most of it, so its bytes stand in."""
    if hasattr(value, "shape") and hasattr(value, "__array__") and value.shape:
        array = value.detach().cpu().double().numpy() if hasattr(value, "detach") else value.__array__()
        data = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        return f"an array of shape {array.shape}, digest {hashlib.sha256(data).hexdigest()[:8]}"
    if isinstance(value, Mapping):
        return {str(key): recognisable(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):  # their order differs from one process to the next
        return sorted(map(repr, value))
    if isinstance(value, list | tuple):
        return [recognisable(item) for item in value]
    return repr(value) if isinstance(value, float) and value != value else to_json(value)


def digest(root: Any) -> str:
    return hashlib.sha256(repr(list(_ingredients(root, root.__module__, set()))).encode()).hexdigest()[:16]


def _ingredients(thing: Any, module: str, seen: set[int]) -> Iterator[Any]:
    """The bytecode of `thing` and of what it uses from its own module, and the CONSTANTS that they read.

    Comments, layout and the rest of the file, such as the budget in a call to `tune`, make no difference.
    """
    if id(thing) in seen or getattr(thing, "__module__", None) != module:
        return
    seen.add(id(thing))
    if inspect.isclass(thing):
        for member in vars(thing).values():
            yield from _ingredients(member, module, seen)
    elif callable(thing) and inspect.isfunction(
        function := getattr(inspect.unwrap(thing), "__func__", inspect.unwrap(thing))
    ):
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        yield [value for value in defaults if isinstance(value, int | float | str)]
        for code in _nested(function.__code__):
            constants = [c for c in code.co_consts if not isinstance(c, CodeType) and c is not function.__doc__]
            yield (
                code.co_code,
                code.co_names,
                [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in constants],
            )
            for name in code.co_names:
                used = function.__globals__.get(name)
                if name.isupper() and isinstance(used, int | float | str):
                    yield used
                yield from _ingredients(used, module, seen)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
