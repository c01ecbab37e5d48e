"""Strategies that learn nothing: random, Sobol and grid."""

import bisect
import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpo.problem.parameters import Float, Parameter
from hpo.problem.space import Params
from hpo.search.view import StudyView
from hpo.storage.records import Origin

DRAWS = 30  # after this many repeats in a row, the space is nearly used up, and is listed instead


@dataclass(frozen=True)
class Proposal:
    params: Params
    origin: Origin
    fits: dict[str, Any] = field(default_factory=dict)  # hyperparameters to start from next time


def random(view: StudyView, rng: np.random.Generator) -> Proposal | None:
    space = view.space
    drawn = (space.decode(view.settings.constraints.random(space, rng, 1)[0]) for _ in range(DRAWS))
    found = itertools.chain(filter(view.untried, drawn), view.listed(len(view.trials) + 2))
    return next((Proposal(params, Origin.RANDOM) for params in found), None)


def sobol_point(view: StudyView, index: int) -> np.ndarray:
    from scipy.stats import qmc

    sequence = qmc.Sobol(len(view.space.axes) or 1, rng=view.settings.seed)
    return (sequence.fast_forward(index) if index else sequence).random(1)[0, : len(view.space.axes)]


def sobol(view: StudyView, rng: np.random.Generator) -> Proposal | None:
    params = view.space.decode(sobol_point(view, len(view.trials)))
    return Proposal(params, Origin.INITIAL) if view.untried(params) else random(view, rng)


def grid(view: StudyView, rng: np.random.Generator) -> Proposal | None:
    """The coarsest grid that has a cell for every trial, in random order, in case there are cells to spare."""
    space = view.space
    wanted = max(int(view.trial_budget) if view.settings.trials else 0, view.count + 1)
    # Without a number of trials, each grid holds the one before it.
    resolutions = (
        range(2, wanted + 2) if view.settings.trials else [2**k + 1 for k in range(1, wanted.bit_length() + 1)]
    )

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

    cells = itertools.chain(filter(view.untried, (draw() for _ in range(DRAWS))), view.listed(resolution))
    return next((Proposal(p, Origin.INITIAL) for p in cells), None) or random(view, rng)
