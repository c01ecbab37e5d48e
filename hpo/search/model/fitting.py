"""Fits a GP at a bounded cost, starting from the hyperparameters that an earlier proposal stored."""

from typing import Any

import numpy as np

from hpo.search.view import StudyView
from hpo.surrogate.gp import GP

REFIT = 1.1  # the hyperparameters are fitted again once the data has changed by this factor
MAX_POINTS = 600  # to condition on, and half as many to fit to: both take cubic time


def fitted(
    view: StudyView, name: str, x: np.ndarray, y: np.ndarray, extra_noise: np.ndarray
) -> tuple[GP, np.ndarray, dict[str, Any]]:
    """The GP, the observations that it kept, and its hyperparameters by `name` if they are new."""
    # A search that stops runs early makes many more proposals, each of which matters less.
    size, refit = (MAX_POINTS // 2, REFIT**2) if view.rungs.top else (MAX_POINTS, REFIT)
    space, earlier, new_fits = view.space, view.fits.get(name), {}
    if earlier and earlier["axes"] != space.axes:
        earlier = None
    z = np.array(earlier["z"]) if earlier else None
    if not earlier or not earlier["points"] / refit <= len(y) < refit * earlier["points"]:
        some = subset(y, size // 2)
        gp = GP(x[some], y[some], space.unordered, z, extra_noise[some]).fit()
        z = gp.z
        new_fits[name] = {"axes": space.axes, "points": len(y), "z": z.tolist(), "nugget": gp.nugget}
    kept = subset(y, size)
    return GP(x[kept], y[kept], space.unordered, z, extra_noise[kept]), kept, new_fits


def subset(y: np.ndarray, size: int) -> np.ndarray:
    """The highest half of `size`, and the other half spread evenly over the remaining ranks."""
    if len(y) <= size:
        return np.arange(len(y))
    places = np.linspace(size // 2, len(y) - 1, size - size // 2).astype(int)
    return np.argsort(-y, kind="stable")[np.concatenate([np.arange(size // 2), places])]
