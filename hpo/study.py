"""A study: its trials, its recommendation, and ask and tell for those who run their own loop."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpo.engine import Engine
from hpo.errors import Stop, StoreError, UsageError
from hpo.goal import Direction, Goal
from hpo.report.views import Views
from hpo.search import Outlook
from hpo.settings import Settings
from hpo.space import Params, Space
from hpo.store import Store
from hpo.trial import Best, Run, Trial

Folder = str | os.PathLike[str]


class Study(Views):
    """`settings` are those of `hpo.tune` that steer the search, such as `seed`, `strategy` and `epochs`."""

    interrupted = False  # whether Ctrl-C ended the last call of `tune`

    def __init__(
        self,
        space: Mapping[str, Any],
        *,
        direction: Direction,
        limits: str | Sequence[str] | None = None,
        path: Folder | None = None,
        same_problem: bool = False,
        **settings: Any,
    ) -> None:
        checked, goal = Space(space), Goal(direction, limits)
        Settings.read(settings)  # before a folder is made
        self.engine = Engine(Store(folder(path)), self._report)
        self.engine.set_up(checked, goal, settings, same_problem=same_problem)

    @classmethod
    def over(cls, store: Store) -> "Study":
        """The study that `store` holds, which may be none yet."""
        study = cls.__new__(cls)
        study.engine = Engine(store, study._report)
        if study.engine.history.setups:
            study.engine.adopt_stored_setup()
        return study

    @property
    def space(self) -> Space:
        return self.engine.history.space

    @property
    def direction(self) -> Direction:
        return self.engine.goal.direction

    @property
    def path(self) -> Path | None:
        return self.engine.store.folder

    @property
    def trials(self) -> list[Trial]:
        self.engine.sync()
        return list(self.engine.history.trials)

    @property
    def epochs_spent(self) -> int:
        """Every epoch run, reruns and repeats too."""
        self.engine.sync()
        return self.engine.history.spent

    @property
    def best(self) -> Best:
        """The recommendation. Raises `hpo.NoResult` until a trial has finished."""
        return self.engine.best()

    @property
    def pareto_front(self) -> list[Trial]:
        """The finished trials that no other beats on every metric, best on the first metric first."""
        self.engine.sync()
        return self.engine.search.pareto_front()

    def ask(self) -> Trial | None:
        """The next trial to train from its start, or None when the budget or the space is used up.

        With `epochs`, this may be an earlier trial that has earned a longer run.
        """
        run = self.engine.start(Outlook(), managed=False)
        return self.engine.history.trials[run.trial] if run else None

    def tell(self, trial: Trial | int, score: Any = None) -> None:
        """Finishes a trial. After `trial.report`, the score may be left out."""
        run = self._asked(trial)
        if run.state != "running" and run.curve and score is None:
            return  # `report` has stopped it
        self._require_running(run)
        self.engine.end(run, "finished", returned=None if score is None and run.curve else self.engine.goal.read(score))

    def fail(self, trial: Trial | int, reason: object = "No reason was given.") -> None:
        """Gives a trial up. The search learns to avoid its like."""
        self._require_running(run := self._asked(trial))
        self.engine.end(run, "failed", str(reason))

    def add(self, params: Params, score: Any) -> Trial:
        """Records a result that you already have: a score, or a list of one for each epoch."""
        constants = {n: p.decode(0.5) for n, p in self.space.items() if p.size == 1 and not p.when}
        if complaint := self.space.complaint(params := constants | dict(params)):
            raise UsageError(f"Can't add this trial: {complaint}")
        scores = score if isinstance(score, list) and score and self.engine.settings.epochs else [score]
        return self.engine.add(params, [self.engine.goal.read(each) for each in scores])

    def adopt(self, params: Params) -> Trial:
        """Starts a trial that something else chose, to be ended as an asked one is.

        Its parameters may lie outside the space: then it informs the search, but is never recommended.
        """
        return self.engine.add(params, [])

    def _report(self, trial: Trial, score: Any) -> None:
        self._require_running(run := self._asked(trial))
        if not self.engine.score(run, self.engine.goal.read(score), Outlook()):
            self.engine.end(run, "stopped")
            raise Stop

    def _asked(self, trial: Trial | int) -> Run:
        self.engine.sync()
        trials = self.engine.history.trials
        number = trial.number if isinstance(trial, Trial) else trial
        known = isinstance(number, int) and 0 <= number < len(trials)
        if not known or (isinstance(trial, Trial) and trial.run.seed != trials[number].run.seed):
            raise UsageError(f"{trial!r} is not a trial of this study. Pass what study.ask() gave, or its number.")
        return trials[number].runs[-1]

    def _require_running(self, run: Run) -> None:
        if run.state != "running":
            raise UsageError(f"Trial {run.trial} is already {run.state}. For another result, use study.add.")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy lives in memory: a connection can't be pickled."""
        return _from_events, (self.engine.store.read(0),)

    def __repr__(self) -> str:
        return f"Study({len(self.trials)} trials over {', '.join(self.space)}; {self.direction})"


def _from_events(events: list[dict[str, Any]]) -> Study:
    store = Store(None)
    store.append(events)
    return Study.over(store)


def folder(path: Folder | None) -> Path | None:
    if path is not None and not isinstance(path, str | os.PathLike):
        raise UsageError(f"path must name a folder, such as runs/mnist (got {path!r}).", "path")
    return None if path is None else Path(path).expanduser().absolute()


def load(path: Folder) -> Study:
    """Opens a stored study, also while it runs. Looking at it writes nothing, and runs no stored code."""
    store = Store(folder(path), create=False)
    study = Study.over(store)
    if not study.engine.history.setups:
        raise StoreError(f"The study in {store.folder} has not begun. Run it first.")
    study.engine.read_only = True
    if study.engine.abandoned() and not store.claimed():  # its search was killed, or has just ended
        study.engine.sync()
        for event in study.engine.abandoned():
            study.engine.history.apply(event)
    return study
