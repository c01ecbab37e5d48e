"""The checks that turn a bad argument into a message with its fix, for the tuner and the trainer alike."""

import difflib
import importlib
import math
import numbers
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hpo.errors import UsageError


@contextmanager
def nonfatal() -> Iterator[None]:
    """Makes the checks within it raise a plain `ValueError`.

    A `UsageError` that escapes an objective ends the search. A value that is checked inside an objective may
    have come from one trial's parameters, and then it should fail only that trial.
    """
    try:
        yield
    except UsageError as error:
        raise ValueError(str(error)) from None


def nearest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the likeliest of `known`, or else all of them."""
    spellings = {option.lower(): option for option in known}
    if close := difflib.get_close_matches(str(word).lower(), spellings, n=1):
        return f"Did you mean {spellings[close[0]]}?"
    return f"Choose from: {', '.join(spellings.values()) or '(nothing)'}."


def one_of(name: str, value: object, known: Iterable[str], *, exact: bool = False) -> str:
    """One of `known`. Capitals are ignored unless it must be `exact`, as the name of a keyword must."""
    known = list(known)
    choice = value if exact else str(value).lower()
    if not isinstance(choice, str) or choice not in known:
        raise UsageError(f"{name} can't be {value!r}. {nearest(value, known)}", name)
    return choice


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be true or false (got {value!r}).", name)
    return value


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number in [low, high]. Text that spells one will do, since configs often quote them."""
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise UsageError(f"{name} must be a finite number, such as 8 or 0.001 (got {value!r}).", name)
    if not low <= result <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise UsageError(f"{name} must be {allowed} (got {value}).", name)
    return result


def positive(name: str, value: Any) -> float:
    result = number(name, value)
    if result <= 0:
        raise UsageError(f"{name} must be a number above 0 (got {value}).", name)
    return result


def below_one(name: str, value: Any) -> float:
    """A number in [0, 1), such as a momentum or a rate of dropout."""
    result = number(name, value)
    if not 0 <= result < 1:
        raise UsageError(f"{name} must be a number that is at least 0 and below 1 (got {value}).", name)
    return result


def whole(name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, hint: str = "") -> int:
    """`hint` is the advice for a value with a fraction, in place of the advice to round it."""
    result = number(name, value, low, high)
    if not result.is_integer():
        advice = hint or f"Try {round(result)}."
        raise UsageError(f"{name} must be a whole number (got {value}). {advice}", name)
    return int(value) if isinstance(value, numbers.Integral) else int(result)


def local_path(name: str, value: str | os.PathLike[str]) -> Path:
    """Refuses an address such as s3://bucket/a, which would be taken for a folder named `s3:`."""
    if address := re.match(r"[A-Za-z][\w+.-]+:/", str(value)):  # a Path drops one slash, and C:/ is a drive
        raise UsageError(
            f"{name} must be on a local or mounted file system, but {value} is an address ({address[0]}/). "
            "Give a folder, such as runs/mnist, and copy it there afterwards.",
            name,
        )
    return Path(value).expanduser()


def extra(module: str, name: str) -> Any:
    """Imports a module that comes with the extra `name`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, from hpo's [{name}] extra. In hpo's folder, run: pip install '.[{name}]'"
        ) from None
