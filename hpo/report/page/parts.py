"""All that the page shows of a study, in two sets: what is quick to make, and what waits for the model."""

import zlib
from typing import Any

import numpy as np

from hpo.analysis import landscape, tradeoffs
from hpo.analysis.curves import Curves, curves
from hpo.analysis.findings import Findings
from hpo.analysis.marks import EXCLUDING
from hpo.analysis.progress import Cost, Course, Records, front_growth, progress
from hpo.analysis.timeline import timeline
from hpo.report.answers import unit
from hpo.report.page import axes, sections, table
from hpo.report.stories import MEANINGS
from hpo.report.terminal import tally
from hpo.report.words import exact, settings
from hpo.storage.records import State

Parts = dict[str, Any]
CHUNK = 200  # trials to a part, so that a new score sends only its own part again
MAX_SLICES = 6  # of the posterior: those of the parameters that matter most
SLICE_POINTS, CONTOUR_POINTS = 120, 32


def quick_parts(found: Findings) -> Parts:
    columns, drawn = table.columns(found), curves(found)
    courses = {cost: progress(found, cost) for cost in Cost}
    rows = _rows(found, columns, drawn, courses)
    return {
        "study": {
            "name": sections.name(found.snapshot),
            "tally": tally(found.view),
            "count": len(rows),
            "layout": _layout(found),
            "isRunning": any(trial.state == State.RUNNING for trial in found.trials),
            "columns": [{"name": c.name, "role": c.role, "axis": c.axis, "way": c.way} for c in columns],
            "states": list(State),
            "marks": MEANINGS,
            "excluding": EXCLUDING,
        },
        **{f"trials:{start // CHUNK}": rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK)},
        "progress": {cost: _progress(found, cost, course) for cost, course in courses.items()},
        "curves": _curve_axes(drawn),
        "timeline": _timeline(found),
        "tradeoffs": _tradeoffs(found),
        "html:notes": sections.notes(found),
        "html:front": sections.front(found),
        "html:failures": sections.failures(found),
        "html:setup": sections.setup(found),
    }


def model_parts(found: Findings) -> Parts:
    """The answers come with the model's plots, so that the two always speak of the same moment."""
    best = found.best and {
        "number": found.best.number,
        "score": found.best.score,
        "prediction": found.best.prediction,
        "interval": found.best.interval,
        "settings": settings(found.best.params),
    }
    shown = found.foremost(MAX_SLICES)
    model = {
        "count": len(found.trials),
        "layout": _layout(found),
        "importance": [[_column(found, name), share] for name, share in found.importance.items()],
        "slices": [_slice(found, name) for name in sorted(shown, key=lambda name: -found.importance.get(name, 0))],
        "contour": _contour(found),
        "check": found.check and _plain(np.column_stack(found.check)),
    }
    return {"best": best, "model": model, "html:answers": sections.answered(found)}


def _layout(found: Findings) -> str:
    """What the columns and the trials' numbers hang on: which study this is, and its metrics and parameters."""
    return str(zlib.crc32(ascii([found.view.calls[0].time, found.goal.needed, found.space.to_json()]).encode()))


def _column(found: Findings, parameter: str) -> int:
    return 2 + len(found.goal.needed) + list(found.space).index(parameter)


def _plain(values: Any) -> Any:
    """An array as strict JSON, which has no NaN."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def _rows(found: Findings, columns: list[table.Column], drawn: Curves, courses: dict[Cost, Course]) -> list[Parts]:
    marks: list[list[str]] = [[] for _ in found.trials]
    for mark, borne in found.marks.items():
        for number in np.flatnonzero(borne):
            marks[number].append(mark)
    epochs, seconds = courses[Cost.EPOCHS].spent.tolist(), courses[Cost.SECONDS].spent.round(4).tolist()
    return [
        {
            "cells": cells,
            "marks": marks[i],
            "curve": drawn.lines[i],
            "promotions": drawn.promotions[i],
            "spent": {Cost.EPOCHS: epochs[i], Cost.SECONDS: seconds[i]},
        }
        for i, cells in enumerate(zip(*(column.cells for column in columns), strict=True))
    ]


def cost_axis(name: str, total: float) -> axes.Axis:
    return axes.linear(name, 0, 1.03 * total or 1, whole=total == int(total), margin=0)


def _progress(found: Findings, cost: Cost, course: Course) -> Parts:
    noun = f"{unit(found)}s" if cost is Cost.EPOCHS else cost.value
    growth = front_growth(found, course) if len(found.goal.signs) > 1 else None
    return {
        "noun": noun,
        "axis": cost_axis(f"{noun} so far", course.best.total),
        "best": _steps(course.best),
        "growth": growth and _steps(growth),
        "volume": growth and axes.linear("share of the volume", 0, 1.05 * growth.values.max(initial=0.01), margin=0),
    }


def _steps(records: Records) -> Parts:
    return {"trials": records.trials.tolist(), "line": np.column_stack(records.steps()).tolist()}


def _curve_axes(drawn: Curves) -> Parts | None:
    if drawn.longest < 2 or drawn.scale.empty:
        return None
    epochs = (axes.logarithmic if drawn.log else axes.linear)("epoch", 1, drawn.longest, whole=True)
    return {"x": epochs, "y": axes.scores(drawn.scale)}


def _timeline(found: Findings) -> Parts:
    lanes, bars, total = timeline(found.view)
    is_spread = len({host for host, _ in lanes}) > 1
    names = [f"{exact(host)} · {worker}" if is_spread else f"worker {worker}" for host, worker in lanes]
    rounded = [[bar.lane, round(bar.start, 4), round(bar.end, 4), bar.trial, bar.repeat] for bar in bars]
    return {"lanes": axes.listed("", names), "bars": rounded, "total": total}


def _tradeoffs(found: Findings) -> list[Parts]:
    if not found.finished.any():
        return []
    measures = {name: tradeoffs.measure(found, name) for name in found.goal.needed}
    sides = {
        name: {"column": 2 + i, "axis": axes.scores(measure.scale), "limits": measure.limits}
        for i, (name, measure) in enumerate(measures.items())
    }
    front = [trial.number for trial in found.view.pareto_front()] if len(found.goal.signs) == 2 else []
    drawable = [pair for pair in tradeoffs.pairs(found) if all(sides[name]["axis"] for name in pair)]
    return [{"y": sides[up], "x": sides[across], "front": front} for up, across in drawable]


def _slice(found: Findings, name: str) -> Parts:
    grid = landscape.grid_through_best(found, name, SLICE_POINTS)
    if not (expected := landscape.along(found, grid)):
        return {"column": _column(found, name)}
    curves = {key: _plain(getattr(expected, key)) for key in ("line", "low", "high", "risky", "improvement")}
    return {"column": _column(found, name), "values": list(map(table.cell, grid.values)), **curves}


def _contour(found: Findings) -> Parts | None:
    if len(found.space.axes) < 2:
        return None
    x, y = (landscape.Grid(name, found.space[name], CONTOUR_POINTS) for name in found.foremost(2))
    if (scores := landscape.across(found, x, y)) is None:
        return None
    sides = [{"column": _column(found, grid.name), "values": list(map(table.cell, grid.values))} for grid in (x, y)]
    return {"x": sides[0], "y": sides[1], "scores": _plain(scores)}
