"""A trial's settings, exactly, as text to paste into a program, a config or a shell."""

import json
import math
import re
import shlex
from decimal import Decimal
from typing import Any

from hpo.analysis.snapshot import Snapshot
from hpo.problem.space import Params
from hpo.problem.values import from_json
from hpo.storage.records import Trial

_WORD = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_YAML_WORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}


def snippets(snapshot: Snapshot, trial: Trial) -> dict[str, str]:
    """A choice such as a class appears by its name, as it is stored. A nested space gives nested dicts."""
    params = {name: from_json(value) for name, value in snapshot.view.space.stored(trial.params).items()}
    nested = snapshot.view.space.nested(params)
    return {
        "Python": as_python(nested),
        "YAML": as_yaml(nested),
        "Command line": _command_line(snapshot, trial, params),
    }


def as_python(params: Params) -> str:
    return "{\n" + "".join(f"    {name!r}: {_python(value)},\n" for name, value in params.items()) + "}"


def _python(value: Any) -> str:
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def as_yaml(params: Params) -> str:
    """It reads the same in YAML 1.2 and in 1.1, where PyYAML takes `1e-05` for text and `no` for false."""
    return "\n".join(f"{_yaml(name)}: {_yaml(value)}" for name, value in params.items())


def _yaml(value: Any) -> str:
    match value:
        case float() if math.isinf(value):
            return str(value).replace("inf", ".inf")
        case float():
            return repr(value) if "." in repr(value) else repr(value).replace("e", ".0e")
        case None | int():
            return json.dumps(value)
        case list() | tuple() | set():
            return f"[{', '.join(map(_yaml, value))}]"
        case dict():
            return "{" + ", ".join(f"{_yaml(key)}: {_yaml(item)}" for key, item in value.items()) + "}"
    text = str(value)
    if _WORD.fullmatch(text) and text.lower() not in _YAML_WORDS:
        return text
    escaped = (f"\\{c}" if c in '"\\' else c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(escaped)}"'


def _command_line(snapshot: Snapshot, trial: Trial, params: Params) -> str:
    """The study's own command, with a new folder so that the trial's files stay. For a function, argparse's options."""
    folder = f"rerun-{trial.number}"
    if not (arguments := snapshot.command and snapshot.command(trial, folder)):
        return as_options(params)
    line = shlex.join(arguments)
    return f"mkdir -p {folder} && {line}" if any(folder in argument for argument in arguments) else line


def as_options(params: Params) -> str:
    words = []
    for name, value in params.items():
        if value is True:
            words.append(f"--{name}")
        elif isinstance(value, list | tuple):
            words += [f"--{name}", *(f"{Decimal(str(v)):f}" if isinstance(v, float) else str(v) for v in value)]
        elif value is not None and value is not False:
            words.append(f"--{name}={value}")
    return shlex.join(words)
