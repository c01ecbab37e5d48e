"""An old study's model, asked about points of this study's space.

The model of final scores takes each guide's answer as one more input, and learns from new scores what it is worth.
"""

from functools import lru_cache

import numpy as np

from hpo.problem.parameters import Parameter
from hpo.problem.space import Space
from hpo.search.model.collapse import distances
from hpo.search.model.fitting import MAX_POINTS, subset
from hpo.search.view import StudyView, per_view
from hpo.search.warm import Lesson
from hpo.surrogate.gp import GP, inputs

KNOTS = 33  # of a range, between which its places in the old one are interpolated


class Guide:
    def __init__(self, lesson: Lesson, space: Space) -> None:
        self._old, self._points = lesson.space, lesson.points
        self._gp = _fitted(lesson)
        # A parameter that has been dropped stays where it was best, unless it is now a constant.
        self._fixed = self._points[0].copy()
        self._maps: dict[int, tuple[int, np.ndarray, np.ndarray]] = {}
        for axis, name in enumerate(self._old.axes):
            if name in space.axes:
                self._maps[axis] = space.axes.index(name), *_places(space[name], self._old[name])
            elif name in space:
                self._fixed[axis] = self._old[name].closest(space[name].decode(0.5))

    def __call__(self, points: np.ndarray, t: np.ndarray | float) -> np.ndarray:
        """How a run with these settings would have stood in the old study, at the same share of its length."""
        old = np.tile(self._fixed, (len(points), 1))
        for axis, (column, new_places, old_places) in self._maps.items():
            old[:, axis] = np.interp(points[:, column], new_places, old_places)
        apart = distances(old, self._points)
        trials = np.where(apart.min(axis=1) < 1e-6, apart.argmin(axis=1), -1)  # the very same settings keep their own
        return self._gp.mean(inputs(old, self._old.unordered, t, trials))


def _places(new: Parameter, old: Parameter) -> tuple[np.ndarray, np.ndarray]:
    values = new.levels(KNOTS if new.size > 8 * KNOTS else 8 * KNOTS)
    return np.array([new.encode(value) for value in values]), np.array([old.closest(value) for value in values])


@lru_cache(32)
def _fitted(lesson: Lesson) -> GP:
    trials = np.repeat(np.arange(len(lesson.standings)), [len(curve) for curve in lesson.standings])
    times, values = np.concatenate(lesson.standings).T
    x = inputs(lesson.points[trials], lesson.space.unordered, times, trials if times.any() else -1)
    some, kept = subset(values, MAX_POINTS // 4), subset(values, MAX_POINTS // 2)
    z = GP(x[some], values[some], lesson.space.unordered).fit().z
    return GP(x[kept], values[kept], lesson.space.unordered, z)


@per_view
def guides(view: StudyView) -> list[Guide]:
    return [Guide(lesson, view.space) for lesson in view.lessons]
