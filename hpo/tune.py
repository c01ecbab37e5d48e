"""`hpo.tune`: check the call, open the study, run the search, and report."""

import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from hpo.checks import flag, number
from hpo.errors import UsageError
from hpo.execution import interrupts
from hpo.execution.call import Call
from hpo.execution.executors.choose import Execution
from hpo.execution.executors.placement import Devices
from hpo.execution.request import Request
from hpo.problem.discovery import OpenSpace
from hpo.problem.foreign import refuse_optuna
from hpo.problem.goal import Direction, Goal
from hpo.problem.objective import Objective
from hpo.problem.settings import Epochs, Settings
from hpo.problem.space import Params, Space
from hpo.report import terminal
from hpo.storage.lease import LEASE
from hpo.storage.location import Folder, check_storage, folder, open_store, without_passwords
from hpo.study import Callback, Study, WarmStart, break_off, optimize, over, snapshot, teachers


def tune(
    objective: Callable[..., Any],
    space: Mapping[str, Any] | None = None,
    *,
    direction: Direction,
    limits: str | Sequence[str] | None = None,
    constraints: Sequence[str | Callable[..., bool]] | None = None,
    options: Mapping[str, Any] | None = None,
    trials: int | None = None,
    total_epochs: int | None = None,
    timeout: float | None = None,
    min_gain: float | None = None,
    epochs: Epochs | None = None,
    min_epochs: int | None = None,
    repeats: int | None = None,
    confirm: int | None = None,
    baseline: Params | None = None,
    enqueue: Sequence[Params] | None = None,
    warm_start: WarmStart | None = None,
    version: str | None = None,
    pause: bool = False,
    checkpoints: bool | None = None,
    checkpoint_gb: float | None = None,
    preload: str | Sequence[str] | None = None,
    strategy: str = "bayes",
    initial: int | None = None,
    epsilon: float | None = None,
    classic: Mapping[str, float] | None = None,
    seed: int | None = None,
    path: Folder | None = None,
    storage: str | None = None,
    shared: bool = False,
    lease: float = LEASE,
    study: Study | None = None,
    same_problem: bool = False,
    workers: int | None = None,
    devices: Devices | None = None,
    ranks: int | None = None,
    trial_timeout: float | None = None,
    ray: str | Mapping[str, Any] | None = None,
    fuse: bool | int = False,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    notes: str | None = None,
) -> Study:
    """Searches `space` for the parameters that give `objective` its best score.

    The objective takes the parameters by name, and returns one score or yields one each epoch. Give at least
    one budget: `trials`, `total_epochs` or `timeout`. docs/reference.md explains every argument.
    """
    refuse_optuna(objective, space)
    checked, goal = space if isinstance(space, OpenSpace) else Space(space or {}), Goal(direction, limits)
    settings: dict[str, Any] = {"trials": trials, "total_epochs": total_epochs, "min_gain": min_gain, "seed": seed}
    settings |= {"epochs": epochs, "min_epochs": min_epochs, "repeats": repeats, "confirm": confirm}
    settings |= {"constraints": constraints, "version": version}
    settings |= {"strategy": strategy, "initial": initial, "epsilon": epsilon, "classic": classic}
    check_budget(settings, timeout)
    timeout = None if timeout is None else float(timeout)
    execution = Execution(pause, workers, devices, trial_timeout, ray, fuse, checkpoints, checkpoint_gb, preload, ranks)
    flag("progress", progress)
    flag("same_problem", same_problem)
    if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
        raise UsageError("callbacks must be a list of functions that take (study, trial).", "callbacks")
    if not isinstance(notes, str | None):
        raise UsageError(f"notes must be text (got {notes!r}).", "notes")
    notes, lease = notes and without_passwords(notes), number("lease", lease, 0.1)
    _check_place(study, path, storage, shared)
    request = Request(checked, goal, settings, same_problem, enqueue, baseline, teachers(warm_start, study or path))

    with interrupts.noted() as signals:
        try:
            function = objective if isinstance(objective, Objective) else Objective(objective, options, checked)
            execution.check(function, shared)
            study = study or over(open_store(path, storage))
            call = Call(function, request, timeout, execution, progress, notes, shared, lease)
            optimize(study, call, callbacks, signals)
        except KeyboardInterrupt:
            study = study or over(open_store(path, storage))
            break_off(study, request)
        if progress:
            with suppress(KeyboardInterrupt):
                terminal.summarise(snapshot(study))
    if signal.SIGTERM in signals:
        raise SystemExit(128 + signal.SIGTERM)
    return study


def check_budget(settings: Mapping[str, Any], timeout: float | None) -> Settings:
    checked = Settings.read(settings)
    if timeout is not None:
        number("timeout", timeout, 0.001)
    elif not checked.trials and not checked.total_epochs:
        raise UsageError("the search needs a budget. Give trials, total_epochs or timeout, such as trials: 30.")
    return checked


def _check_place(study: Study | None, path: Folder | None, storage: str | None, shared: bool) -> None:
    flag("shared", shared)
    if study is not None and (not isinstance(study, Study) or storage or folder(path) not in (None, study.path)):
        raise UsageError("study must be a Study, and keeps its own path. To resume a folder, give path alone.")
    check_storage(storage, path)
    if not (study.path if study else folder(path)) and shared:
        raise UsageError("shared needs a path, the same for every search, such as runs/mnist.", "shared")
