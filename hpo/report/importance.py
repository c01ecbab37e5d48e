"""Which parameters matter: total Sobol indices, by Jansen's estimator.

A parameter's index is half the mean squared change in a function when that parameter alone is drawn anew.
So it counts what the parameter does together with others, and is 0 only for one that does nothing.
"""

from collections.abc import Callable

import numpy as np
from scipy.stats import qmc

from hpo.space import Space

SAMPLES = 1024


def shares(space: Space, function: Callable[[np.ndarray], np.ndarray]) -> dict[str, float]:
    """Each axis's index as a share of their sum, the largest first. Empty if the function is flat."""
    size = len(space.axes)
    first, second = np.hsplit(qmc.Sobol(2 * size, rng=0).random(SAMPLES), 2)
    base = function(space.snap(first))
    redrawn = (np.where(np.arange(size) == axis, second, first) for axis in range(size))
    effects = np.array([np.mean((function(space.snap(points)) - base) ** 2) for points in redrawn])
    return {space.axes[i]: float(effects[i] / effects.sum()) for i in np.argsort(-effects) if effects.any()}
