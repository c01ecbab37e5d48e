"""A study at one moment, as arrays, with the models that plots and sentences share. Each is fitted on first use."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hpo.analysis.marks import Mark, marks
from hpo.analysis.scale import ScoreScale
from hpo.analysis.snapshot import Snapshot
from hpo.checks import nearest, whole
from hpo.errors import UsageError
from hpo.search.model.evidence import informative
from hpo.storage.records import State

if TYPE_CHECKING:
    from hpo.analysis.surfaces import BayesSurface, ClassicSurface
    from hpo.search.model.final_score import Predictions


RISKY = 0.1  # the chance of a collapse from which a setting is marked
PRECISE = 0.4  # the widest interval that has a line through it, as a share of the range of scores


class Check(NamedTuple):
    """Scores, each beside what the model predicts when that score is left out."""

    observed: np.ndarray
    predicted: np.ndarray
    low: np.ndarray
    high: np.ndarray
    trials: np.ndarray

    @property
    def hits(self) -> int:
        return int(((self.low <= self.observed) & (self.observed <= self.high)).sum())


class Findings:
    def __init__(self, snapshot: Snapshot, first: int | None = None, with_model: bool = True) -> None:
        """With `first`, it knows only that many trials. Without its model, it is quick and loads no torch."""
        self.snapshot, self.with_model = snapshot, with_model
        self.view = view = snapshot.view if first is None else snapshot.view.first(whole("first", first, 0))
        self.space, self.goal, self.trials, self.rows = view.space, view.goal, view.trials, view.rows
        self.best = snapshot.best if first is None else None
        states = np.where(self.rows["current"], self.rows["state"], [trial.state for trial in self.trials] or "")
        self.failed, self.finished = states == State.FAILED, states == State.FINISHED
        self.scores = np.where(self.failed, np.nan, np.array([trial.score for trial in self.trials], float))
        self.scale = ScoreScale(self.goal.metric, self.scores, self.goal.sign)
        finalists = self.view.finalists()
        self.ranked: list[int] = self.view.order(finalists, -1).tolist()
        # The recommended trial or, looking back, the best that had finished.
        self.winner = self.best.number if self.best else next(iter(self.ranked), None)

    def foremost(self, count: int) -> list[str]:
        """The parameters that vary or, if there are more than `count`, those that matter most."""
        axes = self.space.axes
        return axes if len(axes) <= count else list(self.importance or axes)[:count]

    def axes(self, names: str | Sequence[str]) -> list[str]:
        """The parameters that the caller names, checked."""
        chosen = list(names) if isinstance(names, list | tuple) else [str(names)]
        for name in chosen:
            if name not in self.space.axes:
                raise UsageError(f"{name!r} is not a parameter that varies. {nearest(name, self.space.axes)}")
        return chosen

    def anchor(self, *names: str) -> np.ndarray | None:
        """Where to hold the other parameters: at the best trial to which all of `names` apply."""
        columns, points = [self.space.axes.index(name) for name in names], self.rows["point"]
        fit = np.flatnonzero(self.rows["inside"] & np.isfinite(points[:, columns]).all(axis=1))
        utilities = np.nan_to_num(self.goal.sign * self.scores[fit], nan=-np.inf)
        ranked = fit[np.lexsort([utilities, self.finished[fit], fit == self.winner])]
        return points[ranked[-1]] if len(ranked) else None

    def is_precise(self, predictions: "Predictions") -> np.ndarray:
        """Where one figure can stand for a prediction. Runs that were cut short may leave too much open."""
        if not self.view.rungs.top:
            return np.ones(len(predictions.score), bool)
        reach = abs(np.nanmax(self.goal.sign * self.scores) - self.goal.sign * self.scale.worst)
        return (predictions.high - predictions.low <= PRECISE * reach) & (predictions.risk < 2 * RISKY)

    @cached_property
    def marks(self) -> dict[Mark, np.ndarray]:
        return marks(self.view)

    @cached_property
    def bayes(self) -> "BayesSurface | None":
        """The default GP, whatever the strategy was. None until results differ."""
        if not self.with_model or not informative(self.view) or self.scale.empty:
            return None
        from hpo.analysis.surfaces import BayesSurface  # loads torch

        return BayesSurface(self.view)

    @cached_property
    def surface(self) -> "BayesSurface | ClassicSurface | None":
        """The model that the study's own strategy uses."""
        settings, seen = self.view.settings, self.rows["placed"] & (self.finished | self.failed)
        if settings.strategy != "classic" or not self.with_model:
            return self.bayes
        if not (seen & self.finished).any() or not self.space.axes:
            return None
        from hpo.analysis.surfaces import ClassicSurface

        return ClassicSurface(self.view, np.flatnonzero(seen), settings.classic)

    @cached_property
    def importance(self) -> dict[str, float]:
        if not self.bayes:
            return {}
        from hpo.analysis.importance import shares, unwarped_mean

        return shares(self.space, unwarped_mean(self.bayes.model))

    @cached_property
    def check(self) -> Check | None:
        if not self.bayes:
            return None
        numbers, rungs, (predicted, low, high) = self.bayes.left_out()
        observed = self.goal.sign * self.rows["utility"][numbers, rungs, 0]
        # Below the last rung, the GP is given a score with some of its slope carried on. That is taken off again.
        carried = self.goal.sign * self.rows["projected"][numbers, rungs] - observed
        check = Check(observed, predicted - carried, low - carried, high - carried, numbers)
        return Check(*(values[np.isfinite(observed)] for values in check))
