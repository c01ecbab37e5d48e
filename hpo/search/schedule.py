"""Which run gets the next epochs.

Every trial is trained to the first rung, and waits. One in the top third of all that reached its rung is
promoted to the next. When nothing deserves promotion, a new trial starts. When the budget has just enough
left, or `trials` is used up, the leaders are trained to their end and the best is repeated on fresh seeds.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hpo.search.bayes import initial_count
from hpo.search.budget import Budget, Cost, Outlook
from hpo.search.ladder import RATIO
from hpo.search.risk import Risk
from hpo.search.table import Table, trusted_rung
from hpo.settings import Settings
from hpo.space import Params
from hpo.trial import Run, Trial

RECHECKED = 3  # leaders that run again after an edit to the objective
REPEATS = 3  # and twice as many for a trial that has collapsed neighbours
MAX_FINISHED = 5  # in the search for a safe trial, once the budget of trials is spent
QUOTA = 0.4  # the most of a rung's trials that go on, when new ones keep beating the old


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


class Schedule:
    """One decision, on the study as it stands. `deciding` is a live run that has just reached its rung."""

    def __init__(self, table: Table, settings: Settings, outlook: Outlook, deciding: Run | None = None) -> None:
        self._table, self._settings, self._ladder, self._deciding = table, settings, table.ladder, deciding
        self._history, self._trials, self._outlook = table.history, table.history.trials, outlook
        self._live = outlook.resumable | ({deciding.id} if deciding else set())
        self._budget = Budget(table, settings, outlook, deciding.id if deciding else None)

    def next_step(self, may_start: bool) -> Step | None:
        if self._outlook.seconds <= 0:
            return None
        if (step := self._retry() or self._recheck()) and self._budget.allows(Cost(self._cost(step).epochs)):
            return step
        if not self._ladder.top:
            step = Step(rung=0)
            return step if may_start and self._budget.allows(Cost(self._cost(step).epochs)) else None
        step = self._promotion(may_start) or (Step(rung=self._first_rung()) if may_start else None)
        if step and self._budget.allows(self._cost(step) + self._reserve()):
            return step
        return self._endgame(may_start, out_of_budget=step is not None)

    def verdict(self, may_start: bool) -> Step | None:
        """The deciding run's next step, if it has one. It needn't queue: going on in place costs least."""
        assert self._deciding
        if self._deciding.repeat:
            return None
        step = self._promotion(may_start, only=self._deciding.trial)
        if not step or not self._budget.allows(self._cost(step) + self._reserve()):
            step = self.next_step(may_start)
        return step if step and step.trial and step.trial.number == self._deciding.trial and not step.repeat else None

    # Work that an earlier call left

    def _retry(self) -> Step | None:
        """A trial that was cut off before any rung. One that keeps taking its process with it goes last."""
        cut_off = sorted(self._history.interrupted)
        owed = [self._trials[n] for n in cut_off if self._rows["inside"][n] and self._rows["level"][n] < 0]
        fresh = [trial for trial in owed if len(trial.runs) < 4]
        if not fresh and len(self._trials) < (self._settings.trials or math.inf):
            return None
        return self._to(next(iter(fresh or owed)).number, self._first_rung()) if owed else None

    def _recheck(self) -> Step | None:
        if not (edition := self._history.edition):
            return None
        rows = self._rows
        stale = np.flatnonzero((rows["state"] == "finished") & rows["inside"] & ~rows["current"])
        done = sum(
            any(run.edition < edition and run.state == "finished" for run in self._trials[number].runs)
            for number in np.flatnonzero(rows["current"])
        )
        if not len(stale) or done >= RECHECKED:
            return None
        return self._to(self._table.order(stale, -1)[0], self._ladder.top)

    # Promotion

    @cached_property
    def _rows(self) -> np.ndarray:
        return self._table.rows()

    @cached_property
    def _waiting(self) -> np.ndarray:
        """A run that is paused in a busy worker must wait for that worker."""
        waiting = (self._rows["state"] == "stopped") | (self._rows["state"] == "interrupted")
        waiting[[self._history.runs[run].trial for run in self._live]] = True
        return waiting & self._rows["inside"]

    @cached_property
    def _trusted(self) -> int:
        return trusted_rung(self._rows) if self._ladder.top else 0

    @cached_property
    def _start_cost(self) -> float:
        """In epochs. It counts where time is what is spent, and is long enough to be told from jitter."""
        pace, setup = self._budget.timing() if self._ladder.top else (0, 0)
        return setup / pace if setup > 0.5 and len(self._rows) > 2 and not self._settings.total_epochs else 0

    def _first_rung(self) -> int:
        """A run that is costly to start earns more epochs before it is judged."""
        ladder = self._ladder
        too_short = sum(ladder.epoch(rung, ladder.typical) < self._start_cost / 2 for rung in range(ladder.top - 1))
        return max(self._trusted, too_short)

    def _promotion(self, may_start: bool, only: int | None = None) -> Step | None:
        """From the highest rung that has one. With `only`, no other trial is considered."""
        rows, top = self._rows, self._ladder.top
        if may_start and len(rows) < initial_count(self._table, self._settings):
            return None
        heading = np.where(self._waiting, rows["level"], rows["bound_for"])
        judged = np.where(rows["state"] == "failed", heading, rows["level"])
        for rung in reversed(range(self._trusted, top)):
            reached = np.flatnonzero(rows["inside"] & (judged >= rung))
            ready = self._waiting & (rows["level"] == rung)
            if not (ready.any() if only is None else ready[only]):
                continue
            places = self._places(rung, len(reached), int((heading[reached] > rung).sum()), may_start)
            for number in self._risk.safest_first(reached, rung)[:places] if places else []:
                if ready[number] and only in (None, number):
                    return self._to(number, rung + 1)
        return self._second_chance(may_start, heading) if only is None else None

    def _places(self, rung: int, reached: int, promoted: int, may_start: bool) -> int:
        """How many of the best at `rung` may go on now."""
        trials, last = self._settings.trials, rung == self._ladder.top - 1
        if trials and last and promoted + 1 >= trials / RATIO ** max(rung + 1 - self._first_rung(), 0):
            return 0  # the last full run that so many trials earn is kept for the end
        if promoted >= (1 / RATIO if trials else QUOTA) * reached + 0.5 * (not trials):
            return int(not may_start and not last)  # with no trials to come, the leader can't wait for room
        # Going on in place saves a restart, so where those are dear it is enough to be in the top half.
        dear = self._deciding and self._start_cost > self._ladder.epoch(rung, self._ladder.typical)
        return reached // (2 if dear else RATIO)

    def _second_chance(self, may_start: bool, heading: np.ndarray) -> Step | None:
        """Trials that were stopped on scores since found misleading: the initial ones, or half of all."""
        wanted = initial_count(self._table, self._settings) if may_start else max(len(heading) // 2, 8)
        misjudged = np.flatnonzero((self._waiting & (heading < self._trusted))[:wanted])
        return self._to(misjudged[0], self._trusted) if len(misjudged) else None

    def _to(self, number: int, rung: int) -> Step:
        trial = self._trials[number]
        live = trial.run.id in self._live
        length = trial.run.epochs if live else self._settings.length(trial.params)
        return Step(trial, self._ladder.until(rung, length, beyond=len(trial.run.curve) * live), rung=rung)

    def _cost(self, step: Step) -> Cost:
        if not self._settings.epochs:
            return Cost(self._budget.undeclared_length())
        if not step.trial:
            return self._budget.cost(self._ladder.epoch(step.rung, self._ladder.typical))
        run = step.trial.run
        live = run.id in self._live and not step.repeat
        epochs = (step.until or self._settings.length(step.trial.params) or 1) - len(run.curve) * live
        return self._budget.cost(epochs, step.trial.number, starts=not live)

    # The end of the budget

    @cached_property
    def _risk(self) -> Risk:
        return Risk(self._table)

    @cached_property
    def _repeats(self) -> tuple[int, int]:
        """How many repeats the best gets, and the length of each. They may take a tenth of the budget."""
        count = REPEATS if self._settings.repeats is None else self._settings.repeats
        length = max(self._ladder.epoch(0, self._ladder.typical), round(self._ladder.typical / 20))
        if self._settings.repeats is None and self._settings.total_epochs:
            count = min(count, self._settings.total_epochs // (10 * length))
        return count, length

    def _reserve(self) -> Cost:
        """Enough to train a leader in full, and to repeat it."""
        if self._budget.epochs == self._budget.seconds == math.inf:
            return Cost()
        leader = next(iter(self._contenders(by_risk=False)), None)
        length = self._ladder.typical if leader is None else self._settings.length(self._trials[leader].params)
        return self._budget.cost((length or 1) + math.prod(self._repeats), leader)

    def _contenders(self, by_risk: bool = True) -> list[int]:
        """The best few waiting trials at each rung, the highest rung first."""
        order = self._risk.safest_first if by_risk else self._table.order
        groups = [
            (np.flatnonzero(self._waiting & (self._rows["level"] == k)), k) for k in reversed(range(self._ladder.top))
        ]
        return [int(number) for group, rung in groups if len(group) for number in order(group, rung)[:2]]

    def _endgame(self, may_start: bool, out_of_budget: bool) -> Step | None:
        rows, top = self._rows, self._ladder.top
        others = [run for run in self._history.running.values() if run is not self._deciding]
        if others and not (out_of_budget and self._budget.seconds < math.inf):
            return None  # their results may change who leads
        finalists = self._table.finalists()
        best = self._risk.safest_first(finalists, top)[0] if len(finalists) else None
        doubtful = best is not None and self._risk.discounts(np.array([best]))[0] > 0
        repeat = None if best is None else self._repeat(best, doubtful)
        underway = any(not run.repeat and run.until is None for run in others)
        finished = int((rows["state"] == "finished").sum())
        spare = Cost() if best is None else self._budget.cost(math.prod(self._repeats))
        searching = (best is None or doubtful) and finished < MAX_FINISHED
        for number in self._contenders():
            close = searching or rows["level"][number] == top - 1
            wanted = out_of_budget or (searching if best is None else close and self._overtakes(number, best))
            if wanted and self._budget.allows(self._cost(step := self._to(number, top)) + spare):
                return step
        if repeat and self._budget.allows(self._cost(repeat)):
            return repeat
        if finished or underway:
            return None
        # Nothing has finished, so try for one result, even if the clock seems to be against it.
        steps = [self._to(number, top) for number in self._contenders()] + [Step(rung=top)] * may_start
        return next((step for step in steps if self._budget.allows(Cost(self._cost(step).epochs))), None)

    def _overtakes(self, number: int, best: int) -> bool:
        """Whether a waiting trial is ahead of where the best one was at that rung, risks counted."""
        return self._risk.safest_first(np.array([best, number]), self._rows["level"][number])[0] == number

    def _repeat(self, number: int, doubtful: bool) -> Step | None:
        trial, (count, length) = self._trials[number], self._repeats
        done = [run for run in trial.repeats if run.state != "interrupted"]
        count *= 2 if doubtful and self._settings.repeats is None else 1
        if len(done) >= count or len(trial.curve) < 2 or any(map(self._risk.diverged, done)):
            return None
        until = max(round(length * len(trial.curve) / self._ladder.typical), 1)
        return Step(trial, min(until, len(trial.curve) - 1), repeat=True)
