"""`hpo import`: the config for a Weights & Biases sweep file, with a comment on whatever can't carry over."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpo.checks import nearest, one_of, positive, whole
from hpo.cli import syntax
from hpo.cli.sweep.command import command_lines
from hpo.cli.sweep.distributions import translated
from hpo.cli.sweep.lines import Line, render
from hpo.errors import UsageError
from hpo.problem.space import Space

TRIALS = 30  # for a sweep that would run until it is stopped
ETA = 3  # W&B's default factor between the brackets of early_terminate
_KEYS = ["program", "command", "method", "metric", "parameters", "early_terminate", "run_cap", "project", "entity"]
_LABELS = ["name", "description"]


def imported(file: Path) -> str:
    source = syntax.read(file)
    sweep = syntax.parse(source, str(file), is_foreign=True)
    if not isinstance(sweep, dict) or not isinstance(sweep.get("parameters"), dict) or not sweep["parameters"]:
        raise UsageError(f"{file} is not a sweep file of Weights & Biases, which has its ranges under `parameters`.")
    try:
        return render(_lines({key: value for key, value in sweep.items() if value is not None}))
    except UsageError as error:
        line = syntax.line_of(source, error.key)
        raise UsageError(f"{file}, line {line}: {error}" if line else f"{file}: {error}") from None


def _lines(sweep: dict[str, Any]) -> Iterator[Line]:
    specs, space_lines = _space(sweep["parameters"], ("parameters",))
    space = Space(specs)
    yield from (Line(note=f"{key}: {sweep[key]}") for key in _LABELS if key in sweep)
    yield from command_lines(sweep, specs)
    yield from _goal(sweep.get("metric", {}))
    yield Line("space", section=space_lines)
    yield from _search(sweep, space)
    yield from _stopping(sweep.get("early_terminate"), specs)
    for key in sweep:
        if key not in [*_KEYS, *_LABELS]:
            yield Line(note=f"{key} is left out, since nothing here stands for it.")


def _space(parameters: dict[Any, Any], at: tuple[str, ...]) -> tuple[dict[str, Any], list[Line]]:
    specs: dict[str, Any] = {}
    lines = []
    for name, given in parameters.items():
        name, key = str(name), (*at, str(name))
        if isinstance(given, dict) and isinstance(given.get("parameters"), dict) and given["parameters"]:
            specs[name], inner = _space(given["parameters"], (*key, "parameters"))
            lines.append(Line(name, section=inner))
            continue
        try:
            specs[name], note = translated(given)
        except UsageError as error:
            raise UsageError(f"{'.'.join(key)}: {error}", *key, *error.key) from None
        lines.append(Line(name, specs[name], note))
    return specs, lines


def _goal(metric: Any) -> Iterator[Line]:
    if not isinstance(metric, dict):
        raise UsageError("metric must have a name and a goal, as {name: val_loss, goal: minimize}.", "metric")
    name = str(metric.get("name") or "score")
    if not metric.get("name"):
        yield Line(note="The sweep names no metric. Choose one, and check the direction.")
    yield Line(note=f"hpo doesn't see wandb.log. Beside that call, print the metric once, as {name}=0.25.")
    yield Line("metric", rf"(?<![\w/.]){re.escape(name)}\W?\s*[=:]\s*([-+.\w]+)")
    yield Line("direction", _one_of("metric", "goal", metric.get("goal", "minimize"), ["minimize", "maximize"]))
    if "target" in metric:
        yield Line(note=f"metric.target ({metric['target']}) is left out: a search ends by its budget or min_gain.")
    for key in metric:
        if key not in ("name", "goal", "target"):
            yield Line(note=f"metric.{key} is left out, since nothing here stands for it.")


def _search(sweep: dict[str, Any], space: Space) -> Iterator[Line]:
    method = one_of("method", sweep.get("method", "bayes"), ["bayes", "random", "grid", "custom"])
    if method == "custom":
        yield Line("strategy", "bayes", "in place of the sweep's own controller")
    else:
        yield Line("strategy", method)
    cells = math.prod(parameter.size for parameter in space.values())
    if "run_cap" in sweep:
        yield Line("trials", whole("run_cap", sweep["run_cap"], 1))
    elif method == "grid" and cells < math.inf:
        yield Line("trials", cells, "the whole grid")
    else:
        yield Line("trials", TRIALS, "the sweep has no run_cap, and a search needs a budget")


def _stopping(rule: Any, specs: dict[str, Any]) -> Iterator[Line]:
    """W&B counts the times that the metric is logged, as `epochs` does."""
    if rule is None:
        yield Line(note="To stop weak runs early, set epochs to the number of scores that a whole run prints.")
        return
    if not isinstance(rule, dict):
        raise UsageError("early_terminate must look like {type: hyperband, min_iter: 3}.", "early_terminate")
    try:
        least, most = (whole(key, rule[key], 1) if key in rule else None for key in ("min_iter", "max_iter"))
        if most and not least and "s" in rule:
            least = max(int(most / positive("eta", rule.get("eta", ETA)) ** whole("s", rule["s"], 0, 100)), 1)
    except UsageError as error:
        raise UsageError(f"early_terminate: {error}", "early_terminate", *error.key) from None
    length = specs.get("epochs")
    fixed = length[0] if isinstance(length, list) and len(length) == 1 and type(length[0]) is int else None
    if not (epochs := most or fixed):
        advice = "set epochs to the number of scores that a whole run prints"
        yield Line(note=f"early_terminate doesn't say how long a run is: {advice}, and min_epochs to {least or 1}.")
        return
    yield Line("epochs", epochs, "check that a whole run prints this many scores")
    if least:
        yield Line("min_epochs", min(least, epochs))
    if own := [key for key in ("eta", "strict") if key in rule]:
        yield Line(note=f"early_terminate's {' and '.join(own)} can't carry over: about a third go on at each rung.")


def _one_of(section: str, key: str, value: Any, known: list[str]) -> str:
    if str(value).lower() not in known:
        raise UsageError(f"{section}.{key} can't be {value!r}. {nearest(value, known)}", section, key)
    return str(value).lower()
