"""Writes a config with comments. What it writes means the same in YAML 1.1 and 1.2."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

_PLAIN = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null|none)$)-{0,2}[A-Za-z_][\w./-]*", re.ASCII)


@dataclass(frozen=True)
class Line:
    """A key with its value or its `section`, a comment, or both."""

    key: str | None = None
    value: Any = None
    note: str = ""
    section: Sequence["Line"] = ()


def render(lines: Iterable[Line], indent: str = "") -> str:
    text = ""
    for line in lines:
        setting = "" if line.key is None else f"{_spelt(line.key)}:"
        setting += f" {_spelt(line.value)}" if setting and not line.section else ""
        note = "".join(character if character.isprintable() else " " for character in line.note).strip()
        text += indent + "   ".join(filter(None, [setting, note and f"# {note}"])) + "\n"
        text += render(line.section, indent + "  ")
    return text


def _spelt(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_spelt(key)}: {_spelt(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    if isinstance(value, float):
        text = re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
        return text if math.isfinite(value) else text.replace("inf", ".inf").replace("nan", ".nan")
    if isinstance(value, str) and value.isprintable():
        return value if _PLAIN.fullmatch(value) else "'" + value.replace("'", "''") + "'"
    return json.dumps(value, default=str)
