"""Plots of how the search went: its progress, and each run's learning curve."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from hpo.analysis.curves import Curves, Vertex
from hpo.analysis.curves import curves as curves_of
from hpo.analysis.findings import Findings
from hpo.analysis.marks import Mark
from hpo.analysis.progress import Cost
from hpo.analysis.progress import progress as progress_of
from hpo.analysis.scale import ScoreScale
from hpo.checks import one_of
from hpo.report.plots import style
from hpo.report.plots.scales import number, score_axis

COSTS = tuple(cost.value for cost in Cost)
NO_SCORES = "No scores yet."


def progress(found: Findings, against: str | Sequence[str] = COSTS, ax: style.Where = None) -> Figure:
    costs = [one_of("against", cost, COSTS) for cost in (against if isinstance(against, list | tuple) else [against])]
    axes = style.panels(ax, len(costs or COSTS))
    for cost, panel in zip(costs or COSTS, axes, strict=True):
        if found.scale.empty:
            style.blank(panel, f"Progress in {cost}", NO_SCORES)
        else:
            _progress(found, cost, panel)
    return style.figure_of(axes)


def _progress(found: Findings, cost: str, ax: Axes) -> None:
    course = progress_of(found, Cost(cost))
    if len(course.best.trials):
        x, y = course.best.steps()
        ax.step(x, found.scale.clip(y), where="post", color=style.BLUE, lw=2, label="best so far")
    style.outcomes(found, ax, course.spent, found.scale.clip(found.scores))
    score_axis(found.scale, ax)
    ax.set(xlabel=f"{cost} spent", xlim=(0, 1.03 * course.best.total or 1))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=cost == Cost.EPOCHS, steps=[1, 2, 5, 10]))
    style.heading(ax, f"Progress in {cost}")


def curves(found: Findings, ax: style.Where = None) -> Figure:
    (panel,) = style.panels(ax)
    if (drawn := curves_of(found)).scale.empty:
        style.blank(panel, "Learning curves", NO_SCORES)
    else:
        _curves(found, drawn, panel)
    return style.figure_of([panel])


def _curves(found: Findings, drawn: Curves, ax: Axes) -> None:
    lines = [_placed(line, drawn.scale) for line in drawn.lines]
    finished = found.finished & ~found.marks[Mark.OLD]
    for own, colour, width in ((~finished, style.GREY, 0.7), (finished, style.BLUE, 1.0)):
        some = [lines[number] for number in np.flatnonzero(own)]
        ax.add_collection(LineCollection(some, colors=colour, lw=width, alpha=0.6, rasterized=len(lines) > style.CROWD))
    promoted = _placed([vertex for vertices in drawn.promotions for vertex in vertices], drawn.scale)
    style.dots(ax, *promoted.T, marker=">", ms=5, color=style.GREEN, label="promoted")
    ends = np.array([line[-1] if len(line) else (np.nan, np.nan) for line in lines])
    style.outcomes(found, ax, ends[:, 0], ends[:, 1])
    style.dots(ax, *ends[found.failed].T, **style.FAILED)
    if found.winner is not None:
        ax.plot(*lines[found.winner].T, color=style.ORANGE, lw=2)
    score_axis(drawn.scale, ax)
    _epoch_axis(ax, drawn.longest, drawn.log)
    style.heading(ax, "Learning curves")


def _placed(vertices: list[Vertex], scale: ScoreScale) -> np.ndarray:
    epochs, scores = np.array(vertices, float).reshape(-1, 2).T
    return np.column_stack([epochs, scale.clip(scores)])


def _epoch_axis(ax: Axes, longest: int, log: bool) -> None:
    ax.set_xlabel("epoch")
    if log:
        ax.set(xscale="log", xlim=(0.9, 1.1 * longest))
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if longest < 500 else (1,)))
        ax.xaxis.set_minor_locator(NullLocator())
        ax.xaxis.set_major_formatter(FuncFormatter(number))
    else:
        ax.set_xlim(0.5, 1.02 * longest + 0.5)
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
