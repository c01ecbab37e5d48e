"""Turns scores of any scale, with outliers and failures, into values that suit a Gaussian process."""

import numpy as np
from scipy.special import ndtri


def ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1, with ties sharing their mean."""
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[group]


class Warp:
    """An increasing map, fitted to `scores` (higher is better; NaN is a failure), that standardises them.

    Scores are replaced by the Gaussian quantiles of their ranks, so that a penalty of 1e50 is merely last.
    But those above the median of the `first` so many keep their spacing, which tells the GP how a peak is shaped.
    """

    def __init__(self, scores: np.ndarray, first: int) -> None:
        good = np.isfinite(scores)
        y = scores[good] if good.any() else np.zeros(1)
        z = ndtri(ranks(y))
        if (ordinary := _ordinary(y, first)) < y.max():
            below = y < ordinary
            z[below] = ndtri(ranks(y[below]) / 2) / 2
            z[~below] = (y[~below] - ordinary) / (y.max() - ordinary)
        values = np.full(len(scores), z.min() - (0.1 * z.std() or 1))
        values[good] = z[: good.sum()]
        shift, scale = (values.mean(), values.std() or 1.0) if len(values) else (0.0, 1.0)
        self.values = (values - shift) / scale
        self._scores, places = np.unique(y, return_index=True)
        self._warped = (z[places] - shift) / scale

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return _through(scores, self._scores, self._warped)

    def inverse(self, warped: np.ndarray) -> np.ndarray:
        if len(self._scores) == 1:
            return np.full_like(warped, self._scores[0])
        return _through(warped, self._warped, self._scores)


def _ordinary(y: np.ndarray, count: int) -> float:
    """The median of the first scores: later ones may crowd at the peak, and their median would magnify noise.

    If penalties are in the majority there, the worst score that is not one.
    """
    first = np.sort(y[:count])
    levels = np.unique(y[y >= first[(len(first) - 1) // 2]])[::-1]
    gaps = levels[0] - levels
    leaps = np.flatnonzero(gaps[3:] / 1e3 > gaps[2:-1])
    return levels[leaps[-1] + 2] if len(leaps) else levels[-1]


def _through(x: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Linear between the known points, and beyond them at the mean slope of the outermost few."""
    if len(xs) == 1:
        return ys[0] + 3 * np.sign(x - xs[0])
    k = min(max(len(xs) // 10, 2), len(xs) - 1)
    below, above = (ys[k] - ys[0]) / (xs[k] - xs[0] or 1), (ys[-1] - ys[-1 - k]) / (xs[-1] - xs[-1 - k] or 1)
    return np.interp(x, xs, ys) + below * np.minimum(x - xs[0], 0) + above * np.maximum(x - xs[-1], 0)
