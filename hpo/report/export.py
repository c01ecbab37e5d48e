"""A study as JSON or CSV."""

import csv
import dataclasses
import io
import json
import math
from typing import Any

from hpo.analysis.snapshot import Snapshot
from hpo.problem.values import to_json
from hpo.storage.events import encode
from hpo.storage.records import Trial


def _summary(snapshot: Snapshot) -> dict[str, Any]:
    best = snapshot.best
    result: dict[str, Any] = {
        "best": best and dataclasses.asdict(best) | {"dir": str(best.dir)},
        "direction": snapshot.view.goal.direction,
        "trials": len(snapshot.view.trials),
        "epochs": snapshot.view.spent,
    }
    if len(snapshot.view.goal.signs) > 1:
        result["pareto_front"] = [_record(trial) for trial in snapshot.view.pareto_front()]
    return result


def result(snapshot: Snapshot) -> str:
    return json.dumps(_plain(_summary(snapshot)), indent=2) + "\n"


def as_json(snapshot: Snapshot) -> str:
    everything = _summary(snapshot) | {"trials": [_record(trial) for trial in snapshot.view.trials]}
    return json.dumps(_plain(everything | {"setups": [encode(call) for call in snapshot.view.calls]})) + "\n"


def rows(snapshot: Snapshot) -> list[dict[str, Any]]:
    """One flat row for each trial. A name that would clash is prefixed with `params.` or `metrics.`."""
    trials, own = snapshot.view.trials, ["number", "state", "score", "epochs_run", "seconds", "seed", "origin", "error"]
    flags = [flag for flag in ("old", "discarded") if any(getattr(trial, flag) for trial in trials)]
    own += flags
    names = {
        n: f"params.{n}" if n in own else n
        for n in dict.fromkeys([*snapshot.view.space, *(n for t in trials for n in t.params)])
    }
    measured = dict.fromkeys(name for trial in trials for name in trial.metrics if name != "score")
    metrics = {n: f"metrics.{n}" if n in own or n in names else n for n in measured}
    return [
        {"number": t.number, "state": t.state, "score": t.score}
        | {column: t.params.get(name) for name, column in names.items()}
        | {column: t.metrics.get(name) for name, column in metrics.items()}
        | {"epochs_run": len(t.curve), "seconds": round(sum(run.seconds for run in t.runs), 3)}
        | {"seed": t.run.seed, "origin": t.origin, "error": t.error}
        | {flag: getattr(t, flag) for flag in flags}
        for t in trials
    ]


def columns(snapshot: Snapshot, table: list[dict[str, Any]]) -> list[str]:
    return list(table[0]) if table else ["number", "state", "score", *snapshot.view.space]


def as_csv(snapshot: Snapshot) -> str:
    table, text = rows(snapshot), io.StringIO()
    lines = [columns(snapshot, table), *(row.values() for row in table)]
    csv.writer(text).writerows([_inert(cell) for cell in line] for line in lines)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula; an apostrophe keeps it text."""
    return "'" + cell if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell


def _record(trial: Trial) -> dict[str, Any]:
    fields = ("number", "state", "params", "score", "metrics", "curve", "origin", "error", "old", "discarded")
    repeats = [{"seed": run.seed, "curve": run.curve} for run in trial.repeats]
    return {name: getattr(trial, name) for name in fields} | {"seed": trial.run.seed, "repeats": repeats}


def _plain(value: Any) -> Any:
    """Strict JSON, which has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else to_json(value)
