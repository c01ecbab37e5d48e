"""What a search is after: the metrics to optimise, their directions, and limits on others."""

import math
import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpo.checks import nearest, number, one_of
from hpo.errors import NoScore, UsageError

Direction = str | Mapping[str, str]
Metrics = dict[str, Any]  # floats; but what the search doesn't need may be anything that JSON can hold
SCORE = "score"  # the name of a bare number
MAX_KEPT = 10_000  # values in a list, dict or array among the metrics; a larger one is only described


@dataclass(frozen=True)
class Limit:
    metric: str
    sign: int  # 1 for "at least", -1 for "at most"
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Limit":
        match = re.fullmatch(r"\s*([^<>]*[^<>\s])\s*([<>])=\s*(\S+)\s*", str(text))
        if not match:
            raise UsageError(f"a limit looks like 'latency <= 20' or 'recall >= 0.9' (got {text!r}).", "limits")
        return cls(match[1], 1 if match[2] == ">" else -1, number("limits", match[3]))

    def holds(self, metrics: Metrics) -> bool:
        return self.sign * metrics.get(self.metric, math.nan) >= self.sign * self.bound

    def __str__(self) -> str:
        return f"{self.metric} {'>=' if self.sign > 0 else '<='} {self.bound}"


class Goal:
    def __init__(self, direction: Direction, limits: str | Sequence[str] | None = None) -> None:
        named = dict(direction) if isinstance(direction, Mapping) else {SCORE: direction}
        if not 1 <= len(named) <= 3:
            raise UsageError(f"direction must name one, two or three metrics (got {len(named)}).", "direction")
        self.directions = {str(name): one_of("direction", way, ["maximize", "minimize"]) for name, way in named.items()}
        self.signs = {name: 1 if way == "maximize" else -1 for name, way in self.directions.items()}
        self.metric, self.sign = next(iter(self.signs.items()))  # the first is a trial's `score`
        texts = limits if isinstance(limits, list | tuple) else [] if limits is None else [limits]
        self.limits = [Limit.parse(str(text)) for text in texts]
        self.needed = list(dict.fromkeys([*self.signs, *(limit.metric for limit in self.limits)]))
        # A metric that is only limited counts as better on the side that its limit allows.
        signs = {limit.metric: limit.sign for limit in self.limits} | self.signs
        self.needed_signs = np.array([signs[name] for name in self.needed])

    @property
    def direction(self) -> Direction:
        return self.directions[SCORE] if list(self.directions) == [SCORE] else self.directions

    def feasible(self, metrics: Metrics) -> bool:
        return all(limit.holds(metrics) for limit in self.limits)

    def diverged(self, metrics: Metrics) -> str | None:
        """The name of a metric that we need and that is not finite."""
        return next((name for name in self.needed if not math.isfinite(metrics.get(name, 0))), None)

    def read(self, given: Any) -> Metrics:
        """What an objective gave, by name. Numbers become plain floats."""
        if given is None:
            raise NoScore(f"a score must be one number, but the objective gave {_described(given)}")
        if not isinstance(given, Mapping):
            score = _scalar(given)
            if len(self.needed) > 1 and math.isfinite(score):
                raise UsageError(f"the objective gave one number, but must give a dict with {self.needed}.")
            return dict.fromkeys(self.needed, score)
        for name in self.needed:
            if name not in given:
                example = {str(next(iter(given), "loss")): self.directions[self.metric]}
                fix = f"Say which to optimise: direction={example}." if name == SCORE else nearest(name, given)
                raise UsageError(f"the objective gave the metrics {list(given)}, with no {name!r}. {fix}")
        return {
            str(name): _scalar(value, str(name)) if name in self.needed or _is_number(value) else _kept(value)
            for name, value in given.items()
        }


def numeric(metrics: Metrics) -> dict[str, float]:
    """The metrics that can be plotted or logged as numbers."""
    return {name: value for name, value in metrics.items() if isinstance(value, int | float)}


def _unwrapped(value: Any) -> Any:
    return value.item() if hasattr(value, "item") and math.prod(getattr(value, "shape", [0])) == 1 else value


def _is_number(value: Any) -> bool:
    plain = _unwrapped(value)
    return hasattr(type(plain), "__float__") and not hasattr(plain, "shape") and not isinstance(plain, str | bytes)


def _scalar(value: Any, name: str = "a score") -> float:
    if not _is_number(value):
        raise UsageError(f"{name} must be one number, but the objective gave {_described(value)}")
    return float(_unwrapped(value))


def _described(value: Any) -> str:
    if value is None:
        return "None. Is a `return` or `yield` missing?"
    if hasattr(value, "shape"):
        return f"a {type(value).__name__} of shape {tuple(value.shape)}. Reduce it, as with .mean()."
    return f"the {type(value).__name__} {reprlib.repr(value)}. Name several metrics in a dict."


def _kept(value: Any, depth: int = 8) -> Any:
    """As JSON would give it back, so that a loaded study equals the live one."""
    if hasattr(value, "shape") and hasattr(value, "tolist"):
        if math.prod(value.shape) > MAX_KEPT:
            return f"a {type(value).__name__} of shape {tuple(value.shape)}"
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if not depth or not isinstance(value, Mapping | list | tuple) or len(value) > MAX_KEPT:
        return reprlib.repr(value)
    if isinstance(value, Mapping):
        return {str(key): _kept(item, depth - 1) for key, item in value.items()}
    return [_kept(item, depth - 1) for item in value]
