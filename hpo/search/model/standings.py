"""How each run stands among all, at each rung: the data of the model of final scores. Nothing here loads torch.

Each score is warped among those of its rung, where a trial that waits below counts with its extrapolated score.
"""

import numpy as np

from hpo.search.model import collapse, evidence
from hpo.search.view import StudyView
from hpo.storage.records import State
from hpo.surrogate.extrapolation import extrapolated
from hpo.surrogate.warp import Warp

ORDINARY = 10  # the first so many trials say what an ordinary score is; twice as many where they are short


class Standings:
    def __init__(self, view: StudyView, metric: int = 0, lowest: int = 0) -> None:
        """Of the scores from the `lowest` rung up."""
        rows, failed = view.rows, view.rows["state"] == State.FAILED
        self.observed = rows["utility"][:, :, metric]
        if metric >= len(view.goal.signs):  # one that is only limited, such as time, may grow without a ceiling
            self.observed = self.observed * view.growth[metric]
        # A collapse says nothing of what a run scores when it holds, so only the risk learns from it.
        censored = collapse.collapsed(view)[:, None] & (np.arange(view.rungs.top + 1) == rows["level"][:, None])
        self.sound = np.where(censored, np.nan, self.observed)
        filled = extrapolated(self.sound)
        if metric == 0:
            filled = np.where(np.isfinite(self.sound), rows["projected"], filled)
        filled[failed[:, None] & np.isnan(self.observed)] = np.nan

        # Failures come last, and trials with no score at a rung stay out of its warp.
        known = rows["placed"][:, None] & (failed[:, None] | np.isfinite(filled))
        first, warped = 2 * ORDINARY if view.rungs.top else ORDINARY, np.full(filled.shape, np.nan)
        self.warps = [Warp(filled[known[:, rung], rung], first) for rung in range(filled.shape[1])]
        for rung, warp in enumerate(self.warps):
            warped[known[:, rung], rung] = warp.values

        trials, rungs = evidence.observations(rows, lowest)
        self.trials, self.rungs = trials[~censored[trials, rungs]], rungs[~censored[trials, rungs]]
        self.values, self.finals = warped[self.trials, self.rungs], filled[self.trials, -1]
