"""A scale for scores that keeps the leaders apart, and knows which scores are wild."""

import math

import numpy as np


class ScoreScale:
    """Linear, unless poor scores would squeeze the good ones together.

    Then it is linear near the best score and logarithmic far from it, so that 0.97 and 0.99 are told
    apart beside 0.1. A score far beyond all the others, such as a penalty of 1e50, is drawn at the edge.
    """

    def __init__(self, name: str, scores: np.ndarray, sign: int) -> None:
        self.name, self.sign = name, sign
        utilities = np.unique(sign * scores[np.isfinite(scores)])
        self.empty = not len(utilities)
        self.best = 0.0 if self.empty else sign * utilities[-1]
        gaps = utilities[-1] - utilities[:-1] if len(utilities) > 1 else np.array([abs(self.best) / 100 or 1])
        reach = gaps[gaps / 1e4 <= np.quantile(gaps, 0.75, method="lower")].max()
        self.width = max(np.quantile(gaps, 0.25, method="lower") / 2, reach / 300)
        self.stretched = bool(reach > 20 * self.width)
        self.worst, self.wild = self.best - sign * reach, bool(gaps.max() > reach)  # the worst that is not wild
        near, far = self.forward(np.array([self.best, self.worst]))
        self.ends = np.sort([near + 0.14 * (near - far), far - (0.16 if self.wild else 0.08) * (near - far)])

    def forward(self, scores: np.ndarray) -> np.ndarray:
        offsets = (scores - self.best) / self.width
        return np.arcsinh(offsets) if self.stretched else offsets

    def inverse(self, places: np.ndarray) -> np.ndarray:
        return self.best + self.width * (np.sinh(np.clip(places, -50, 50)) if self.stretched else places)

    def clip(self, scores: np.ndarray) -> np.ndarray:
        """Into view. What is not finite stays out of it."""
        return np.where(np.isfinite(scores), np.clip(scores, *self.edges), np.nan)

    @property
    def edges(self) -> np.ndarray:
        """The lowest and the highest score that is drawn."""
        return self.inverse(widened(self.ends, -0.025))

    def ticks(self, count: int) -> list[float]:
        """The roundest score in the middle of each of `count` equal stretches, where scores are not wild."""
        edges = np.linspace(self.ends[0], self.ends[1], count + 1)
        margin = 0.18 * (edges[1] - edges[0])
        values = map(_roundest, self.inverse(edges[:-1] + margin), self.inverse(edges[1:] - margin))
        return [value for value in values if not self.wild or self.sign * (value - self.worst) >= 0]


def widened(ends: np.ndarray, share: float) -> np.ndarray:
    return ends + share * (ends - ends[::-1])


def _roundest(low: float, high: float) -> float:
    """The number between these two that takes the fewest digits to write."""
    if high <= low:
        return low
    power = 10.0 ** math.ceil(math.log10(high - low))
    nearest = (round((low + high) / 2 / step) * step for step in power * np.array([100, 10, 5, 1, 0.5, 0.2, 0.1]))
    return next((value for value in nearest if low <= value <= high), low)
