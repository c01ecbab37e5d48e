"""A command's placeholders, and the text that a value becomes in one."""

import io
import json
import re
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

PLACE = re.compile(r"(?<!\$)\{([^{}]+)\}")  # Hydra's ${...} is not ours
LONE = re.compile(r"\{((--?)?[^\W\d][\w.-]*)\}")  # a whole argument: {lr}, or with its option, {--lr}
_OVERRIDE = re.compile(r"[+~]*\w[\w.@/-]*=")  # key=value, as Hydra and OmegaConf take it


def name_in(placeholder: str, known: Collection[str]) -> str:
    """As in argparse, {--batch-size} stands for batch_size, unless a name has that very spelling."""
    name = placeholder[1:-1].lstrip("-")
    return name.replace("-", "_") if placeholder[1] == "-" and name not in known else name


def filled(argument: str, values: Mapping[str, Any]) -> str:
    spell = _in_override if _OVERRIDE.match(argument) else _text
    return PLACE.sub(lambda place: spell(values[place[1]]) if place[1] in values else place[0], argument)


def as_option(option: str, value: Any) -> list[str]:
    if value is None or isinstance(value, bool):
        return [option] if value else []
    return [option, *map(_text, value if isinstance(value, list | tuple) else [value])]


def _text(value: Any) -> str:
    """argparse would take -5e-06 for an option, so a negative number is written out."""
    return f"{Decimal(str(value)):f}" if isinstance(value, float) and value < 0 else str(value)


def _in_override(value: Any) -> str:
    """Hydra's grammar has null for None, no tuples, and no quotes around a dict's keys."""

    def inner(item: Any) -> str:
        return repr(item) if isinstance(item, str) else _in_override(item)

    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {inner(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inner, value))}]"
    return "null" if value is None else _text(value)


def _as_json(arguments: dict[str, Any], folder: Path) -> str:
    return json.dumps(arguments, default=str)


def _as_json_file(arguments: dict[str, Any], folder: Path) -> Path:
    (file := folder / "params.json").write_text(_as_json(arguments, folder), encoding="utf-8")
    return file


def _as_wandb_file(arguments: dict[str, Any], folder: Path) -> Path:
    """What W&B's agent writes for `wandb.config`. It is read as YAML 1.1, to which JSON's 1e-05 is text."""
    from ruamel.yaml import YAML

    yaml = YAML(typ="safe", pure=True)
    yaml.version, yaml.allow_unicode = (1, 1), False
    plain = json.loads(_as_json(arguments, folder))
    yaml.dump({name: {"value": value} for name, value in plain.items()}, text := io.StringIO())
    (file := folder / "wandb-params.yaml").write_text(text.getvalue(), encoding="utf-8")
    return file


# The placeholders that pass on all the parameters and options at once, given those and the trial's folder.
BUNDLES: dict[str, Callable[[dict[str, Any], Path], Any]] = {
    "params_json": _as_json,
    "params_file": _as_json_file,
    "wandb_params": _as_wandb_file,
}
