"""The bracket of successive halving, for one decision: who waits where, in what order, and at what price."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hpo.search.model import evidence, ranking
from hpo.search.scheduler.budget import ALL, Budget, Resources, timings, undeclared_length
from hpo.search.view import StudyView
from hpo.storage.records import Reason, Run, State, Trial

if TYPE_CHECKING:
    from hpo.search.model.final_score import FinalScoreModel

SLOW_START = 0.5  # seconds to start a run, which is long enough to be told from jitter


@dataclass(frozen=True)
class Step:
    """Train `trial` to `rung`, which is at epoch `until` or its end. Without a trial, start a new one."""

    trial: Trial | None = None
    until: int | None = None
    repeat: bool = False
    rung: int = 0
    reason: Reason | None = None


class Bracket:
    def __init__(self, view: StudyView, resources: Resources, deciding: Run | None = None) -> None:
        """`deciding` is a live run that has just reached its rung."""
        self.view, self.rows, self.rungs, self.deciding = view, view.rows, view.rungs, deciding
        self.budget = Budget(view, resources, deciding.id if deciding else None)
        self.keeps_runs = bool(resources.resumable)
        live = [view.runs[run] for run in resources.resumable] + ([deciding] if deciding else [])
        self.live = np.zeros(len(self.rows), bool)
        self.live[[run.trial for run in live if not run.repeat]] = True
        # A run that is paused in a busy worker must wait for that worker.
        idle = (self.rows["state"] == State.STOPPED) | (self.rows["state"] == State.INTERRUPTED)
        self.idle = (idle | self.live) & self.rows["inside"]
        self.entered = self.rows["inside"] & ~self.rows["final_only"]
        self.heading = np.where(self.idle, self.rows["level"], self.rows["bound_for"])

    @cached_property
    def finishing_prices(self) -> np.ndarray:
        epochs = self.rows["length"] - self.live * self.rows["epochs_run"]
        return self.budget.price(epochs, np.arange(len(self.rows)), starts=~self.live)

    @cached_property
    def waiting(self) -> np.ndarray:
        """The trials that wait at a rung, and that the budget could still take to their end."""
        return self.idle & (self.rows["level"] >= 0) & (self.finishing_prices <= ALL)

    def reached(self, rung: int) -> np.ndarray:
        """The trials that compete at `rung`: those that wait there or went on, and those that failed on the way."""
        judged = np.where(self.rows["state"] == State.FAILED, self.heading, self.rows["level"])
        return np.flatnonzero(self.entered & (judged >= rung) & (self.waiting | ~self.idle | (judged > rung)))

    def waiting_at(self, rung: int) -> np.ndarray:
        return self.waiting & (self.rows["level"] == rung)

    def promoted(self, rung: int) -> int:
        """How many trials have gone on from `rung`."""
        return int((self.entered & (self.heading > rung)).sum())

    @cached_property
    def first_rung(self) -> int:
        """Where a new trial first stops. Where time is what is spent, a slow start earns it more epochs."""
        rungs, solved = self.rungs, evidence.solved_rungs(self.view)
        if (
            self.view.settings.total_epochs
            or self.view.count < 3
            or self.rows["first_epoch_seconds"].max() < SLOW_START
        ):
            return solved
        pace, start_up = (seconds[-1] for seconds in timings(self.view))
        brief = [rung for rung in range(rungs.top - 1) if 2 * pace * rungs.epoch(rung, rungs.typical) < start_up]
        return max(solved, len(brief) if start_up > SLOW_START else 0)

    @cached_property
    def model(self) -> "FinalScoreModel | None":
        if len(self.view.goal.signs) > 1 or not ranking.has_model(self.view):
            return None
        return ranking.model_of(self.view, evidence.lowest_rung(self.view))

    def by_model(self, numbers: np.ndarray) -> np.ndarray:
        """These trials by their expected final scores, with those that are set to break a limit last.

        Without a model, those that have come further go first, and then those with the better scores.
        """
        levels = np.maximum(self.rows["level"][numbers], 0)
        if not self.model:
            rungs = sorted(set(levels), reverse=True)
            numbers = np.concatenate([self.view.order(numbers[levels == rung], rung) for rung in rungs])
            levels, values = np.maximum(self.rows["level"][numbers], 0), -np.arange(len(numbers))
        else:
            values = ranking.expected_finals(self.model, numbers)
        violation = self.view.violation(np.nan_to_num(self.rows["utility"][numbers, levels]), levels)
        return numbers[np.lexsort([-values, violation, self.rows["state"][numbers] == State.FAILED])]

    def ranked(self, rung: int) -> np.ndarray:
        """Those that compete at `rung`, best first. Only on a smooth problem does the model know better than scores."""
        reached = self.reached(rung)
        return self.by_model(reached) if evidence.is_smooth(self.view) else self.view.order(reached, rung)

    def step(self, number: int, rung: int, reason: Reason | None = None) -> Step:
        """What takes that trial to `rung`."""
        trial, live = self.view.trials[number], self.live[number]
        length = trial.run.epochs if live else self.view.settings.length(trial.params)
        until = self.rungs.until(rung, length, beyond=len(trial.run.curve) if live else 0)
        return Step(trial, until, rung=rung, reason=reason)

    def epochs(self, step: Step) -> int:
        if not self.view.settings.epochs:
            return undeclared_length(self.view)
        if not step.trial:
            return self.rungs.epoch(step.rung, self.rungs.typical)
        done = len(step.trial.run.curve) if self._goes_on(step) else 0
        return (step.until or self.view.settings.length(step.trial.params) or 1) - done

    def price(self, step: Step) -> float:
        number = step.trial.number if step.trial else -1
        return float(self.budget.price(self.epochs(step), number, starts=not self._goes_on(step)))

    def has_epochs_for(self, step: Step) -> bool:
        """Whatever the clock says."""
        return self.epochs(step) <= self.budget.epochs

    def _goes_on(self, step: Step) -> bool:
        return bool(step.trial and self.live[step.trial.number] and not step.repeat)
