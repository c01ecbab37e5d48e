"""The trials as rows and columns. The page's table, filter and plots all name things by these columns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hpo.analysis import tradeoffs
from hpo.analysis.findings import Findings
from hpo.analysis.scale import ScoreScale
from hpo.problem.goal import Metrics
from hpo.problem.parameters import Choice, Int
from hpo.report.page import axes
from hpo.report.words import exact

Cell = float | str | None
MAX_TEXT = 2000  # characters of a cell
EXACT_INTEGERS = 2**53  # in JavaScript


@dataclass
class Column:
    name: str
    role: Literal["trial", "goal", "parameter", "metric"]
    cells: list[Cell]
    axis: axes.Axis | None = None
    way: int = 1  # of its first sort: 1 puts the least first


def cell(value: Any) -> Cell:
    """Numbers stay numbers, so that they sort as such."""
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    return value if type(value) is int and abs(value) <= EXACT_INTEGERS else exact(value)[:MAX_TEXT]


def columns(found: Findings) -> list[Column]:
    """The trial's number, its state and its score come first. A name that would clash is prefixed."""
    trials = found.trials
    own = [
        _plain("trial", "trial", [trial.number for trial in trials]),
        Column("state", "trial", [trial.state for trial in trials]),
        _plain("epochs", "trial", [len(trial.curve) for trial in trials], way=-1),
        _plain("seconds", "trial", [round(sum(run.seconds for run in trial.runs), 3) for trial in trials], way=-1),
        Column("origin", "trial", [trial.origin for trial in trials]),
        Column("seed", "trial", [trial.run.seed for trial in trials]),
    ]
    # A failed trial has no result, whatever it last reported.
    reports = [{} if has_failed else trial.metrics for trial, has_failed in zip(trials, found.failed, strict=True)]
    users = [*_goals(found, reports), *_parameters(found), *_other_metrics(found, reports)]
    taken = {column.name for column in own}
    for column in users:
        if column.name in taken:
            column.name = f"{'params' if column.role == 'parameter' else 'metrics'}.{column.name}"
            column.axis = column.axis and column.axis | {"name": column.name}
        taken.add(column.name)
    return [*own[:2], *users, *own[2:]]


def _metric_cells(reports: list[Metrics], name: str) -> list[Cell]:
    return [cell(metrics[name]) if name in metrics else None for metrics in reports]


def _goals(found: Findings, reports: list[Metrics]) -> Iterator[Column]:
    for name, sign in zip(found.goal.needed, found.goal.needed_signs.tolist(), strict=True):
        cells = _metric_cells(reports, name)
        values = np.append(_numbers(cells), tradeoffs.measure(found, name).limits)
        yield Column(exact(name), "goal", cells, axes.scores(ScoreScale(name, values, sign)), -sign)


def _parameters(found: Findings) -> Iterator[Column]:
    tried = [trial.params for trial in found.trials]
    for name in dict.fromkeys([*found.space, *(name for params in tried for name in params)]):
        cells = [cell(params[name]) if name in params else None for params in tried]
        yield Column(exact(name), "parameter", cells, _parameter_axis(found, name, cells))


def _parameter_axis(found: Findings, name: str, cells: list[Cell]) -> axes.Axis | None:
    """It holds the trials that lie outside the present space too."""
    if name not in found.space.axes:
        return None
    parameter, label = found.space[name], exact(name)
    if isinstance(parameter, Choice):
        tried = (each for each in cells if each is not None)
        return axes.listed(label, list(dict.fromkeys([*map(cell, parameter.values), *tried])))
    values = np.append(_numbers(cells), [float(parameter.low), float(parameter.high)])
    if parameter.logit:
        values = values[(values > 0) & (values < 1)]
        return axes.logit(label, values.min(), values.max())
    values = values[values > 0] if parameter.log else values[np.isfinite(values)]
    scale = axes.logarithmic if parameter.log else axes.linear
    return scale(label, values.min(), values.max(), isinstance(parameter, Int))


def _other_metrics(found: Findings, reports: list[Metrics]) -> Iterator[Column]:
    """Which way such a metric is better is not declared, so it is read from the better half of the trials."""
    order = np.argsort(-found.goal.sign * found.scores)
    for name in dict.fromkeys(name for metrics in reports for name in metrics):
        if name not in found.goal.needed:
            cells = _metric_cells(reports, name)
            values = _numbers(cells)[order]
            halves = np.array_split(values[np.isfinite(values)], 2)
            is_higher = len(halves[1]) and np.median(halves[0]) > np.median(halves[1])
            yield _plain(exact(name), "metric", cells, way=-1 if is_higher else 1)


def _plain(name: str, role: Any, cells: list[Any], way: int = 1) -> Column:
    values = _numbers(cells)
    values = values[np.isfinite(values)]
    axis = axes.linear(name, values.min(), values.max(), not (values % 1).any()) if len(values) else None
    return Column(name, role, cells, axis, way)


def _numbers(cells: list[Cell]) -> np.ndarray:
    return np.array([math.nan if each is None or isinstance(each, str) else each for each in cells], float)
