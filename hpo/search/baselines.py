"""Strategies that learn nothing: random, Sobol and grid."""

import bisect
import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpo.parameters import Float, Parameter
from hpo.search.table import Table
from hpo.settings import Settings
from hpo.space import Params, fingerprint

DRAWS = 30  # after this many repeats in a row, the space is nearly used up, and is listed instead


@dataclass(frozen=True)
class Proposal:
    params: Params
    origin: str
    fits: dict[str, Any] = field(default_factory=dict)  # hyperparameters to start from next time


def untried(table: Table, params: Params) -> bool:
    return fingerprint(params) not in table.history.tried


def random(table: Table, settings: Settings, rng: np.random.Generator) -> Proposal | None:
    space = table.space
    drawn = (space.decode(rng.random(len(space.axes))) for _ in range(DRAWS))
    listed = space.grid(len(table.history.trials) + 2)
    return next((Proposal(p, "random") for p in itertools.chain(drawn, listed) if untried(table, p)), None)


def sobol_point(table: Table, settings: Settings, index: int) -> np.ndarray:
    from scipy.stats import qmc

    sequence = qmc.Sobol(len(table.space.axes) or 1, rng=settings.seed)
    return (sequence.fast_forward(index) if index else sequence).random(1)[0, : len(table.space.axes)]


def sobol(table: Table, settings: Settings, rng: np.random.Generator) -> Proposal | None:
    params = table.space.decode(sobol_point(table, settings, len(table.history.trials)))
    return Proposal(params, "initial") if untried(table, params) else random(table, settings, rng)


def grid(table: Table, settings: Settings, rng: np.random.Generator) -> Proposal | None:
    """The coarsest grid that has a cell for every trial, in random order, in case there are cells to spare."""
    space, count = table.space, len(table.history.trials)
    wanted = max(settings.trials or 0, count + 1)
    # Without a number of trials, each grid holds the one before it.
    resolutions = range(2, wanted + 2) if settings.trials else [2**k + 1 for k in range(1, wanted.bit_length() + 1)]

    def cells_at(resolution: int) -> float:
        sizes: list[float] = [min(parameter.size, resolution) for parameter in space.values()]
        return math.prod(sizes)

    enough = bisect.bisect_left(resolutions, float(wanted), key=cells_at)
    resolution = resolutions[min(enough, len(resolutions) - 1)]

    def level(parameter: Parameter) -> float | None:
        if isinstance(parameter, Float) and parameter.size > resolution:
            return rng.integers(resolution) / (resolution - 1)
        return parameter.encode(parameter.level(int(rng.integers(int(parameter.size)))))

    def draw() -> Params:
        return space.decode(np.array([level(space[name]) for name in space.axes]))

    cells = itertools.chain((draw() for _ in range(DRAWS)), space.grid(resolution))
    return next((Proposal(p, "initial") for p in cells if untried(table, p)), None) or random(table, settings, rng)
