"""Plots that weigh the result: what mattered, how far to trust the model, and what trades against what."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpo.analysis import tradeoffs
from hpo.analysis.findings import Findings
from hpo.analysis.marks import Mark
from hpo.report.plots import style
from hpo.report.plots.landscape import NO_MODEL
from hpo.report.plots.scales import Side, score_axis

MAX_BARS = 20


def importance(found: Findings, ax: style.Where = None) -> Figure:
    (panel,) = style.panels(ax)
    if found.importance:
        _bars(found.importance, panel)
    else:
        style.blank(panel, "Importance", NO_MODEL)
    return style.figure_of([panel])


def _bars(shares: dict[str, float], ax: Axes) -> None:
    """Names go beside the bars' ends, where there is room for long ones."""
    shown = list(shares.items())[:MAX_BARS]
    bars = ax.barh(range(len(shown)), [100 * share for _, share in shown], 0.7, color=style.BLUE)
    labels = [f"{style.text(name, 22)}  {share:.0%}" for name, share in shown]
    ax.bar_label(bars, labels, padding=4, fontsize=9 if len(shown) > 12 else 10)
    ax.set(xlabel="share of the effect on the score (%)", yticks=[], xlim=(0, 170 * shown[0][1]))
    ax.set_ylim(max(len(shown), 4) - 0.4, -0.6)
    ax.set_xticks([tick for tick in ax.get_xticks() if tick <= min(100, ax.get_xlim()[1])])
    style.heading(ax, f"Importance, the first {MAX_BARS} of {len(shares)}" if len(shares) > MAX_BARS else "Importance")


def cross_validation(found: Findings, ax: style.Where = None) -> Figure:
    (panel,) = style.panels(ax)
    title, scale = "Each score, predicted without it", found.scale
    if not (check := found.check):
        style.blank(panel, title, NO_MODEL)
        return style.figure_of([panel])
    x, y, low, high = map(scale.clip, check[:4])
    panel.plot(*[scale.inverse(scale.ends)] * 2, color=style.INK, lw=0.8, ls="--", label="perfect")
    panel.vlines(x, low, high, color=style.SKY, lw=1, label="90% interval", rasterized=len(x) > style.CROWD)
    by_trial = np.full((2, len(found.trials)), np.nan)
    by_trial[:, check.trials] = x, y
    style.outcomes(found, panel, by_trial[0], by_trial[1], with_best=False)
    score_axis(scale, panel, "x", "observed ")
    score_axis(scale, panel, "y", "predicted ")
    style.heading(panel, title)
    return style.figure_of([panel])


def pareto(found: Findings, ax: style.Where = None) -> Figure:
    """A panel for each pair of metrics. Where one metric is optimised, it is set against each limited one."""
    pairs = tradeoffs.pairs(found)
    axes = style.panels(ax, len(pairs) or 1)
    if not pairs:
        style.blank(axes[0], "Pareto front", "This needs two metrics, in direction or limits.")
    for (up, across), panel in zip(pairs, axes, strict=False):
        if found.finished.any():
            _front(found, across, up, panel)
        else:
            style.blank(panel, "Pareto front", "No trial has finished.")
    return style.figure_of(axes)


def _front(found: Findings, across: str, up: str, ax: Axes) -> None:
    x, y = _metric_axis(found, across, ax, "x"), _metric_axis(found, up, ax, "y")
    over, old = found.marks[Mark.OVER_LIMIT], found.marks[Mark.OLD]
    style.dots(ax, x[over & ~old], y[over & ~old], len(x), color=style.GREY, mfc="white", label=Mark.OVER_LIMIT.value)
    style.dots(ax, x[~over & ~old], y[~over & ~old], len(x), color=style.SKY, label="finished")
    style.dots(ax, x[old], y[old], len(x), **style.OLD)
    front = [trial.number for trial in found.view.pareto_front()]
    if len(found.goal.signs) > 1:
        line = "-" if len(found.goal.signs) == 2 else ""  # with three metrics, the front is no line
        style.dots(
            ax, x[front], y[front], marker="D", color=style.BLUE, label=Mark.FRONT.value, ls=line, ds="steps-pre"
        )
    if found.winner is not None:
        style.dots(ax, x[[found.winner]], y[[found.winner]], **style.BEST)
    style.heading(ax, "Pareto front" if len(found.goal.signs) > 1 else "Score against its limit")


def _metric_axis(found: Findings, name: str, ax: Axes, side: Side) -> np.ndarray:
    """Sets up one side for a metric, with its limits, and returns where the finished trials lie along it."""
    values, limits, scale = tradeoffs.measure(found, name)
    for bound in limits:
        (ax.axvline if side == "x" else ax.axhline)(bound, color=style.RED, lw=1, ls="--", label="limit")
    score_axis(scale, ax, side)
    return scale.clip(values)
