"""Axes in the user's own units: one for a parameter, and one for scores that keeps the leaders apart."""

import math
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from hpo.analysis.scale import ScoreScale, widened
from hpo.problem.parameters import Choice, Int, Parameter
from hpo.report.plots.style import text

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
        elif parameter.logit:
            ax.set(**{f"{side}scale": "logit"})
            axis.set_minor_locator(NullLocator())
        else:
            axis.set_major_locator(MaxNLocator(6, integer=isinstance(parameter, Int), steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(number))
        scale = axis.get_transform()
        ax.set(**{f"{side}lim": scale.inverted().transform(widened(scale.transform(ends), 0.03))})


def score_ticks(scale: ScoreScale, count: int) -> dict[float, str]:
    """Places and labels: the roundest number in the middle of each of `count` equal stretches."""
    edges = np.linspace(scale.ends[0], scale.ends[1], count + 1)
    margin = 0.18 * (edges[1] - edges[0])
    values = map(_roundest, scale.inverse(edges[:-1] + margin), scale.inverse(edges[1:] - margin))
    ticks = {value: number(value) for value in values if not scale.wild or scale.sign * (value - scale.worst) >= 0}
    return ticks | ({float(scale.clip(np.array(-scale.sign * 1e308))): "worse"} if scale.wild else {})


def score_label(scale: ScoreScale) -> str:
    name = text(scale.name, 24)
    return f"{name} (stretched scale)" if scale.stretched else name


def score_axis(scale: ScoreScale, ax: Axes, side: Side = "y", prefix: str = "") -> None:
    axis = getattr(ax, f"{side}axis")
    if scale.stretched:
        getattr(ax, f"set_{side}scale")("function", functions=(scale.forward, scale.inverse))
    if scale.stretched or scale.wild or scale.empty:
        ticks = {} if scale.empty else score_ticks(scale, 8 if side == "y" else 5)
        axis.set_ticks(list(ticks), list(ticks.values()))
    axis.set_label_text(prefix + score_label(scale))
    ax.set(**{f"{side}lim": scale.inverse(scale.ends)})


def _roundest(low: float, high: float) -> float:
    """The number between these two that takes the fewest digits to write."""
    if high <= low:
        return low
    power = 10.0 ** math.ceil(math.log10(high - low))
    nearest = (round((low + high) / 2 / step) * step for step in power * np.array([100, 10, 5, 1, 0.5, 0.2, 0.1]))
    return next((value for value in nearest if low <= value <= high), low)
