"""The page's axes. A value lies at its place: its logarithm, its stretched score, its position in a list, or itself."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpo.analysis.scale import ScoreScale, widened
from hpo.report.words import score_ticks, short, tick

Axis = dict[str, Any]  # `low`, `high` and the `ticks` are places
MAX_LABELS = 12


def linear(name: str, low: float, high: float, whole: bool = False, margin: float = 0.03) -> Axis:
    if not 0 < high - low < math.inf:
        low, high = low - (abs(low) / 10 or 1), low + (abs(low) / 10 or 1)
    low, high = widened(np.array([low, high], float), margin).tolist()
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = max(next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 7), whole)
    values = [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return {"name": name, "low": low, "high": high, "ticks": [[value, tick(value)] for value in values]}


def logarithmic(name: str, low: float, high: float, whole: bool = False) -> Axis:
    start, end = widened(np.log10([low, high]), 0.03).tolist()
    decades = range(math.floor(start), math.ceil(end) + 1, math.ceil((end - start) / 8))
    values = [factor * 10.0**decade for decade in decades for factor in ((1,) if end - start > 2.5 else (1, 2, 5))]
    values = [value for value in values if start <= math.log10(value) <= end]
    if len(values) < 3:
        values = [value for value, _ in linear(name, low, high, whole, margin=0)["ticks"]]
    return {"name": name, "low": start, "high": end, "log": True, "ticks": [[math.log10(v), tick(v)] for v in values]}


def logit(name: str, low: float, high: float) -> Axis:
    def place(value: float) -> float:
        return math.log(value / (1 - value))

    start, end = widened(np.array([place(low), place(high)]), 0.03).tolist()
    small = [factor * 10.0**-digits for digits in range(1, 10) for factor in ((1,) if end - start > 7 else (1, 3))]
    values = [value for value in sorted([*small, 0.5, *(1 - each for each in small)]) if start <= place(value) <= end]
    values = values if len(values) > 2 else [value for value, _ in linear(name, low, high, margin=0)["ticks"]]
    return {"name": name, "low": start, "high": end, "logit": True, "ticks": [[place(v), tick(v)] for v in values]}


def listed(name: str, levels: Sequence[Any]) -> Axis:
    ticks = [[place, short(level)] for place, level in enumerate(levels)][:: math.ceil(len(levels) / MAX_LABELS) or 1]
    return {"name": name, "low": -0.5, "high": len(levels) - 0.5, "levels": list(levels), "ticks": ticks}


def scores(scale: ScoreScale) -> Axis | None:
    if scale.empty:
        return None
    name = short(scale.name)
    if not scale.stretched and not scale.wild:
        low, high = scale.inverse(scale.ends)
        axis = linear(name, low, high, margin=0)
    else:
        places = {float(scale.forward(np.array(value))): label for value, label in score_ticks(scale, 7).items()}
        axis = {"name": name, "low": scale.ends[0], "high": scale.ends[1], "ticks": sorted(map(list, places.items()))}
        axis["scale"] = {"best": float(scale.best), "width": float(scale.width), "stretched": scale.stretched}
    return axis | {"sign": int(scale.sign), "edges": scale.edges.tolist()}
