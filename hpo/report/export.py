"""A study as JSON or CSV."""

import csv
import dataclasses
import io
import json
import math
from typing import TYPE_CHECKING, Any

from hpo.trial import Trial
from hpo.values import to_json

if TYPE_CHECKING:
    from hpo.study import Study


def _summary(study: "Study") -> dict[str, Any]:
    best = study.engine.standing()
    result: dict[str, Any] = {
        "best": best and dataclasses.asdict(best) | {"dir": str(best.dir)},
        "direction": study.direction,
        "trials": len(study.trials),
        "epochs": study.epochs_spent,
    }
    if len(study.engine.goal.signs) > 1:
        result["pareto_front"] = [_record(trial) for trial in study.pareto_front]
    return result


def result(study: "Study") -> str:
    return json.dumps(_plain(_summary(study)), indent=2) + "\n"


def as_json(study: "Study") -> str:
    everything = _summary(study) | {"trials": [_record(trial) for trial in study.trials]}
    return json.dumps(_plain(everything | {"setups": study.engine.history.setups})) + "\n"


def rows(study: "Study") -> list[dict[str, Any]]:
    """One flat row for each trial. A name that would clash is prefixed with `params.` or `metrics.`."""
    trials, own = study.trials, ["number", "state", "score", "epochs_run", "seconds", "seed", "origin", "error"]
    names = {
        n: f"params.{n}" if n in own else n
        for n in dict.fromkeys([*study.space, *(n for t in trials for n in t.params)])
    }
    measured = dict.fromkeys(name for trial in trials for name in trial.metrics if name != "score")
    metrics = {n: f"metrics.{n}" if n in own or n in names else n for n in measured}
    return [
        {"number": t.number, "state": t.state, "score": t.score}
        | {column: t.params.get(name) for name, column in names.items()}
        | {column: t.metrics.get(name) for name, column in metrics.items()}
        | {"epochs_run": len(t.curve), "seconds": round(sum(run.seconds for run in t.runs), 3)}
        | {"seed": t.run.seed, "origin": t.origin, "error": t.error}
        for t in trials
    ]


def columns(study: "Study", table: list[dict[str, Any]]) -> list[str]:
    return list(table[0]) if table else ["number", "state", "score", *study.space]


def as_csv(study: "Study") -> str:
    table, text = rows(study), io.StringIO()
    lines = [columns(study, table), *(row.values() for row in table)]
    csv.writer(text).writerows([_inert(cell) for cell in line] for line in lines)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula; an apostrophe keeps it text."""
    return "'" + cell if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell


def _record(trial: Trial) -> dict[str, Any]:
    fields = ("number", "state", "params", "score", "metrics", "curve", "origin", "error")
    repeats = [{"seed": run.seed, "curve": run.curve} for run in trial.repeats]
    return {name: getattr(trial, name) for name in fields} | {"seed": trial.run.seed, "repeats": repeats}


def _plain(value: Any) -> Any:
    """Strict JSON, which has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else to_json(value)
