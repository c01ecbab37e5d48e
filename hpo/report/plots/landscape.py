"""Plots of the model over the space: along one parameter, and across two."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from mpl_toolkits.axes_grid1 import make_axes_locatable

from hpo.analysis.findings import Findings
from hpo.analysis.landscape import Grid, Slice, across, along, grid_through_best
from hpo.errors import UsageError
from hpo.problem.parameters import Choice
from hpo.report.plots import style
from hpo.report.plots.scales import number, parameter_axis, score_axis, score_label
from hpo.report.words import score_ticks

ORIGINS = {
    "initial": ("initial", "s", style.INK),
    "model": ("model (queried)", "o", style.RED),
    "random": ("random", "D", style.PURPLE),
    "added": ("added", "^", style.GREEN),
    "enqueued": ("enqueued", ">", style.GREEN),
    "baseline": ("baseline", "p", style.INK),
    "warm": ("warm start", "v", style.PURPLE),
}
MAX_PANELS = 12
NO_MODEL = "No model yet: it needs scores that differ."


def posterior(found: Findings, params: str | Sequence[str] | None = None, ax: style.Where = None) -> Figure:
    names = found.foremost(MAX_PANELS) if params is None else found.axes(params)
    axes = style.panels(ax, len(names) or 1)
    if not names:
        style.blank(axes[0], "Posterior", "No parameter varies.")
    for name, panel in zip(names, axes, strict=False):
        _along(found, grid_through_best(found, name), panel, legend=panel is axes[0])
    return style.figure_of(axes)


def _along(found: Findings, grid: Grid, ax: Axes, legend: bool) -> None:
    below = style.styled(make_axes_locatable(ax).append_axes("bottom", "27%", pad=0.12, sharex=ax))
    parameter_axis(grid, below)
    score_axis(found.scale, ax)
    ax.tick_params(labelbottom=False)
    below.set_ylabel("expected\nimprovement", fontsize=8)
    if not (expected := along(found, grid)):
        style.note(ax, "No trial has used this parameter." if found.surface else NO_MODEL)
        below.set_yticks([])
    else:
        _band(grid, expected, ax)
        _improvement(grid, expected.improvement, below)
    x = grid.place(trial.params for trial in found.trials)
    _trials(found, ax, x, found.scale.clip(found.scores))
    beneath = np.where(found.failed, -0.025, np.nan)  # off the scale, since a failure is no score
    style.dots(ax, x, beneath, transform=ax.get_xaxis_transform(), clip_on=False, **style.FAILED)
    when = " at the last epoch" if found.view.rungs.top else ""
    others = ", others at their best" if len(found.space.axes) > 1 else ""
    style.heading(ax, f"Posterior{when}{others}", legend)


def _band(grid: Grid, expected: Slice, ax: Axes) -> None:
    line, low, high, risky = expected.line, expected.low, expected.high, expected.risky
    shade: dict[str, Any] = {"color": style.SKY, "alpha": 0.3, "lw": 0, "label": "90% band"}
    danger: dict[str, Any] = {"color": style.RED, "alpha": 0.15, "lw": 0, "label": "may fail or collapse"}
    danger["transform"] = ax.get_xaxis_transform()
    if isinstance(grid.parameter, Choice):
        ax.hlines(line, grid.places - 0.3, grid.places + 0.3, color=style.BLUE, lw=2, label="mean")
        ax.bar(grid.places, high - low, 0.6, low, **shade)
        if risky.any():
            ax.bar(grid.places[risky], 1, 0.8, **danger)
    else:
        ax.plot(grid.places, line, color=style.BLUE, lw=2, label="mean")
        ax.fill_between(grid.places, low, high, **shade)
        if risky.any():
            ax.fill_between(grid.places, 0, 1, where=risky, **danger)


def _improvement(grid: Grid, gains: np.ndarray, ax: Axes) -> None:
    if isinstance(grid.parameter, Choice):
        ax.bar(grid.places, gains, 0.6, color=style.GREEN, alpha=0.6)
    else:
        ax.fill_between(grid.places, gains, facecolor=(style.GREEN, 0.35), edgecolor=style.GREEN)
    ax.set_ylim(0, 1.1 * gains.max() if gains.max() > 1e-200 else 1)
    ax.yaxis.set_major_locator(MaxNLocator(2, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(FuncFormatter(number))


def _trials(found: Findings, ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """The shape tells where a trial came from. A hollow one has not been trained to its end."""
    origins = np.array([trial.origin for trial in found.trials], str)
    placed = np.isfinite(x) & np.isfinite(y) & ~found.failed
    style.set_aside(found, ax, x, y, placed)
    placed &= found.rows["current"]
    for origin, (label, marker, colour) in ORIGINS.items():
        if (own := placed & (origins == origin)).any():
            look: dict[str, Any] = {"marker": marker, "color": colour}
            ax.plot([], [], ls="", ms=5.5, label=label, **look)
            style.dots(ax, x[own & ~found.finished], y[own & ~found.finished], len(x), mfc="white", **look)
            style.dots(ax, x[own & found.finished], y[own & found.finished], len(x), **look)
    if (placed & ~found.finished).any():
        ax.plot([], [], "o", ms=5.5, color=style.GREY, mfc="white", label="hollow: unfinished")
    if found.winner is not None:
        style.dots(ax, x[[found.winner]], y[[found.winner]], **style.BEST)


def contour(found: Findings, x: str | None = None, y: str | None = None, ax: style.Where = None) -> Figure:
    named = found.axes([name for name in (x, y) if name is not None])
    if x is not None and x == y:
        raise UsageError(f"x and y are both {x!r}. Name two parameters, or use plot_posterior for one.")
    (panel,) = style.panels(ax)
    if len(found.space.axes) < 2:
        style.blank(panel, "Predicted score", "This needs two parameters that vary.")
    else:
        spare = (name for name in ([] if len(named) == 2 else found.foremost(2)) if name not in named)
        first, second = (Grid(n, found.space[n], 40) for n in (x or next(spare), y or next(spare)))
        _across(found, first, second, panel)
    return style.figure_of([panel])


def _across(found: Findings, first: Grid, second: Grid, ax: Axes) -> None:
    parameter_axis(first, ax, "x")
    parameter_axis(second, ax, "y")
    ax.grid(False)
    if (scores := across(found, first, second)) is None:
        style.note(ax, "No trial has used both parameters." if found.surface else NO_MODEL)
    else:
        _surface(found, first, second, found.scale.forward(found.scale.clip(scores)), ax)
    x, y = (grid.place(trial.params for trial in found.trials) for grid in (first, second))
    _trials(found, ax, x, y)
    style.dots(ax, x[found.failed], y[found.failed], len(x), **style.FAILED)
    style.heading(ax, "Predicted score, others at their best" if len(found.space.axes) > 2 else "Predicted score")


def _surface(found: Findings, x: Grid, y: Grid, heights: np.ndarray, ax: Axes) -> None:
    """`heights` are places on the score's scale, so that colours too keep the good scores apart."""
    low, high = found.scale.ends
    colours = "Blues_r" if found.goal.sign > 0 else "Blues"  # the lighter, the better, where the marks crowd
    if any(isinstance(grid.parameter, Choice) for grid in (x, y)) or np.isnan(heights).any():
        surface: Any = ax.pcolormesh(x.places, y.places, heights, cmap=colours, vmin=low, vmax=high, rasterized=True)
    else:
        surface = ax.contourf(x.places, y.places, heights, np.linspace(low, high, 17), cmap=colours)
    bar, ticks = ax.figure.colorbar(surface, ax=ax, pad=0.02), score_ticks(found.scale, 6)
    bar.set_label(score_label(found.scale), fontsize=9)
    bar.set_ticks(list(found.scale.forward(np.array(list(ticks)))), labels=list(ticks.values()), fontsize=9)
