"""Axes in the user's own units: one for a parameter, and one for scores that keeps the leaders apart."""

import math
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from hpo.analysis.landscape import Grid
from hpo.analysis.scale import ScoreScale, widened
from hpo.problem.parameters import Choice, Int
from hpo.report.plots.style import text
from hpo.report.words import score_ticks, tick

Side = Literal["x", "y"]
MAX_LABELS = 10


def number(value: float, _position: object = None) -> str:
    return tick(value)


def parameter_axis(grid: Grid, ax: Axes, side: Side = "x") -> None:
    axis, parameter = getattr(ax, f"{side}axis"), grid.parameter
    axis.set_label_text(text(grid.name))
    if isinstance(parameter, Choice):
        shown = grid.places[:: math.ceil(parameter.size / MAX_LABELS)]
        room = 56 // len(shown) if side == "x" else 9
        axis.set_ticks(shown, [text(grid.values[int(i)], room) for i in shown])
        ax.set(**{f"{side}lim": (-0.5, parameter.size - 0.5)})
        return
    ends = grid.places[[0, -1]]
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
