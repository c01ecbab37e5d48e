"""Whether a call may go on with a stored study: scores of different problems must never mix unasked."""

from collections.abc import Iterator
from typing import Any

from hpo.history import Event


def differences(stored: Event, now: Event) -> Iterator[str]:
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


def edits(stored: Event, now: Event) -> Iterator[str]:
    """Changes after which the old scores still guide the search, but can't be recommended as they stand."""
    if stored["objective"] and now["objective"] and stored["objective"]["code"] != now["objective"]["code"]:
        yield "the objective's code was edited"
    old, new = stored["settings"]["epochs"], now["settings"]["epochs"]
    if old and new and old != new:
        yield f"epochs was {old} and is now {new}"
