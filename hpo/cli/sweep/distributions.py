"""One parameter of a sweep, as a range or a list of choices."""

import math
from typing import Any

from hpo.checks import nearest, number, one_of, positive, whole
from hpo.errors import UsageError
from hpo.problem.parameters import parameter

SIGMAS = 3  # on each side of a normal distribution's mean
_KEYS = ["distribution", "value", "values", "probabilities", "min", "max", "mu", "sigma", "q", "a", "b"]
_QUANTISED = ["uniform", "log_uniform", "log_uniform_values", "normal", "log_normal", "beta"]
_LISTED = ["constant", "categorical", "categorical_w_probabilities"]
_KINDS = [*_LISTED, "int_uniform", "inv_log_uniform", "inv_log_uniform_values", *_QUANTISED]
_KINDS += [f"q_{kind}" for kind in _QUANTISED]


def translated(given: Any) -> tuple[Any, str]:
    """As a config writes it, with a note on what has changed."""
    if not isinstance(given, dict):
        raise UsageError(f"expected value, values, or min and max (got {given!r}).")
    for key in given:
        if key not in _KEYS:
            raise UsageError(f"unknown key {key}. {nearest(key, _KEYS)}", key)
    kind = one_of("distribution", given["distribution"], _KINDS) if "distribution" in given else _implied(given)
    try:
        spec, note = _choices(given) if kind in _LISTED else _range(kind, given)
    except OverflowError:
        raise UsageError(
            f"{kind} takes logarithms, and these are too large to be any. Give values, with log_uniform_values."
        ) from None
    parameter(spec)
    return spec, note


def _implied(given: dict[str, Any]) -> str:
    if "value" in given or "values" in given:
        return "categorical"
    are_whole = all(str(given.get(key)).lstrip("+-").isdigit() for key in ("min", "max"))
    return "int_uniform" if are_whole else "uniform"


def _choices(given: dict[str, Any]) -> tuple[list[Any], str]:
    values = [given["value"]] if "value" in given else given.get("values")
    if not isinstance(values, list):
        raise UsageError(f"values must be a list (got {values!r}).", "values")
    if (chances := given.get("probabilities")) is None:
        return values, ""
    if not isinstance(chances, list) or len(chances) != len(values):
        raise UsageError("probabilities must be a list with a number for each of values.", "probabilities")
    possible = [value for value, chance in zip(values, chances, strict=True) if number("probabilities", chance, 0)]
    return possible, "probabilities can't carry over: each choice starts equally likely"


def _range(kind: str, given: dict[str, Any]) -> tuple[dict[str, Any], str]:
    if kind == "int_uniform":
        return {"low": whole("min", given.get("min")), "high": whole("max", given.get("max")), "type": "int"}, ""
    low, high, note = _bounds(kind.removeprefix("q_"), given)
    scale = {"log": True} if "log" in kind else {}
    if not kind.startswith("q_"):
        return {"low": _rounded(low), "high": _rounded(high)} | scale, note
    # W&B rounds to the nearest multiple of q, where a step counts from low.
    q = positive("q", given.get("q", 1))
    first, last = math.floor(low / q + 0.5), math.ceil(high / q - 0.5)
    if scale and first == 0:
        first, note = 1, "; ".join(filter(None, [note, "W&B may round it to 0, which a log scale lacks"]))
    is_whole = str(given.get("q", 1)).isdigit()
    cast = int if is_whole else _rounded
    steps = {"low": cast(first * q), "high": cast(max(first, last) * q), "step": cast(q)}
    return steps | scale | ({"type": "int"} if is_whole else {}), note


def _bounds(kind: str, given: dict[str, Any]) -> tuple[float, float, str]:
    if kind == "beta":
        return 0, 1, "beta's shape can't carry over: this is its whole range"
    if kind.endswith("normal"):
        mu, sigma = number("mu", given.get("mu", 0)), number("sigma", given.get("sigma", 1), 0)
        low, high = mu - SIGMAS * sigma, mu + SIGMAS * sigma
        note = f"{kind} has no bounds: these are {SIGMAS} sigma from mu"
        return (math.exp(low), math.exp(high), note) if kind == "log_normal" else (low, high, note)
    low, high = number("min", given.get("min")), number("max", given.get("max"))
    if low > high:
        raise UsageError(f"min ({low:g}) is above max ({high:g}). Swap them.", "min")
    if kind.endswith("_values"):
        positive("min", given["min"])
    if not kind.endswith("log_uniform"):
        return low, high, ""
    note = f"{kind} takes min and max as natural logarithms"
    note += f"; if you meant the values, write low: {low:g}, high: {high:g}" if low > 0 else ""
    return (math.exp(low), math.exp(high), note) if kind == "log_uniform" else (math.exp(-high), math.exp(-low), note)


def _rounded(value: float) -> float:
    """0.3, not 0.30000000000000004."""
    return float(f"{value:.15g}")
