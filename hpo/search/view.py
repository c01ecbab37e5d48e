"""A study as the search and the reports see it: fixed at one moment, with no way to change anything."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from hpo.problem.constraints import MAX_DRAWS
from hpo.problem.goal import Goal
from hpo.problem.settings import Settings
from hpo.problem.space import Fingerprint, Params, Space, fingerprint
from hpo.search import pareto
from hpo.search.rungs import Rungs
from hpo.search.warm import Lesson
from hpo.storage.events import CallBegan
from hpo.storage.records import Run, State, Trial

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class StudyView:
    space: Space
    goal: Goal
    settings: Settings
    rungs: Rungs
    rows: np.ndarray  # read-only, one for each trial; `table.py` lists the columns
    trials: tuple[Trial, ...]
    runs: tuple[Run, ...]
    running: tuple[Run, ...]
    interrupted: frozenset[int]  # trial numbers
    calls: tuple[CallBegan, ...]
    spent: int  # epochs
    fits: Mapping[str, Any]  # the GPs' last hyperparameters, by metric
    tried: Mapping[Fingerprint, int]  # the first trial of each configuration
    spent_earlier: int  # before the last edit
    verified: int  # the runs that there were when reruns last showed the stored scores to hold
    queue: tuple[Params, ...]
    baseline_params: Params | None
    baseline: int | None  # its trial
    lessons: tuple[Lesson, ...]
    clock: float = 0.0  # the share of the timeout that has passed, while the search decides

    @property
    def edition(self) -> int:
        return self.calls[-1].edition

    @cached_property
    def count(self) -> int:
        """Of the trials that count: neither old nor discarded. The rows of the others have no state and no scores."""
        return int(self.rows["current"].sum())

    @property
    def given(self) -> int:
        """Of those that the user named."""
        return int(self.rows["given"].sum())

    @property
    def trial_budget(self) -> float:
        """For the problem as it is now. `settings` has the budgets for all of the study's trials."""
        return max((self.settings.trials or math.inf) - (len(self.trials) - self.count), 1)

    @property
    def epoch_budget(self) -> float:
        return max((self.settings.total_epochs or math.inf) - self.spent_earlier, 1)

    @property
    def progress(self) -> float:
        """The share of the budget that is spent."""
        return max(self.clock, (self.spent - self.spent_earlier) / self.epoch_budget, self.count / self.trial_budget)

    def first(self, count: int) -> "StudyView":
        """With only so many trials, to show what the model knew then."""
        return replace(self, rows=self.rows[:count], trials=self.trials[:count], fits={}, baseline=None)

    def untried(self, params: Params) -> bool:
        """Whether it is still to be tried. One that breaks a constraint never is."""
        is_new = self.tried.get(fingerprint(params), len(self.trials)) >= len(self.trials)
        return is_new and not self.settings.constraints.broken(params, self.space)

    def random_points(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.space.snap(self.settings.constraints.random(self.space, rng, count))

    def listed(self, resolution: int) -> Iterator[Params]:
        """The untried cells of a grid, among its first so many: constraints may rule out any number in a row."""
        return filter(self.untried, itertools.islice(self.space.grid(resolution), len(self.trials) + MAX_DRAWS))

    def violation(self, utility: np.ndarray, rung: int | np.ndarray = -1) -> np.ndarray:
        """For rows of metrics at `rung`: how far they are set to miss the limits, in all. 0 if they keep to them."""
        total = np.zeros(len(utility))
        for limit in self.goal.limits:
            i = self.goal.needed.index(limit.metric)
            final = self.goal.needed_signs[i] * utility[:, i] * self.growth[i][rung]
            total += np.maximum(limit.sign * (limit.bound - final), 0) / (abs(limit.bound) or 1)
        return total

    @cached_property
    def growth(self) -> list[np.ndarray]:
        """The factor by which each metric, such as the time spent, has changed from each rung to a run's end."""
        growth = []
        for utilities in np.moveaxis(self.rows["utility"], 2, 0):
            with np.errstate(all="ignore"):
                ratios = (utilities[:, 1:] / utilities[:, :-1]).T
            sane = [ratio[(ratio > 1e-3) & (ratio < 1e3)] for ratio in ratios]
            steps = [np.median(ratio) if len(ratio) else 1 for ratio in sane]
            growth.append(np.cumprod([1, *reversed(steps)])[::-1])
        return growth

    def order(self, numbers: np.ndarray, rung: int) -> np.ndarray:
        """These trials from best to worst at `rung`: by the limits, then by Pareto front, then by projected score."""
        utility = np.nan_to_num(self.rows["utility"][numbers, rung], nan=-1e300)
        keys = [-np.nan_to_num(self.rows["projected"][numbers, rung], nan=-1e300)]
        if len(self.goal.signs) > 1:
            keys.append(pareto.depth(utility[:, : len(self.goal.signs)]))
        return numbers[np.lexsort([*keys, self.violation(utility, rung)])]

    def finalists(self) -> np.ndarray:
        """The trials that may be recommended."""
        rows = self.rows
        is_within = self.violation(rows["utility"][:, -1]) == 0
        return np.flatnonzero((rows["state"] == State.FINISHED) & rows["inside"] & is_within)

    def pareto_front(self) -> list[Trial]:
        finalists = self.finalists()
        front = finalists[pareto.undominated(self.rows["utility"][finalists, -1, : len(self.goal.signs)])]
        return [self.trials[number] for number in self.order(front, -1)]


def per_view(function: Callable[[StudyView], T]) -> Callable[[StudyView], T]:
    """Computes it once for each view, as a cached property would."""

    @wraps(function)
    def cached(view: StudyView) -> T:
        if (key := f"{function.__module__}.{function.__name__}") not in vars(view):
            vars(view)[key] = function(view)
        return vars(view)[key]

    return cached
