"""Taking up a stored study: whether a call may go on with it, and what earlier calls left unfinished.

Scores of different problems must never mix unasked.
"""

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
    """Changes after which the old scores still guide the search, but can't be recommended as they stand."""
    if stored.objective and now.objective and stored.objective["code"] != now.objective["code"]:
        yield "the objective's code was edited"
    old, new = stored.settings["epochs"], now.settings["epochs"]
    if old and new and old != new:
        yield f"epochs was {old} and is now {new}"


def abandoned(history: History) -> list[RunEnded]:
    """The ends of the runs that only a search's process was keeping alive."""
    ends = {State.RUNNING: State.INTERRUPTED, State.PAUSED: State.STOPPED}
    return [RunEnded(run.id, ends[run.state]) for run in history.runs if run.managed and run.state in ends]


def forgiven(history: History, edited: bool) -> list[RunEnded]:
    """Trials that raised get another try where the cause may have been fixed since."""
    if history.scored and not edited:
        return []
    raised = [trial.run for trial in history.trials if trial.state == State.FAILED and not trial.diverged]
    return [RunEnded(run.id, State.INTERRUPTED, run.error) for run in raised if run.managed]
