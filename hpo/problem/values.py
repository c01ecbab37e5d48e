"""A user's value, such as a choice or an option, as it is stored and compared."""

import ast
import copy
import json
from collections.abc import Hashable
from typing import Any

import numpy as np

_ATOMS = frozenset([type(None), bool, int, float, str])


def to_json(value: Any) -> Any:
    """A value as it is stored. Opening a study runs no code, so a class or function is kept by name alone."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    text = repr(value)
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return getattr(value, "__name__", None) or (type(value).__name__ if " at 0x" in text else text)
    return {"literal": text}


def from_json(value: Any) -> Any:
    return ast.literal_eval(value["literal"]) if isinstance(value, dict) else value


def identity(value: Any) -> str:
    """Equal for the same value, stored or not: 1 is 1.0, but not True."""
    if type(value := to_json(value)) is str:
        return f'"{value}'  # nothing else begins with a quote
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def copied(value: Any, containers_only: bool = False) -> Any:
    """A copy that its holder may edit. What is hashable, such as a class or a module, is itself and no copy."""
    if type(value) is dict:
        if _ATOMS.issuperset(map(type, value.values())):  # most parameters, which are copied often
            return dict(value)
        return {key: copied(item, containers_only) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(copied(item, containers_only) for item in value)
    return value if containers_only or isinstance(value, Hashable) else copy.deepcopy(value)


class CopiedOnReading:
    """A dataclass's field, with no default, that gives each reader a copy of its own."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"_{name}"

    def __get__(self, instance: object, owner: type) -> Any:
        return copied(getattr(instance, self._name))

    def __set__(self, instance: object, value: Any) -> None:
        setattr(instance, self._name, value)
