"""The command line that trains one of a study's trials again, for people to copy."""

from collections.abc import Callable
from functools import partial

from hpo.errors import UsageError
from hpo.problem.values import from_json
from hpo.search.view import StudyView
from hpo.storage.records import Trial


def command_of(view: StudyView) -> Callable[[Trial, str], list[str] | None] | None:
    """None unless the study's objective is a command."""
    objective = view.calls[-1].objective
    is_command = objective and (objective["module"], objective["name"]) == ("hpo", "Command")
    return partial(_arguments, view) if is_command else None


def _arguments(view: StudyView, trial: Trial, folder: str) -> list[str] | None:
    """None where a placeholder has no value, as for a trial that was added from elsewhere."""
    from hpo.execution.executors.command import Command

    objective = view.calls[-1].objective or {}
    values: dict[str, object] = {"trial_dir": folder, "seed": trial.run.seed, "start": 0}
    values |= {"epochs": trial.run.epochs} if trial.run.epochs else {}
    values |= {name: _option(stored) for name, stored in objective["options"].items()}
    try:
        return Command.as_typed(objective["identity"]["command"], view.space, values | trial.params)
    except UsageError:
        return None


def _option(stored: object) -> object:
    return from_json(stored) if isinstance(stored, dict) and list(stored) == ["literal"] else stored
