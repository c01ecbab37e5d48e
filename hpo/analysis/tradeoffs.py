"""The metrics against each other, among the finished trials."""

import itertools
from typing import NamedTuple

import numpy as np

from hpo.analysis.findings import Findings
from hpo.analysis.scale import ScoreScale


class Measure(NamedTuple):
    """One metric."""

    values: np.ndarray  # by trial, or NaN unless it has finished
    limits: list[float]
    scale: ScoreScale


def pairs(found: Findings) -> list[tuple[str, str]]:
    """Each pair of optimised metrics. Where only one is optimised, it is set against each limited one."""
    first, *others = found.goal.needed
    return list(itertools.combinations(found.goal.signs, 2)) or [(first, other) for other in others]


def measure(found: Findings, name: str) -> Measure:
    goal = found.goal
    values = np.where(found.finished, [trial.metrics.get(name, np.nan) for trial in found.trials], np.nan)
    limits = [limit.bound for limit in goal.limits if limit.metric == name]
    sign = int(goal.needed_signs[goal.needed.index(name)])
    return Measure(values, limits, ScoreScale(name, np.append(values, limits), sign))
