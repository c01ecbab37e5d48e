"""Each time that the scheduler promoted or stopped a trial, with how the trial stood at that moment."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hpo.search.view import StudyView
from hpo.storage.records import Reason, Run, State, Stint, Trial


@dataclass(frozen=True)
class Standing:
    """By score, among the trials that had reached a rung."""

    place: int  # from 1
    among: int


@dataclass(frozen=True)
class Promotion:
    epoch: int  # that it had reached
    reason: Reason | None  # None in a study from before reasons were stored
    standing: Standing | None  # at that moment. None if it was at no rung
    is_rerun: bool


class Rankings:
    def __init__(self, view: StudyView) -> None:
        self._rungs, self._utilities = view.rungs, view.rows["utility"][:, :-1, 0].T.copy()
        self._editions = np.array([trial.record.edition for trial in view.trials])
        self._stops: dict[int | None, list[int]] = {}
        arrivals = [[_arrival(t, epoch) for epoch in self._rung_epochs(t.record)] for t in view.trials]
        self._arrivals = np.array(arrivals, float).reshape(self._utilities.T.shape).T.copy()

    def _rung_epochs(self, run: Run) -> list[int]:
        if run.epochs not in self._stops:
            length = run.epochs or self._rungs.typical
            self._stops[run.epochs] = [self._rungs.epoch(rung, length) for rung in range(self._rungs.top)]
        return self._stops[run.epochs]

    def standing(self, run: Run, epoch: int, moment: float = np.inf) -> Standing | None:
        """Scores from before an edit are not ranked with those from after it."""
        if epoch not in self._rung_epochs(run) or run.edition != self._editions[run.trial]:
            return None
        rung = self._rung_epochs(run).index(epoch)
        utilities = self._utilities[rung]
        if not np.isfinite(own := utilities[run.trial]):
            return None
        there = (self._arrivals[rung] <= moment) & (self._editions == run.edition) & np.isfinite(utilities)
        there[run.trial] = True
        return Standing(int(np.count_nonzero(there & (utilities > own))) + 1, int(np.count_nonzero(there)))

    def promotions(self, trial: Trial) -> Iterator[Promotion]:
        for earlier, epoch, stint in continuations(trial):
            is_rerun = not any(stint is own for own in earlier.stints)
            yield Promotion(epoch, stint.reason, self.standing(earlier, epoch, stint.start), is_rerun)


def continuations(trial: Trial) -> Iterator[tuple[Run, int, Stint]]:
    """Each time that a trial was given more epochs: the run that had got so far, how far, and what followed."""
    stints = [(run, stint) for run in trial.runs if not run.repeat for stint in run.stints]
    for (earlier, _), (run, stint) in pairwise(stints):
        yield earlier, stint.epoch if run is earlier else len(earlier.curve), stint


def was_judged(run: Run) -> bool:
    """Whether it was the scheduler that set the run aside, and not its own code."""
    return run.state in (State.STOPPED, State.PAUSED) and len(run.curve) == run.until


def _arrival(trial: Trial, epoch: int) -> float:
    """When it first had a score for that epoch. A run that finished sooner counts from its end."""
    runs = [run for run in trial.runs if not run.repeat and run.times]
    return next((run.times[epoch - 1] for run in runs if len(run.times) >= epoch), runs[-1].times[-1] if runs else 0)
