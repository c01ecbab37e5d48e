"""What the model expects over the space: along one parameter, and across two."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpo.analysis.findings import RISKY, Findings
from hpo.analysis.prediction import trial_of
from hpo.problem.parameters import Choice, Parameter


class Grid:
    """Values of a parameter, and where each lies: a number at its value, and a choice at its place in the list."""

    def __init__(self, name: str, parameter: Parameter, resolution: int = 200, including: Any = None) -> None:
        self.name, self.parameter = name, parameter
        self.values = parameter.levels(resolution)
        if not isinstance(parameter, Choice) and parameter.contains(including):
            self.values = sorted({*self.values, including})
        self.units = np.array([parameter.encode(value) for value in self.values])
        self.places = self.place({name: value} for value in self.values)

    def place(self, configurations: Iterable[dict[str, Any]]) -> np.ndarray:
        """NaN where the parameter doesn't apply, or has a value that the space no longer holds."""
        return np.array([self._place(c[self.name]) if self.name in c else math.nan for c in configurations], float)

    def _place(self, value: Any) -> float:
        if (unit := self.parameter.encode(value)) is None:
            return math.nan
        return int(unit * self.parameter.size) if isinstance(self.parameter, Choice) else value


@dataclass(frozen=True)
class Slice:
    """At each value of a grid, with the other parameters held at their best."""

    line: np.ndarray  # the typical score, or NaN where one figure can't stand for the prediction
    low: np.ndarray
    high: np.ndarray
    risky: np.ndarray
    improvement: np.ndarray


def grid_through_best(found: Findings, name: str, resolution: int = 200) -> Grid:
    """It holds the best trial's own value, so that a line along it passes through what is expected of that trial."""
    best = None if found.winner is None else found.trials[found.winner].params.get(name)
    return Grid(name, found.space[name], resolution, including=best)


def along(found: Findings, grid: Grid) -> Slice | None:
    """None without a model, or if no trial has used the parameter."""
    if not found.surface or (points := _points(found, grid)) is None:
        return None
    trials = np.full(len(points), len(found.trials))
    if found.winner is not None:
        is_best = np.isclose(points, found.rows["point"][found.winner], rtol=0, atol=1e-12, equal_nan=True).all(axis=1)
        trials[is_best] = trial_of(found.view, found.trials[found.winner].params)
    predictions = found.surface.predict(points, trials)
    line = np.where(found.is_precise(predictions), predictions.score, np.nan)
    return Slice(line, predictions.low, predictions.high, predictions.risk >= RISKY, found.surface.improvement(points))


def across(found: Findings, x: Grid, y: Grid) -> np.ndarray | None:
    """The typical score, in a row for each value of `y`. It is NaN where either parameter doesn't apply."""
    if not found.surface or (points := _points(found, x, y)) is None:
        return None
    applies = np.isfinite(points[:, [found.space.axes.index(grid.name) for grid in (x, y)]]).all(axis=1)
    return np.where(applies, found.surface.predict(points).score, np.nan).reshape(len(x.values), -1).T


def _points(found: Findings, *grids: Grid) -> np.ndarray | None:
    names = [grid.name for grid in grids]
    if (anchor := found.anchor(*names)) is None:
        return None
    units = np.array(list(itertools.product(*(grid.units for grid in grids))))
    # A parameter that the anchor lacks may come to apply along the slice.
    others = [found.anchor(name) if np.isnan(u) else anchor for name, u in zip(found.space.axes, anchor, strict=True)]
    points = np.tile([0.5 if point is None else point[i] for i, point in enumerate(others)], (len(units), 1))
    points[:, [found.space.axes.index(name) for name in names]] = units
    return found.space.snap(points)
