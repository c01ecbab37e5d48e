"""The sections that are text. They need no script, and Jinja escapes every value in them."""

import decimal
import io
from typing import Any

import jinja2
from ruamel.yaml import YAML

from hpo.analysis.failures import Condition, FailureGroup, failure_groups
from hpo.analysis.findings import Findings
from hpo.analysis.marks import Mark
from hpo.analysis.snapshot import Snapshot
from hpo.report.answers import answers
from hpo.report.page.details import ending
from hpo.report.snippets import snippets
from hpo.report.words import count, exact, series, short
from hpo.storage.events import encode

CONFIG = ("objective", "direction", "limits", "space", "settings")
MAX_CAUSES, MAX_LISTED = 50, 60  # of failure; trials in any one list

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hpo.report.page"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
TEMPLATES.globals.update(count=count, short=short, exact=exact, ending=ending, max_listed=MAX_LISTED)


def name(snapshot: Snapshot) -> str:
    return short(snapshot.path.name) if snapshot.path else "study"


def _section(macro: str, *values: Any) -> str:
    return str(getattr(TEMPLATES.get_template("sections.html").module, macro)(*values)).strip()


def answered(found: Findings) -> str:
    best = found.best
    return _section("answered", answers(found), best, best and snippets(found.snapshot, found.trials[best.number]))


def notes(found: Findings) -> str:
    edits = [edit for call in found.view.calls for edit in call.edits]
    return _section("notes", edits, int(found.marks[Mark.OLD].sum()))


def front(found: Findings) -> str:
    """The trials on the Pareto front, and those over a limit."""
    goal, on_front = found.goal, found.view.pareto_front() if len(found.goal.signs) > 1 else []
    broken = {
        str(limit): [
            trial.number
            for trial, is_over in zip(found.trials, found.marks[Mark.OVER_LIMIT], strict=True)
            if is_over and not limit.holds(trial.metrics)
        ]
        for limit in goal.limits
    }
    return _section("front", on_front, goal.needed, found.space.axes, broken)


def failures(found: Findings) -> str:
    groups = failure_groups(found)
    return _section("failures", [(group, _shared(group)) for group in groups[:MAX_CAUSES]], len(groups) - MAX_CAUSES)


def _shared(group: FailureGroup) -> str:
    if not group.others:
        return "No trial got further, so the cause is probably not in the settings." * (len(group.trials) > 1)
    if not group.shared:
        return "No setting sets them apart from the other trials." * (len(group.trials) > 1)
    conditions = series(list(map(_condition, group.shared)))
    others = count(group.others, "other trial")
    return f"They all have {conditions}, which is true of {group.others_alike or 'none'} of the {others}."


def _condition(condition: Condition) -> str:
    """A bound is rounded outwards, so that it stays true of the trial that lies on it."""
    value = condition.value
    if isinstance(value, float) and condition.relation != "=":
        rounding = decimal.ROUND_FLOOR if condition.relation == "≥" else decimal.ROUND_CEILING
        value = float(decimal.Context(5, rounding).create_decimal(repr(value)))
    return f"{short(condition.name)} {condition.relation} {short(value)}"


def setup(found: Findings) -> str:
    latest = encode(found.view.calls[-1])
    config = latest.get("notes") or _as_yaml({key: latest[key] for key in CONFIG})
    return _section("setup", config, _as_yaml({key: latest.get(key) for key in ("environment", "execution")}))


def _as_yaml(values: dict[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(_given(values), text := io.StringIO())
    return text.getvalue()


def _given(values: dict[str, Any]) -> dict[str, Any]:
    """Without what was left unset."""
    inner = {key: _given(value) if isinstance(value, dict) else value for key, value in values.items()}
    return {key: value for key, value in inner.items() if value not in (None, {}, [])}
