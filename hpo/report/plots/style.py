"""The one look of every plot. It leaves pyplot and matplotlib's global settings alone."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpo.analysis.findings import Findings
from hpo.analysis.marks import Mark
from hpo.errors import UsageError
from hpo.report.words import brief
from hpo.storage.records import State

# Okabe and Ito's palette, which holds up under colour blindness. Shapes repeat whatever colours say.
BLUE, SKY, ORANGE, GREEN, RED, PURPLE = "#0072B2", "#56B4E9", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
INK, GREY, FAINT = "#222222", "#777777", "#E6E6E6"
BEST: dict[str, Any] = {"marker": "*", "ms": 15, "mfc": "#F0E442", "mec": INK, "ls": "", "zorder": 5, "label": "best"}
FAILED: dict[str, Any] = {"marker": "x", "ms": 6, "color": RED, "ls": "", "zorder": 4, "label": "failed"}
OLD: dict[str, Any] = {"marker": "+", "color": GREY, "label": Mark.OLD.value}
STATES: dict[State, dict[str, Any]] = {State.FINISHED: {"color": BLUE}, State.RUNNING: {"color": GREEN, "mfc": "white"}}
CROWD = 300  # past this many marks, they shrink, and a vector file holds them as one image

# In inches. Fixed margins spare the trial drawing that an automatic layout needs, which doubles the time.
WIDTH, HEIGHT, LEFT, RIGHT, BELOW, ABOVE = 6.0, 4.6, 0.95, 0.25, 0.55, 1.0
COLUMNS = 3

Where = Axes | Sequence[Axes] | np.ndarray | None


class Picture(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain figure only once pyplot has been used."""
        self.savefig(png := io.BytesIO(), format="png", dpi=110)
        return png.getvalue()


def panels(given: Where, count: int = 1) -> list[Axes]:
    """`count` styled axes: the caller's, or those of a new figure."""
    axes = _grid(count) if given is None else list(np.ravel(np.asarray(given, object)))
    if len(axes) < count or not all(isinstance(ax, Axes) for ax in axes):
        raise UsageError(f"ax must be {count} matplotlib axes for this plot, as from plt.subplots(1, {count}).", "ax")
    return [styled(ax) for ax in axes[:count]]


def _grid(count: int) -> list[Axes]:
    rows = math.ceil(count / COLUMNS)
    columns = math.ceil(count / rows)
    figure = Picture((WIDTH * columns, HEIGHT * rows), dpi=150 if count <= 6 else 100, facecolor="white")
    inner = WIDTH - LEFT - RIGHT, HEIGHT - BELOW - ABOVE
    width, height = figure.get_size_inches()
    grid = figure.add_gridspec(
        rows,
        columns,
        left=LEFT / width,
        right=1 - RIGHT / width,
        bottom=BELOW / height,
        top=1 - ABOVE / height,
        wspace=WIDTH / inner[0] - 1,
        hspace=HEIGHT / inner[1] - 1,
    )
    return [figure.add_subplot(grid[i]) for i in range(count)]


def styled(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelsize=9, grid_color=FAINT, gridOn=True)
    ax.set_axisbelow(True)
    return ax


def figure_of(axes: Sequence[Axes]) -> Figure:
    return axes[0].figure.figure  # the root, should they be in a subfigure


def text(value: Any, limit: int = 40) -> str:
    """A user's value as a label. matplotlib would read what lies between two dollar signs as a formula."""
    return brief(value, limit).replace("$", r"\$")


def heading(ax: Axes, title: str, legend: bool = True) -> None:
    """The title and, in up to three rows beneath it, a legend that covers no data."""
    handles, labels = ax.get_legend_handles_labels() if legend else ([], [])
    rows = min(math.ceil(len(labels) / 4), 3)
    ax.set_title(title, loc="left", y=1, pad=8 + 14 * rows, fontsize=11, fontweight="bold")
    if labels:
        spacing: dict[str, Any] = {"handlelength": 1.3, "handletextpad": 0.4, "columnspacing": 0.9, "borderpad": 0}
        place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (-0.01, 1), "frameon": False}
        ax.legend(handles, labels, ncols=math.ceil(len(labels) / rows), fontsize=8.5, **spacing, **place)


def note(ax: Axes, message: str) -> None:
    """Says why there is nothing, or less than usual, to see."""
    ax.text(0.5, 0.7, message, transform=ax.transAxes, ha="center", va="center", color=GREY, fontsize=10)


def blank(ax: Axes, title: str, message: str) -> None:
    ax.set_axis_off()
    heading(ax, title)
    note(ax, message)


def dots(ax: Axes, x: np.ndarray, y: np.ndarray, crowd: int = 0, **look: Any) -> None:
    """Marks the points that have a place. With none, it draws nothing, which keeps them out of the legend."""
    if (placed := np.isfinite(x) & np.isfinite(y)).any():
        many = max(crowd, len(x)) > CROWD
        usual: dict[str, Any] = {"marker": "o", "ls": "", "ms": 5.5, "zorder": 3, "rasterized": many}
        small: dict[str, Any] = {"ms": 2.5, "mew": 0.5, "alpha": 0.6} if many else {}
        ax.plot(x[placed], y[placed], **usual | look | small)


def set_aside(found: Findings, ax: Axes, x: np.ndarray, y: np.ndarray, shown: np.ndarray) -> None:
    """The trials that no longer count."""
    for mark in (Mark.OLD, Mark.DISCARDED):
        own = shown & found.marks[mark]
        dots(ax, x[own], y[own], len(x), **OLD | {"label": mark.value})


def outcomes(found: Findings, ax: Axes, x: np.ndarray, y: np.ndarray, with_best: bool = True) -> None:
    """A mark for each trial that has not failed, under the table's word for its state."""
    for state in State:
        if state is not State.FAILED:
            own = found.rows["state"] == state
            dots(ax, x[own], y[own], len(x), label=state.value, **STATES.get(state, {"color": GREY, "mfc": "white"}))
    set_aside(found, ax, x, y, ~found.failed)
    if with_best and found.winner is not None:
        dots(ax, x[[found.winner]], y[[found.winner]], **BEST)
