"""The `trial` argument of an objective."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpo.errors import UsageError
from hpo.execution.checkpoints.saver import Saver
from hpo.execution.executors import global_state
from hpo.execution.executors.preload import ForkServer
from hpo.execution.executors.program import Program
from hpo.execution.executors.protocol import Job
from hpo.problem.discovery import Found
from hpo.problem.foreign import FOR_OPTUNA
from hpo.storage.records import Remedy


@dataclass
class Supervision:
    """What a run and its runner share."""

    seconds_left: Callable[[], float] = lambda: math.inf
    fork_server: ForkServer | None = None
    program: Program | None = None  # once it has started
    found: Found | None = None
    has_run_on: Callable[[], bool] = lambda: False  # whether its next score or its end has come, although it is to stop


class TrialContext:
    """Users have `number`, `seed`, `epochs`, `start`, `dir`, `report` and `checkpoint`. The rest is for hpo's own
    objectives and callbacks."""

    def __init__(
        self,
        job: Job,
        report: Callable[..., None],
        saver: Saver,
        objective: Callable[..., Any],
        resumes_itself: bool = False,
        supervision: Supervision | None = None,
    ) -> None:
        self.number, self.seed, self.epochs = job.number, job.seed, job.epochs
        self.report, self.saver, self.resumes_itself = report, saver, resumes_itself
        self.job, self.supervision, self._objective = job, supervision or Supervision(), objective

    @property
    def dir(self) -> Path:
        self.job.folder.mkdir(parents=True, exist_ok=True)
        return self.job.folder

    @property
    def start(self) -> int:
        """The epochs that this run goes on from."""
        if self.saver.restored is not None:
            return self.saver.restored
        return self.job.start if self.resumes_itself else 0

    def checkpoint(self, *objects: Any) -> int:
        """Names the run's state, restores it if the run was set aside, and returns the epochs already done.

        Each object has `state_dict` and `load_state_dict`, or is a `torch.Generator` or a dict. None is passed over.
        """
        return self.saver.track([each for each in objects if each is not None], is_users=True)

    def offer(self, objective: Callable[..., Any], find_state: Callable[[], Any | None]) -> None:
        """For a ready-made objective. Code that wraps one may have state of its own, so then runs start again."""
        with global_state.entered(global_state.GlobalState()):  # looking at a model may draw random numbers
            state = find_state() if objective is self._objective else None
        if state is not None:
            self.saver.track([state], is_users=False)
        else:
            self.saver.suggest(Remedy.PAUSE)

    def reveal(self, **facts: Any) -> None:
        """Fields of `Found`, which reach the study with the run's next score or its end."""
        self.supervision.found = replace(self.supervision.found or Found(), **facts)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("suggest_") or name == "should_prune":
            raise UsageError(FOR_OPTUNA)
        raise AttributeError(f"trial has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"TrialContext(number={self.number}, seed={self.seed}, epochs={self.epochs})"
