"""The one model: what a full run at any point will score, and its chance to collapse.

One GP learns how runs stand among all, over parameters and time. It is asked about a run's end, and the last rung's
warp gives the answer in the user's units.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from hpo.problem.space import Params
from hpo.search.model import collapse, evidence, fresh
from hpo.search.model.fitting import fitted
from hpo.search.model.guide import guides
from hpo.search.model.risk import Risk
from hpo.search.model.standings import Standings
from hpo.search.view import StudyView
from hpo.storage.records import State
from hpo.surrogate.extrapolation import floor_of, leading_curve
from hpo.surrogate.gp import GP, inputs

POOR_SCORE_NOISE = 0.5  # the variance that is added to the worst score
MAX_AVERAGED = 150  # beyond this many scores, the hyperparameters are well enough known
NOISIER = 1.8  # deviations of the noise's prior: a median variance of 0.1
SEED_SHARE = 0.75  # of what is a trial's own, the part that another seed would not bring back
CHOSEN = 1.4  # a trial that was kept for its scores is that much less certain than the GP thinks
DOUBTFUL = 0.35  # a risk from which the typical run may well be a collapsed one
TOLERATED, AVERSION = 0.03, 6  # a risk that is not held against a trial, and how fast a greater one is
SHARPER = 2  # times: risk changes over shorter distances than scores do
Z90 = 1.6449


class Predictions(NamedTuple):
    """For full runs, in the user's units: the typical score over seeds, its 90% interval, and the risk."""

    score: np.ndarray
    low: np.ndarray
    high: np.ndarray
    risk: np.ndarray


class FinalScoreModel:
    """`gp` works on warped scores, in which higher is better. `unwarp` and `predict` give the user's units."""

    def __init__(self, view: StudyView, metric: int = 0, lowest: int = 0) -> None:
        """It knows the scores from the `lowest` rung up."""
        self.view, self.sign, self._staged = view, view.goal.needed_signs[metric], view.rungs.top > 0
        standings = Standings(view, metric, lowest)
        self._scores, self._possible = standings.sound, _possible(self.sign * standings.observed)
        self.collapsed, self.warps, self.warp = collapse.collapsed(view), standings.warps, standings.warps[-1]
        self._guides = guides(view) if metric == 0 else []
        trials, rungs, y = standings.trials, standings.rungs, standings.values
        extra_noise = np.zeros(len(y))
        if len(view.goal.needed) == 1 and not self._staged:
            # Poor settings fail in erratic ways. Fitting them loosely leaves the model free to fit the good ones.
            extra_noise = POOR_SCORE_NOISE * ((y.max() - y) / (np.ptp(y) or 1)) ** 2
        x = self.rows(view.rows["point"][trials], trials, view.rungs.times[rungs])
        self.gp, kept, self.new_fits = fitted(view, view.goal.needed[metric], x, y, extra_noise)
        self.trials, self.rungs, self.finals = trials[kept], rungs[kept], standings.finals[kept]
        self._x, self._y, self._extra_noise = x[kept], y[kept], extra_noise[kept]

    @cached_property
    def risk(self) -> Risk:
        """Late collapses are few, so they are put down first to the parameters that move the score most."""
        size = len(self.view.space.axes)
        if not collapse.is_the_rule(self.view):
            return Risk(self.view, np.full(size, SHARPER))
        a, b = np.random.default_rng(0).random((2, 32, size))
        effects = np.array([np.std(self.mean(np.where(axis, b, a)) - self.mean(a)) for axis in np.eye(size)])
        return Risk(self.view, SHARPER * (effects / (effects.max() or 1)) ** 2)

    def rows(self, points: np.ndarray, trials: np.ndarray | int = -1, t: np.ndarray | float = 0) -> np.ndarray:
        """The GP's inputs. A trial of -1 leaves out what is any one trial's own."""
        advice = [guide(points, t) for guide in self._guides]
        # With one score to a trial, what is its own can't be told from noise.
        return inputs(points, self.view.space.unordered, t, trials if self._staged else -1, advice)

    def inputs(self, configurations: Sequence[Params]) -> torch.Tensor:
        """What `gp` takes to predict full runs of these parameters."""
        return torch.tensor(self.rows(np.array([self.view.space.encode(params) for params in configurations])))

    def fantasize(self, points: np.ndarray) -> None:
        """Takes pending points to score as expected, which leaves nothing to learn beside them."""
        if len(points):
            x = self.rows(points)
            self._x, self._y = np.vstack([self._x, x]), np.concatenate([self._y, self.gp.mean(x)])
            self._extra_noise = np.pad(self._extra_noise, (0, len(points)))
            self.gp = GP(self._x, self._y, self.view.space.unordered, self.gp.z, self._extra_noise)

    def posterior(self, points: np.ndarray, trials: np.ndarray | int = -1) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of the warped final score."""
        return self.gp.predict(self.rows(points, trials))

    def mean(self, points: np.ndarray) -> np.ndarray:
        return self.gp.mean(self.rows(points))

    def discounted(self, means: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Warped scores, drawn towards the worst by their risk. A collapse costs more than the warp can show."""
        near = self._near_a_loss(points)
        if not near.any():
            return means
        risk = self.risk(points) * near
        excess = np.maximum(risk - max(risk.min(), TOLERATED), 0)
        return means - (1 - np.exp(-AVERSION * excess)) * np.maximum(means - self._y.min(), 0)

    def _near_a_loss(self, points: np.ndarray) -> np.ndarray:
        """Far from a few lost runs the risk is mostly a guess, unless finalists keep falling."""
        view = self.view
        if collapse.is_the_rule(view):
            return np.ones(len(points), bool)
        lost = collapse.lost_on_a_seed(view) | (view.rows["state"] == State.FAILED)
        losses = view.rows["point"][lost & view.rows["placed"]]
        return collapse.is_near(points, losses, 2 * collapse.NEIGHBOURHOOD)

    def typical(self, points: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `posterior`, but of the typical score over seeds. An untried point takes a number that no trial has."""
        if self._staged:
            seed_share = 0 if evidence.ignores_seed(self.view) else SEED_SHARE
            beliefs, weights = [self.posterior(points), self.posterior(points, trials)], [seed_share, 1 - seed_share]
        else:
            beliefs, weights = [gp.predict(self.rows(points)) for gp in self.ensemble], None
        means, sds = np.stack(beliefs, axis=1)
        mean = np.average(means, 0, weights)
        return mean, np.sqrt(np.average((means - mean) ** 2 + sds**2, 0, weights))

    @cached_property
    def ensemble(self) -> list[GP]:
        """GPs over the hyperparameters' posterior, under a prior that is readier to see noise.

        The single best fit to a few dozen scores mistakes luck for shape. That keeps a search curious, but would make
        a prediction too sure of itself. Extra noise on poor scores would bias it upwards, so these have none.
        """
        if self._staged or len(self._y) > MAX_AVERAGED:  # curves show their own noise, from rung to rung
            return [self.gp]
        unordered, centre = self.view.space.unordered, np.zeros(len(self.gp.z))
        centre[-1] = NOISIER
        draws = GP(self._x, self._y, unordered, self.gp.z).draws(centre, 16, np.random.default_rng(0))
        return [GP(self._x, self._y, unordered, z) for z in draws]

    def predict(self, points: np.ndarray, trials: np.ndarray | None = None) -> Predictions:
        """Where the points are those of `trials`, their own scores count for more than a neighbour's."""
        count = len(self.view.trials)
        trials = np.full(len(points), count) if trials is None else trials
        mean, sd = self.typical(points, trials)
        if self._staged:
            sd = np.where(trials < count, CHOSEN * sd, sd)
        risk, worst = self.risk(points), self._collapsed_score
        middle = np.where(risk > 0.5, np.minimum(mean, worst), mean)
        poor = np.where(risk > DOUBTFUL, np.minimum(mean - Z90 * sd, worst), mean - Z90 * sd)
        # A run at the floor may be hopeless, or only slow: then it could still gain what the leader did.
        leader = leading_curve(self._scores)
        slow = self.warp(np.array(floor_of(self._scores) + leader[-1] - leader[0])) if self._staged else -np.inf
        low, high = np.sort([self.unwarp(poor), self.unwarp(np.maximum(mean + Z90 * sd, slow))], axis=0)
        score = self.unwarp(middle)
        for i in np.flatnonzero(trials < count):
            if len(runs := fresh.scores(self.view.trials[trials[i]])) > 1:  # full runs on fresh seeds need no model
                margin = fresh.margin(len(runs) - 1, runs.var(ddof=1) / len(runs))
                score[i], low[i], high[i] = np.clip(runs.mean() + np.array([0, -margin, margin]), *self._possible)
        return Predictions(score, low, high, risk)

    @property
    def _collapsed_score(self) -> float:
        """Warped. No better than any collapse so far, nor than any score that the GP was given."""
        rows = self.view.rows[self.collapsed]
        ends = rows["utility"][np.arange(len(rows)), rows["level"], 0]
        return float(np.append(self.warp(ends), self._y.min()).min())

    def unwarp(self, warped: np.ndarray) -> np.ndarray:
        """Into the user's units, and within what is possible."""
        return np.clip(self.sign * self.warp.inverse(np.asarray(warped)), *self._possible)


def _possible(scores: np.ndarray) -> tuple[float, float]:
    """Scores of one sign are taken not to pass 0 or ±1 unless they have, as with losses and accuracies."""
    seen = scores[np.isfinite(scores)]
    if not len(seen) or seen.min() < 0 < seen.max():
        return -np.inf, np.inf
    low = max((bound for bound in (-1, 0) if bound <= seen.min()), default=-np.inf)
    return low, min((bound for bound in (0, 1) if bound >= seen.max()), default=np.inf)
