"""How the best result grew with the cost: the best score so far or, with several metrics, the Pareto front."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from hpo.analysis.findings import Findings
from hpo.analysis.marks import contenders
from hpo.analysis.scale import ScoreScale
from hpo.search.view import StudyView
from hpo.storage.records import Reason, Run

LATE = 0.25  # the share of the cost that counts as the end of a search
PROBES = 20_000  # random points, by which the volume behind a front is measured


class Cost(StrEnum):
    EPOCHS = "epochs"
    SECONDS = "seconds"


@dataclass(frozen=True)
class Records:
    """A line of steps: each time that a trial set a record, the cost by then, and the record."""

    trials: np.ndarray
    costs: np.ndarray
    values: np.ndarray
    total: float  # the cost of the whole search

    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The line, carried on to the end of the search."""
        return np.append(self.costs, [self.total][: len(self.costs)]), np.append(self.values, self.values[-1:])

    def late(self, share: float = LATE) -> np.ndarray:
        """Which records were set in the last `share` of the cost."""
        return self.costs > (1 - share) * self.total

    def rise(self, share: float = LATE) -> float:
        """How far the line moved in the last `share` of the cost. Infinite if it only began then."""
        earlier = self.values[~self.late(share)]
        return float(abs(self.values[-1] - earlier[-1])) if len(earlier) else np.inf


@dataclass(frozen=True)
class Course:
    spent: np.ndarray  # by the time of each trial's last score, or of its end if it had none
    best: Records


def progress(found: Findings, cost: Cost = Cost.EPOCHS) -> Course:
    view, sign = found.view, found.goal.sign
    ends = np.array([_last_heard(trial.record) for trial in found.trials])
    if cost is Cost.SECONDS:
        clock = Clock(view)
        spent, total = clock(ends), clock.total
    else:
        moments = np.sort([moment for run in view.runs if run.purpose != Reason.VERIFY for moment in run.times])
        spent, total = np.searchsorted(moments, ends, side="right"), len(moments)
    counted = _by_cost(spent, np.isfinite(found.scores) & contenders(found.marks))
    utilities = sign * found.scores[counted]
    setters = counted[utilities > np.maximum.accumulate(np.append(-np.inf, utilities))[:-1]]
    return Course(spent, Records(setters, spent[setters], found.scores[setters], total))


def _last_heard(run: Run) -> float:
    return run.times[-1] if run.times else run.stints[-1].end or run.resumed


def front_growth(found: Findings, course: Course) -> Records:
    """The hypervolume: the share of the box of all results that lies behind the front, as trials joined it."""
    finalists = np.isin(np.arange(len(found.trials)), found.view.finalists())
    numbers = _by_cost(course.spent, finalists)
    utilities = found.rows["utility"][numbers, -1, : len(found.goal.signs)]
    places = np.column_stack([_unit(column) for column in utilities.T])
    probes = np.random.default_rng(0).random((places.shape[1], PROBES))
    joined: list[int] = []
    volumes, covered = [], np.zeros(PROBES, bool)
    for i, point in enumerate(utilities):
        if not (utilities[joined] >= point).all(axis=1).any():
            covered |= (probes <= places[i, :, None]).all(axis=0)
            joined.append(i)
            volumes.append(covered.mean())
    return Records(numbers[joined], course.spent[numbers[joined]], np.array(volumes), course.best.total)


def _unit(utilities: np.ndarray) -> np.ndarray:
    """The best at 1 and the worst at 0.1, so that a front's ends cover some volume too.

    The scale is that of the plots. On a linear one, a single poor result would make any front look complete.
    """
    if not len(utilities) or not np.ptp(utilities):
        return np.ones(len(utilities))
    scale = ScoreScale("", utilities, 1)
    return 1 - 0.9 * np.minimum(scale.forward(utilities) / scale.forward(np.array(scale.worst)), 1)


def _by_cost(spent: np.ndarray, counted: np.ndarray) -> np.ndarray:
    numbers = np.flatnonzero(counted)
    return numbers[np.argsort(spent[numbers], kind="stable")]


class Clock:
    """The seconds that the search has run. It stands still between one call's last event and the next call."""

    def __init__(self, view: StudyView) -> None:
        calls = np.sort([call.time for call in view.calls])
        scores = [moment for run in view.runs for moment in run.times]
        edges = [moment for run in view.runs for stint in run.stints for moment in (stint.start, stint.end) if moment]
        self._moments = np.unique([*calls, *scores, *edges])
        is_break = np.isin(self._moments[1:], calls) & ~np.isin(self._moments[1:], scores)
        self._seconds = np.append(0, np.cumsum(np.where(is_break, 0, np.diff(self._moments))))
        self.total = float(self._seconds[-1])

    def __call__(self, moments: np.ndarray) -> np.ndarray:
        return np.interp(moments, self._moments, self._seconds)
