"""The acquisition function, as a logarithm, and the search for its highest points.

    acquisition = expected improvement × the chance of a sound run within the limits × the pull of the user's guess

With several metrics to optimise, the improvement is in the volume that the Pareto front covers.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr

from hpo.problem.space import Space
from hpo.search import pareto
from hpo.search.model.collapse import is_the_rule
from hpo.search.model.evidence import lowest_rung
from hpo.search.model.final_score import FinalScoreModel
from hpo.search.model.fitting import MAX_POINTS
from hpo.search.view import StudyView
from hpo.storage.records import State
from hpo.surrogate.acquisition import hypervolume_improvement, log_expected_improvement

CANDIDATES = 200
STEPS = (0.3, 0.2, 0.1, 0.05, 0.03)  # the scale of each round of refinement
GUESS_WIDTH, GUESS_WEIGHT = 0.2, 5  # its pull is a Gaussian to the power weight / trials, so it fades
CROWD, CROWD_RADIUS = 3, 0.02
HOPELESS = -25  # where no point is worth more, a random one can at least show the model to be wrong


class Acquisition:
    def __init__(self, view: StudyView) -> None:
        self._view, self._space, self._rows = view, view.space, view.rows
        goal, rows, lowest = view.goal, view.rows, lowest_rung(view)
        self.models = [FinalScoreModel(view, metric, lowest) for metric in range(len(goal.needed))]
        # Early failures are low scores anyway.
        self._risk = self.models[0].risk if self.models[0].collapsed.any() or is_the_rule(view) else None
        self.new_fits = {name: fit for model in self.models for name, fit in model.new_fits.items()}
        self.new_fits |= self._risk.new_fits if self._risk else {}

        pending = np.flatnonzero((rows["state"] == State.RUNNING) & (rows["level"] < lowest) & rows["placed"])
        for model in self.models:
            model.fantasize(rows["point"][pending])
        # A short run leaves the model unsure of its end, but its twin would only be stopped there too.
        self._taken = rows["point"][rows["current"]][-MAX_POINTS:] if view.rungs.top else rows["point"][pending]
        # Improvement is measured from what the model believes of the trials, not from their luckiest score.
        known = np.unique(self.models[0].trials)
        known = known[rows["inside"][known] & (rows["state"][known] != State.FAILED)]
        within = view.violation(rows["utility"][known, rows["level"][known]], rows["level"][known]) == 0
        if goal.limits:
            pending = pending[self.log_chance(rows["point"][pending]) > np.log(0.5)]
        points = rows["point"][np.concatenate([known[within], pending])]
        means = np.column_stack([model.mean(points) for model in self.models[: len(goal.signs)]])
        if self._risk and len(points):
            means[:, 0] = self.models[0].discounted(means[:, 0], points)
        self.leaders = points[np.argsort(-means[:, 0])[:3] if len(goal.signs) == 1 else pareto.undominated(means)]
        self.improvement = self._improvement(means)

        near_edge = (np.abs(rows["point"][:, self._space.continuous] - 0.5) > 0.5 - CROWD_RADIUS).any(axis=1)
        self._edge_points = rows["point"][near_edge & rows["current"]][-200:]

    def _improvement(self, means: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        optimised = self.models[: means.shape[1]]
        if not len(means):  # nothing keeps to the limits yet, so only that counts
            return lambda points: np.zeros(len(points))
        if len(optimised) == 1:
            return lambda points: log_expected_improvement(*optimised[0].posterior(points), means.max())

        # Volume is measured in the user's units, so the front and the cells' centres pass through the warps.
        front = np.column_stack([model.warp.inverse(m) for model, m in zip(optimised, means.T, strict=True)])
        front = front[pareto.undominated(front)]
        cells = 48 if len(optimised) == 2 else 20
        edges = [_edges(model, best, cells) for model, best in zip(optimised, front.T, strict=True)]
        centres, volume = pareto.open_cells(front, edges)
        levels = [model.warp(centre) for model, centre in zip(optimised, centres, strict=True)]
        return lambda points: np.log(
            hypervolume_improvement([model.posterior(points) for model in optimised], levels, volume) + 1e-300
        )

    def log_chance(self, points: np.ndarray) -> np.ndarray:
        """That a run keeps to the limits, and does not collapse."""
        goal = self._view.goal
        total = np.log(np.maximum(1 - self._risk(points), 1e-9)) if self._risk else np.zeros(len(points))
        for limit in goal.limits:
            model = self.models[goal.needed.index(limit.metric)]
            mean, sd = model.posterior(points)
            bound = model.warp(np.array(model.sign * limit.bound))
            total += log_ndtr(limit.sign * model.sign * (mean - bound) / sd)
        return total

    def _log_pull(self, points: np.ndarray) -> np.ndarray:
        gaps = np.abs(points - self._space.guess())
        gaps = np.where(self._space.unordered > 0, 2 * GUESS_WIDTH * (gaps > 1e-9), gaps)
        return -np.nansum((gaps / GUESS_WIDTH) ** 2, axis=1) / 2 * GUESS_WEIGHT / self._view.count

    def _crowded(self, points: np.ndarray) -> np.ndarray:
        """Beside a taken point, or in a pile at a bound, where a slope promises more for ever."""
        radius = np.where(self._space.continuous, CROWD_RADIUS, 1e-9)

        def neighbours(others: np.ndarray) -> np.ndarray:
            a, b = (np.nan_to_num(each, nan=-1) / radius for each in (points, others))
            return (cdist(a, b, "chebyshev") <= 1).sum(axis=1) if len(others) else np.zeros(len(points))

        return (neighbours(self._taken) > 0) | (neighbours(self._edge_points) >= CROWD)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        value = self.improvement(points) + self.log_chance(points) + self._log_pull(points)
        return np.where(self._crowded(points), -np.inf, value)

    def best_of_random(self, rng: np.random.Generator, count: int, more: np.ndarray) -> np.ndarray:
        points = np.vstack([self._view.random_points(rng, count), more])
        return points[np.argsort(-self(points), kind="stable")]

    def best_points(self, rng: np.random.Generator, more: np.ndarray) -> np.ndarray:
        """Candidates that have a hope, best first: random ones, `more` and the leaders' neighbours, refined."""
        space = self._space
        points = np.vstack([self._view.random_points(rng, CANDIDATES), more])
        if len(self.leaders):
            points = np.vstack([points, _near(space, self.leaders, CANDIDATES, 0.25, rng)])
        tried = {point.tobytes() for point in self._rows["point"][self._rows["current"]]}

        def value(points: np.ndarray) -> np.ndarray:
            is_new = np.array([point.tobytes() not in tried for point in points])
            return np.where(is_new & self._view.settings.constraints.allowed(points, space), self(points), -np.inf)

        values = value(points)
        for step in STEPS[::2] if self._view.rungs.top else STEPS:
            near = _near(space, points[np.argsort(-values)[:5]], CANDIDATES // 2, step, rng)
            points, values = np.vstack([points, near]), np.concatenate([values, value(near)])
        ranked = np.argsort(-values, kind="stable")
        return points[ranked[values[ranked] > HOPELESS]]


def _near(space: Space, centres: np.ndarray, count: int, step: float, rng: np.random.Generator) -> np.ndarray:
    """Copies of `centres`, each changed along a few axes, by steps of varied size."""
    shape = (count, len(space.axes))
    points, fresh = centres[rng.integers(len(centres), size=count)], rng.random(shape)
    moves = rng.random(shape) < rng.random((count, 1)) ** 2
    moves[np.arange(count), rng.integers(shape[1], size=count)] = True
    moved = np.where(
        space.unordered > 0, fresh, points + rng.normal(size=shape) * step * rng.lognormal(0, 0.7, (count, 1))
    )
    return space.snap(np.where(np.isnan(points), fresh, np.where(moves, moved, points)))


def _edges(model: FinalScoreModel, front: np.ndarray, cells: int) -> np.ndarray:
    """Cell edges along one metric: from a poor score to beyond the best, and at the front's own values."""
    seen = model.warp.values
    # The worst few scores may be penalties, which would stretch the grid without end.
    poor, median, beyond = model.warp.inverse(np.array([np.quantile(seen, 0.03), np.median(seen), seen.max() + 1]))
    poor = max(poor, median - 20 * (beyond - median))
    low = min(poor, front.min()) - 0.1 * (beyond - poor)
    even = np.linspace(low, max(beyond, low + 1e-9 * (abs(low) or 1)), cells)
    stride = math.ceil(len(front) / cells)  # a long front is thinned to at most as many edges again
    return np.unique(np.concatenate([even, np.sort(front)[::stride]]))
