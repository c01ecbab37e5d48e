"""Axes in the user's own units: one for a parameter, and one for scores that keeps the leaders apart."""

import math
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from hpo.parameters import Choice, Int, Parameter
from hpo.report.style import text

Side = Literal["x", "y"]
MAX_LABELS = 10


def number(value: float, _position: object = None) -> str:
    return f"{value + 0.0:.12g}".replace("e-0", "e-").replace("e+", "e")


class ParameterScale:
    """A number lies at its value, and a choice at its place in the list."""

    def __init__(self, name: str, parameter: Parameter, resolution: int = 200) -> None:
        self.name, self.parameter = name, parameter
        self.values = parameter.levels(resolution)
        self.units = np.array([parameter.encode(value) for value in self.values])
        self.grid = self.place({name: value} for value in self.values)

    def place(self, configurations: Iterable[dict[str, Any]]) -> np.ndarray:
        """NaN where the parameter doesn't apply, or has a value that the space no longer holds."""
        return np.array([self._place(c[self.name]) if self.name in c else math.nan for c in configurations], float)

    def _place(self, value: Any) -> float:
        if (unit := self.parameter.encode(value)) is None:
            return math.nan
        return int(unit * self.parameter.size) if isinstance(self.parameter, Choice) else value

    def apply(self, ax: Axes, side: Side = "x") -> None:
        axis, parameter = getattr(ax, f"{side}axis"), self.parameter
        axis.set_label_text(text(self.name))
        if isinstance(parameter, Choice):
            shown = self.grid[:: math.ceil(parameter.size / MAX_LABELS)]
            room = 56 // len(shown) if side == "x" else 9
            axis.set_ticks(shown, [text(self.values[int(i)], room) for i in shown])
            ax.set(**{f"{side}lim": (-0.5, parameter.size - 0.5)})
            return
        ends = self.grid[[0, -1]]
        if parameter.log:
            ax.set(**{f"{side}scale": "log"})
            axis.set_major_locator(LogLocator(subs=(1,) if ends[1] > 300 * ends[0] else (1, 2, 5), numticks=8))
            axis.set_minor_locator(NullLocator())
        else:
            axis.set_major_locator(MaxNLocator(6, integer=isinstance(parameter, Int), steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(number))
        scale = axis.get_transform()
        ax.set(**{f"{side}lim": scale.inverted().transform(_widened(scale.transform(ends), 0.03))})


class ScoreScale:
    """Linear, unless poor scores would squeeze the good ones together.

    Then it is linear near the best score and logarithmic far from it, so that 0.97 and 0.99 are told
    apart beside 0.1. A score far beyond all the others, such as a penalty of 1e50, is drawn at the edge.
    """

    def __init__(self, name: str, scores: np.ndarray, sign: int) -> None:
        self.name, self.sign = name, sign
        merits = np.unique(sign * scores[np.isfinite(scores)])
        self.empty = not len(merits)
        self._best = 0.0 if self.empty else sign * merits[-1]
        gaps = merits[-1] - merits[:-1] if len(merits) > 1 else np.array([abs(self._best) / 100 or 1])
        reach = gaps[gaps / 1e4 <= np.quantile(gaps, 0.75, method="lower")].max()
        self._width = max(np.quantile(gaps, 0.25, method="lower") / 2, reach / 300)
        self.stretched = bool(reach > 20 * self._width)
        self.worst, self._wild = self._best - sign * reach, bool(gaps.max() > reach)  # the worst that is not wild
        near, far = self.forward(np.array([self._best, self.worst]))
        self.ends = np.sort([near + 0.14 * (near - far), far - (0.16 if self._wild else 0.08) * (near - far)])

    def forward(self, scores: np.ndarray) -> np.ndarray:
        offsets = (scores - self._best) / self._width
        return np.arcsinh(offsets) if self.stretched else offsets

    def inverse(self, places: np.ndarray) -> np.ndarray:
        return self._best + self._width * (np.sinh(np.clip(places, -50, 50)) if self.stretched else places)

    def clip(self, scores: np.ndarray) -> np.ndarray:
        """Into view. What is not finite stays out of it."""
        return np.where(np.isfinite(scores), np.clip(scores, *self.inverse(_widened(self.ends, -0.025))), np.nan)

    def ticks(self, count: int) -> dict[float, str]:
        """Places and labels: the roundest number in the middle of each of `count` equal stretches."""
        edges = np.linspace(self.ends[0], self.ends[1], count + 1)
        margin = 0.18 * (edges[1] - edges[0])
        values = map(_roundest, self.inverse(edges[:-1] + margin), self.inverse(edges[1:] - margin))
        ticks = {value: number(value) for value in values if not self._wild or self.sign * (value - self.worst) >= 0}
        return ticks | ({float(self.clip(np.array(-self.sign * 1e308))): "worse"} if self._wild else {})

    @property
    def label(self) -> str:
        return text(self.name, 24) + " (stretched scale)" * self.stretched

    def apply(self, ax: Axes, side: Side = "y", prefix: str = "") -> None:
        axis = getattr(ax, f"{side}axis")
        if self.stretched:
            getattr(ax, f"set_{side}scale")("function", functions=(self.forward, self.inverse))
        if self.stretched or self._wild or self.empty:
            ticks = {} if self.empty else self.ticks(8 if side == "y" else 5)
            axis.set_ticks(list(ticks), list(ticks.values()))
        axis.set_label_text(prefix + self.label)
        ax.set(**{f"{side}lim": self.inverse(self.ends)})


def _widened(ends: np.ndarray, share: float) -> np.ndarray:
    return ends + share * (ends - ends[::-1])


def _roundest(low: float, high: float) -> float:
    """The number between these two that takes the fewest digits to write."""
    if high <= low:
        return low
    power = 10.0 ** math.ceil(math.log10(high - low))
    nearest = (round((low + high) / 2 / step) * step for step in power * np.array([100, 10, 5, 1, 0.5, 0.2, 0.1]))
    return next((value for value in nearest if low <= value <= high), low)
