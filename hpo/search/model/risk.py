"""The chance that a run fails or collapses, by least-squares classification with the same kind of GP.

A lost run is labelled 2 and any other 0, and the risk is the chance that a new label is above 1.
"""

import math
from typing import Any

import numpy as np
from scipy.special import ndtr

from hpo.search.model.collapse import collapsed, lost_repeats
from hpo.search.model.fitting import MAX_POINTS, fitted
from hpo.search.view import StudyView
from hpo.storage.records import State
from hpo.surrogate.gp import GP, inputs

NAME = "(risk)"  # of its stored hyperparameters, beside the metrics' names
LABEL_NOISE = 0.1


class Risk:
    def __init__(self, view: StudyView, stretch: np.ndarray) -> None:
        """Distances along each axis count in proportion to its `stretch`."""
        rows, self._unordered, self._stretch = view.rows, view.space.unordered, stretch
        lost = collapsed(view) | (rows["state"] == State.FAILED)
        trials = np.flatnonzero(rows["placed"] & (lost | (rows["level"] >= 0)))
        runs = [(number, lost[number], rows["bound_for" if lost[number] else "level"][number]) for number in trials]
        for number in np.flatnonzero(rows["repeated"] & rows["placed"]):
            gone = lost_repeats(view, trial := view.trials[number])
            runs += [(number, repeat in gone, 0) for repeat in trial.repeats if repeat.curve or repeat in gone]
        trials, labels, rungs = np.array(runs, int).reshape(-1, 3).T
        self._unseen = 0.5 / (len(labels) + 10)  # after no losses at all, from a prior of one in twenty
        self._gp: GP | None = None
        self.new_fits: dict[str, Any] = {}
        if labels.any():
            # A short run is evidence only against the losses that come as early, which is this share of them.
            survived = np.cumsum(np.bincount(rungs, labels, view.rungs.top + 1)) / labels.sum()
            weights = np.where(labels, 1, survived[rungs])
            x, y = self._inputs(rows["point"][trials]), 2.0 * labels
            # Thinned evenly, since keeping the highest labels would overstate how often runs are lost.
            used = np.flatnonzero(weights > 0.1)
            used = used[:: math.ceil(len(used) / (MAX_POINTS // 2))]
            x, y, noise = x[used], y[used], LABEL_NOISE / weights[used]
            if y.all():  # a fit to losses alone would find them everywhere, and leave no way out
                self._gp = GP(x, y, self._unordered, extra_noise=LABEL_NOISE)
            else:
                self._gp, _, self.new_fits = fitted(view, NAME, x, y, noise)

    def _inputs(self, points: np.ndarray) -> np.ndarray:
        return inputs(np.where(self._unordered, points, 0.5 + self._stretch * (points - 0.5)), self._unordered)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        if not self._gp:
            return np.full(len(points), self._unseen)
        mean, sd = self._gp.predict(self._inputs(points))
        return ndtr((mean - 1) / np.sqrt(sd**2 + self._gp.noise + LABEL_NOISE))
