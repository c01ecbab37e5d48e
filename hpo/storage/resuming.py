"""Taking up a stored study: whether a call may go on with it, and what earlier calls left unfinished.

Scores of different problems must never mix unasked.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpo.errors import UsageError
from hpo.problem.goal import Goal
from hpo.storage.events import CallBegan, RunEnded
from hpo.storage.history import History
from hpo.storage.records import State


def compare(stored: CallBegan, now: CallBegan, same_problem: bool, folder: Path | None) -> list[str]:
    """The edits between two calls, in words. Raises if theirs are different problems."""
    changes = list(_differences(stored, now))
    other_metrics = list(Goal(stored.direction).signs) != list(Goal(now.direction).signs)
    if changes and (other_metrics or not same_problem):
        where = f"The study in {folder}" if folder else "This study"
        override = "" if other_metrics else " If the old scores still apply, add same_problem=true."
        raise UsageError(
            f"{where} holds scores of another problem: {'; '.join(changes)}. To go on with it, change that "
            f"back. To start anew, give another path.{override}"
        )
    return changes + list(_edits(stored, now))


def _differences(stored: CallBegan, now: CallBegan) -> Iterator[str]:
    """In words, each change between two calls that makes theirs different problems."""
    if str(stored.direction) != str(now.direction):  # the order of metrics counts
        yield f"direction was {stored.direction} and is now {now.direction}"
    if stored.space and now.space and stored.space.keys() != now.space.keys():
        yield f"the parameters were {list(stored.space)} and are now {list(now.space)}"
    old, new = stored.objective, now.objective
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


def _edits(stored: CallBegan, now: CallBegan) -> Iterator[str]:
    """Changes after which the old trials are a warm start."""
    if edited := list(_altered(stored, now, "parts")):
        yield f"the objective's code was edited, in {', '.join(edited[:3])}{' and more' * (len(edited) > 3)}"
    for name, (before, after) in list(_altered(stored, now, "shapes").items())[:1]:
        yield f"the data's shape, in {name}, was {before} and is now {after}"
    old, new = stored.settings["epochs"], now.settings["epochs"]
    if old and new and old != new:
        yield f"epochs was {old} and is now {new}"
    if (old := stored.settings.get("version")) != (new := now.settings["version"]):
        yield f"version was {old or 'not set'} and is now {new}"


def _altered(stored: CallBegan, now: CallBegan, kind: str) -> dict[str, tuple[Any, Any]]:
    """By name, before and after. Only what both calls' objectives reached is compared."""
    before, after = ((call.objective or {}).get(kind, {}) for call in (stored, now))
    return {name: (before[name], after[name]) for name in after if name in before and before[name] != after[name]}


def suspects(trusted: CallBegan, now: CallBegan) -> list[str]:
    """What has changed that may or may not matter, by name. Reruns decide."""
    if not trusted.objective or not now.objective:
        return []
    if "parts" not in trusted.objective:
        return ["perhaps the code"]  # 0.1.0 stored a digest of bytecode, which nothing can be compared with
    before, after = (call.objective["parts"] | call.objective["values"] for call in (trusted, now) if call.objective)
    return [name for name in before | after if before.get(name) != after.get(name)]


def is_elsewhere(trusted: CallBegan, now: CallBegan) -> bool:
    """Whether arithmetic may round otherwise: on another host, with other libraries, or with other threads."""

    def place(call: CallBegan) -> tuple[object, ...]:
        execution = {name: (call.execution or {}).get(name) for name in ("workers", "devices", "ray", "ranks")}
        return call.environment["host"], call.environment["versions"], call.environment.get("cores"), execution

    is_mixed = any(name in (call.execution or {}) for call in (trusted, now) for name in ("fuse", "ray"))
    return is_mixed or place(trusted) != place(now)


def is_spent(history: History, call: CallBegan) -> bool:
    """Whether this call's budget leaves no room for even one full run."""
    free_trials, free_epochs = history.uncharged
    trials, epochs = (call.settings[name] or math.inf for name in ("trials", "total_epochs"))
    length = max((len(run.curve) for run in history.runs), default=1)
    return len(history.trials) - free_trials >= trials or history.spent - free_epochs + length > epochs


def abandoned(history: History) -> list[RunEnded]:
    """The ends of the runs that only a search's process was keeping alive."""
    ends = {State.RUNNING: State.INTERRUPTED, State.PAUSED: State.STOPPED}
    return [RunEnded(run.id, ends[run.state]) for run in history.runs if run.managed and run.state in ends]


def forgiven(history: History) -> list[RunEnded]:
    """Until some trial has a score, those that raised get another try, since the cause may have been fixed."""
    if history.scored:
        return []
    raised = [t.run for t in history.trials if t.counts and t.state == State.FAILED and not t.diverged]
    return [RunEnded(run.id, State.INTERRUPTED, run.error) for run in raised if run.managed]
