"""The kinds of parameter. Each maps its values to the unit interval, and back."""

import functools
import inspect
import math
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hpo.checks import flag, nearest, number, whole
from hpo.errors import UsageError
from hpo.problem.values import copied, identity, to_json

Condition = Mapping[str, Any]  # another parameter's name: the value, or list of values, that it must have
_RANGE_KEYS = ["low", "high", "log", "logit", "step", "type"]


@dataclass(frozen=True)
class Float:
    """A number from `low` to `high`, both included. `guess` is tried first and favoured early."""

    low: float
    high: float
    _: KW_ONLY
    log: bool = False
    logit: bool = False  # the scale log(x / (1 - x)), which spreads out values near 1
    step: float | None = None
    guess: float | None = None
    when: Condition | None = None

    unordered = 0  # the number of values that have no order

    def checked(self) -> "Float":
        """A copy with plain numbers. The space calls this, since it knows the name to put in an error."""
        cast = whole if isinstance(self, Int) else number
        low, high = cast("low", self.low), cast("high", self.high)
        if low > high:
            raise UsageError(f"low ({low}) is above high ({high}). Swap them.", "low")
        if flag("log", self.log) and low <= 0:
            fix = 1 if isinstance(self, Int) else "1e-6"
            raise UsageError(f"low must be above 0 in a log range (got {self.low}). Try low: {fix}.", "low")
        if flag("logit", self.logit) and self.log:
            raise UsageError("log and logit are two scales. Keep one.", "logit")
        if self.logit and not 0 < low <= high < 1:
            key, value, nearby = ("low", low, 0.01) if low <= 0 else ("high", high, 0.9999)
            raise UsageError(f"a logit range lies between 0 and 1, but {key} is {value:g}. Try {key}: {nearby}.", key)
        step = None if self.step is None else cast("step", self.step)
        if step is not None and (step <= 0 or step > high - low > 0):
            raise UsageError(f"step must be above 0 and at most high - low (got {step}).", "step")
        if step and not math.isfinite((high - low) / step):
            raise UsageError(f"step {step} is too small to count. Leave it out.", "step")
        guess = None if self.guess is None else cast("guess", self.guess, low, high)
        result = replace(self, low=low, high=high, step=step, guess=guess)
        if guess is not None and not result.contains(guess):
            closest = result.decode(result._units(guess))
            raise UsageError(f"guess must be low plus a multiple of step. Try {closest}.", "guess")
        return result

    @cached_property
    def size(self) -> float:
        """How many values there are."""
        if self.low == self.high:
            return 1
        return math.floor((self.high - self.low) / self._step + 1e-9) + 1 if self._step else math.inf

    @property
    def _step(self) -> float | None:
        return self.step

    @cached_property
    def _ends(self) -> tuple[float, float]:
        """The ends of the unit interval, on its scale. Half a step more gives end values their share."""
        low, high = self.low, self.high
        if step := self._step:
            high = low + (self.size - 0.5) * step
            high = min(high, (high - step / 2 + 1) / 2) if self.logit else high
            low = max(low - step / 2, low / 2) if self.log or self.logit else low - step / 2
        return (math.log(low), math.log(high)) if self.log else (self._scaled(low), self._scaled(high))

    def _scaled(self, values: Any) -> Any:
        if self.logit:
            return np.log(values / (1 - values))
        return np.log(values) if self.log else values

    def _unscaled(self, places: Any) -> Any:
        if self.logit:
            return 1 / (1 + np.exp(-places))
        return np.exp(places) if self.log else places

    def _values(self, u: Any) -> Any:
        start, end = self._ends
        values = self._unscaled(start * (1 - u) + end * u)
        if step := self._step:
            values = self.low + np.clip(np.round((values - self.low) / step), 0, self.size - 1) * step
        return values

    def _units(self, values: Any) -> Any:
        start, end = self._ends
        return (self._scaled(values) - start) / (end - start)

    def snap(self, u: np.ndarray) -> np.ndarray:
        return self._units(self._values(u)) if self._step else u

    def decode(self, u: float) -> float:
        if self.size == 1 or u <= 0:
            return self.low
        value = self.high if u >= 1 and not self._step else float(self._values(u))
        if self._step:  # 0.3, not 0.30000000000000004
            value = round(value, 9 - math.floor(math.log10(self._step))) + 0.0
        return min(max(value, self.low), self.high)

    def encode(self, value: Any) -> float | None:
        """Beyond [0, 1] for a value outside the bounds. None for one that has no place on this scale."""
        if not _real(value) or not math.isfinite(value):
            return None
        if (self.log and float(value) <= 0) or (self.logit and not 0 < float(value) < 1):
            return None
        if self.size == 1:
            return 0.5 if value == self.low else None
        return float(self._units(float(value)))

    def closest(self, value: Any) -> float:
        """The place in [0, 1] that is nearest to a value of another space, or NaN if there is no telling."""
        if not _real(value) or not math.isfinite(value):
            return math.nan
        return min(max(self.encode(min(max(value, self.low), self.high)) or 0, 0), 1)

    def contains(self, value: Any) -> bool:
        if not _real(value) or not self.low <= value <= self.high:
            return False
        return not self._step or abs(self.decode(self.encode(value) or 0) - value) <= 1e-6 * self._step

    def level(self, index: int) -> Any:
        """Of a range with steps."""
        return self.decode(self.encode(self.low + index * (self._step or 0)) or 0)

    def levels(self, resolution: int) -> list[Any]:
        """Every value, or `resolution` evenly spread ones if there are more."""
        if self.size <= resolution:
            return [self.level(index) for index in range(int(self.size))]
        return list(dict.fromkeys(self.decode(index / (resolution - 1)) for index in range(resolution)))

    def spec(self) -> dict[str, Any]:
        spec = {"low": self.low, "high": self.high, "log": self.log, "step": self.step}
        spec |= {"logit": True} if self.logit else {}
        return spec | {"type": "int" if isinstance(self, Int) else "float"}


@dataclass(frozen=True)
class Int(Float):
    """A whole number from `low` to `high`, both included."""

    logit: bool = field(default=False, init=False, repr=False)

    @property
    def _step(self) -> float:
        return self.step or 1

    def decode(self, u: float) -> int:
        return round(super().decode(u))


@dataclass(frozen=True)
class Choice:
    """One of `values`. Numbers are ordered, so the search learns a trend along them; other values are not."""

    values: Sequence[Any]
    _: KW_ONLY
    guess: Any = None
    when: Condition | None = None
    log: bool = field(default=False, init=False, repr=False)
    logit: bool = field(default=False, init=False, repr=False)

    def checked(self) -> "Choice":
        if not isinstance(self.values, list | tuple | range | np.ndarray) or not len(self.values):
            raise UsageError(f"give a list of choices, such as [sgd, adam] (got {self.values!r}).")
        plain = [value.item() if isinstance(value, np.generic) else value for value in self.values]
        values = copied(_distinct(plain))
        if any(isinstance(value, float) and math.isnan(value) for value in values):
            raise UsageError("a choice can't be NaN. Use None for 'no value'.")
        result = Choice(sorted(values) if _numeric(values) else values, guess=self.guess, when=self.when)
        _ = result._stored, result._positions  # now, since an object may print otherwise once a trial has used it
        if self.guess is not None and not result.contains(self.guess):
            raise UsageError(f"guess {self.guess!r} is not among the choices {values}.", "guess")
        return result

    @property
    def size(self) -> int:
        return len(self.values)

    @cached_property
    def unordered(self) -> int:
        return 0 if _numeric(self.values) else self.size

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {identity(value): position for position, value in enumerate(self.values)}

    @cached_property
    def _stored(self) -> list[Any]:
        return [to_json(value) for value in self.values]

    def _position(self, value: Any) -> int | None:
        position = self._positions.get(identity(value))
        if position is None:
            return next((i for i, choice in enumerate(self.values) if choice is value), None)
        return position

    def closest(self, value: Any) -> float:
        if (unit := self.encode(value)) or self.unordered or not _real(value):
            return unit or math.nan
        return float(np.interp(value, self.values, (np.arange(self.size) + 0.5) / self.size))

    def stored(self, value: Any) -> Any:
        """By the name that it had when the space was made."""
        position = self._position(value)
        return to_json(value) if position is None else self._stored[position]

    def snap(self, u: np.ndarray) -> np.ndarray:
        return (np.minimum(np.floor(u * self.size), self.size - 1) + 0.5) / self.size

    def decode(self, u: float) -> Any:
        return self.values[min(max(int(u * self.size), 0), self.size - 1)]

    def encode(self, value: Any) -> float | None:
        position = self._position(value)
        return None if position is None else (position + 0.5) / self.size

    def contains(self, value: Any) -> bool:
        return self._position(value) is not None

    def level(self, index: int) -> Any:
        return self.values[index]

    def levels(self, resolution: int) -> list[Any]:
        return list(self.values)

    def spec(self) -> dict[str, Any]:
        return {"choices": list(self._stored)}


Parameter = Float | Choice


def _real(value: Any) -> bool:
    return isinstance(value, (float, int, numbers.Real))  # the abstract class alone is ten times slower


def _numeric(values: Sequence[Any]) -> bool:
    return all(_real(value) and not isinstance(value, bool) for value in values)


def _distinct(values: list[Any]) -> list[Any]:
    """Without repeats. A choice is stored by its name, so two that only share a name can't both be tried."""
    by_name: dict[str, Any] = {}
    for value in values:
        first = by_name.setdefault(identity(value), value)
        if first is not value and not _are_repeats(first, value):
            raise UsageError(
                f"the choices {reprlib.repr(first)} and {reprlib.repr(value)} have no names to tell them apart. "
                "Choose among strings instead, and look each one up in the objective."
            )
    return list(by_name.values())


def _are_repeats(first: Any, second: Any) -> bool:
    """For two values of one name. 1 and 1.0 are not: to scikit-learn, they are a count and a share."""
    is_spelt_out = type(first) is str or (type(first).__module__ == "builtins" and type(to_json(first)) is not str)
    return type(first) is type(second) and is_spelt_out


def holds_a_range(value: Any, depth: int = 4) -> bool:
    """Whether a value that is passed on as it is holds something that was meant to be tuned."""
    if isinstance(value, Float | Choice):
        return True
    if isinstance(value, functools.partial):
        value = [*value.args, *value.keywords.values()]
    elif isinstance(value, dict):
        value = list(value.values())
    elif hasattr(value, "__dict__") and not inspect.isclass(value) and not inspect.ismodule(value):
        value = list(vars(value).values())
    # A long list is data, whose start tells enough.
    return bool(depth) and isinstance(value, list | tuple) and any(holds_a_range(v, depth - 1) for v in value[:200])


def spells_a_range(value: Any) -> bool:
    """The same for a range as a config writes it."""
    if isinstance(value, dict):
        known = value.keys() <= {*_RANGE_KEYS, "choices", "guess", "when"}
        is_range = known and ("choices" in value or {"low", "high"} <= value.keys())
        return is_range or any(map(spells_a_range, value.values()))
    return isinstance(value, list | tuple) and any(map(spells_a_range, value))


def parameter(spec: Any) -> Parameter:
    """A checked parameter from itself, from a list of choices, or from a mapping as a config writes it."""
    if isinstance(spec, list):
        spec = Choice(spec)
    elif isinstance(spec, Mapping):
        spec = _from_mapping(dict(spec))
    if not isinstance(spec, Float | Choice):
        raise UsageError(
            f"expected a range or a list of choices, but got {spec!r}. Write hpo.Float(low, high) or "
            "hpo.Choice([...]); in a config, {low: 0, high: 1} or [a, b]. A fixed value is one choice."
        )
    return spec.checked()


def _from_mapping(spec: dict[str, Any]) -> Parameter:
    own = ["choices"] if "choices" in spec else _RANGE_KEYS
    for key in spec:
        if key not in (known := [*own, "guess", "when"]):
            raise UsageError(f"unknown key {key}. {nearest(key, dict.fromkeys([*known, 'choices']))}", key)
    if "choices" in spec:
        return Choice(spec.pop("choices"), **spec)
    for key in ("low", "high"):
        if key not in spec:
            raise UsageError(f"{key} is missing. A range looks like {{low: 0, high: 1}}.")
    in_whole_steps = all(str(spec.get(key)).lstrip("+-").isdigit() for key in ("low", "high", "step"))
    kind = str(spec.pop("type", "int" if in_whole_steps else "float")).lower()
    if kind not in ("int", "float"):
        raise UsageError(f"type must be int or float (got {kind}).", "type")
    if kind == "int" and spec.pop("logit", False):
        raise UsageError("logit is for a range between 0 and 1, so not for integers.", "logit")
    return (Int if kind == "int" else Float)(**spec)
