"""What is left of the budget, and whether a piece of work fits in it."""

import math
from dataclasses import dataclass, field

import numpy as np

from hpo.search.table import Table
from hpo.settings import Settings

SLACK = 1.2  # timings vary, and a leader that misses the deadline is wasted


@dataclass(frozen=True)
class Outlook:
    """What only the caller knows."""

    seconds: float = math.inf  # left of the timeout
    resumable: set[int] = field(default_factory=set)  # runs that can go on without starting again


@dataclass(frozen=True)
class Cost:
    epochs: int = 0
    seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.epochs + other.epochs, self.seconds + other.seconds)


class Budget:
    def __init__(self, table: Table, settings: Settings, outlook: Outlook, deciding: int | None = None) -> None:
        """`deciding` is a running run that has reached its rung, so that no more epochs are promised to it."""
        history, self._table, self.seconds = table.history, table, outlook.seconds
        self.epochs: float = math.inf
        if settings.total_epochs:
            running = (run for run in history.running.values() if run.id != deciding)
            promised = sum(max((r.until or r.epochs or self.undeclared_length()) - len(r.curve), 0) for r in running)
            self.epochs = settings.total_epochs - history.spent - promised

    def undeclared_length(self) -> int:
        """Without `epochs`, a run is expected to be as long as the longest of the latest ones."""
        return max([1, *(len(run.curve) for run in self._table.history.runs[-20:])])

    def cost(self, epochs: int, trial: int | None = None, starts: bool = True) -> Cost:
        """Of so many epochs of this trial, or of a typical one."""
        if self.seconds == math.inf:
            return Cost(epochs)
        pace, setup = self.timing(trial)
        return Cost(epochs, SLACK * (epochs * pace + starts * setup))

    def timing(self, trial: int | None = None) -> tuple[float, float]:
        """The seconds that an epoch takes, and that starting a run adds, for this trial or a typical one."""
        rows = self._table.rows()
        openings, paces = (rows[name][rows[name] > 0] for name in ("opening", "pace"))
        opening = float(np.median(openings)) if len(openings) else 0.0
        pace = float(np.median(paces)) if len(paces) else opening
        if trial is not None and rows["opening"][trial]:
            own = float(rows["opening"][trial])
            opening, pace = own, float(rows["pace"][trial]) or pace * own / opening
        return pace, max(opening - pace, 0)

    def allows(self, cost: Cost) -> bool:
        return cost.epochs <= self.epochs and cost.seconds < self.seconds
