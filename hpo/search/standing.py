"""The study as it stands for one decision: which trials wait, and what it costs to take one further."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hpo.search.bayes import lowest_rung
from hpo.search.budget import Budget, Cost, Outlook
from hpo.search.evidence import trusted_rung
from hpo.search.risk import Risk
from hpo.search.table import Table
from hpo.settings import Settings
from hpo.space import Params
from hpo.trial import Run, Trial

DEAR = 0.5  # seconds to start a run, which is long enough to be told from jitter


@dataclass(frozen=True)
class Step:
    """Train `trial` until that epoch, or to its end. Without a trial, start a new one with `params`."""

    trial: Trial | None = None
    until: int | None = None
    repeat: bool = False
    rung: int = 0
    params: Params = field(default_factory=dict)
    origin: str = ""
    fits: dict[str, Any] = field(default_factory=dict)


class Standing:
    """`deciding` is a live run that has just reached its rung."""

    def __init__(self, table: Table, settings: Settings, outlook: Outlook, deciding: Run | None = None) -> None:
        self.table, self.settings, self.ladder, self.deciding = table, settings, table.ladder, deciding
        self.history, self.trials, self.rows = table.history, table.history.trials, table.rows()
        self.budget = Budget(table, settings, outlook, deciding.id if deciding else None)
        self._live = outlook.resumable | ({deciding.id} if deciding else set())

    @cached_property
    def risk(self) -> Risk:
        return Risk(self.table)

    @cached_property
    def waiting(self) -> np.ndarray:
        """A run that is paused in a busy worker must wait for that worker."""
        waiting = (self.rows["state"] == "stopped") | (self.rows["state"] == "interrupted")
        waiting[[self.history.runs[run].trial for run in self._live]] = True
        return waiting & self.rows["inside"]

    @cached_property
    def trusted(self) -> int:
        return trusted_rung(self.rows) if self.ladder.top else 0

    @cached_property
    def start_cost(self) -> float:
        """In epochs. It counts where time is what is spent."""
        if (
            not self.ladder.top
            or self.settings.total_epochs
            or len(self.rows) < 3
            or self.rows["opening"].max() <= DEAR
        ):
            return 0
        pace, setup = self.budget.timing()
        return setup / pace if setup > DEAR else 0

    @cached_property
    def first_rung(self) -> int:
        """A run that is costly to start earns more epochs before it is judged."""
        ladder = self.ladder
        too_short = sum(ladder.epoch(rung, ladder.typical) < self.start_cost / 2 for rung in range(ladder.top - 1))
        return max(self.trusted, too_short, lowest_rung(self.table, self.settings))

    def step(self, number: int, rung: int) -> Step:
        """What takes that trial to `rung`."""
        trial = self.trials[number]
        live = trial.run.id in self._live
        length = trial.run.epochs if live else self.settings.length(trial.params)
        return Step(trial, self.ladder.until(rung, length, beyond=len(trial.run.curve) * live), rung=rung)

    def cost(self, step: Step) -> Cost:
        if not self.settings.epochs:
            return Cost(self.budget.undeclared_length())
        if not step.trial:
            return self.budget.cost(self.ladder.epoch(step.rung, self.ladder.typical))
        run = step.trial.run
        live = run.id in self._live and not step.repeat
        epochs = (step.until or self.settings.length(step.trial.params) or 1) - len(run.curve) * live
        return self.budget.cost(epochs, step.trial.number, starts=not live)

    def has_epochs_for(self, step: Step) -> bool:
        """Whatever the clock says."""
        return self.budget.allows(Cost(self.cost(step).epochs))
