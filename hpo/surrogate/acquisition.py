"""What a candidate is worth, from the mean and standard deviation of a Gaussian belief about its score."""

from collections.abc import Sequence

import numpy as np
from scipy.special import erfcx, ndtr


def expected_improvement(mean: np.ndarray, sd: np.ndarray, best: float) -> np.ndarray:
    """E[max(f - best, 0)], and 0 where there is no uncertainty."""
    return np.where(sd > 0, np.exp(log_expected_improvement(mean, np.where(sd > 0, sd, 1), best)), 0)


def log_expected_improvement(mean: np.ndarray, sd: np.ndarray, best: float | np.ndarray) -> np.ndarray:
    """Its logarithm, which still tells candidates apart where the improvement itself underflows."""
    z = (mean - best) / sd
    # With h(z) = φ(z) + zΦ(z): h(z) = h(-z) + z, and for z ≤ 0 erfcx takes out the factor exp(-z²/2).
    t = np.abs(z)
    near = np.minimum(t, 1e3)  # beyond this the difference cancels, and is about 1/z²
    rest = np.log(1 / np.sqrt(2 * np.pi) - near * erfcx(near / np.sqrt(2)) / 2) - 2 * np.log(np.maximum(t / 1e3, 1))
    log_h = rest - t**2 / 2
    return np.log(sd) + np.where(z > 0, np.log(np.exp(log_h) + np.maximum(z, 1e-300)), log_h)


def hypervolume_improvement(
    beliefs: Sequence[tuple[np.ndarray, np.ndarray]], levels: Sequence[np.ndarray], open_volume: np.ndarray
) -> np.ndarray:
    """The volume that a candidate is expected to add to a Pareto front.

    Cut the space of scores into cells. `open_volume` [cells along each metric] is each one's volume, or 0
    if the front covers it already, and `levels` are their centres. With independent beliefs, a candidate
    covers a cell with probability Π P(f ≥ level).
    """
    chances = [ndtr((mean[:, None] - level) / sd[:, None]) for (mean, sd), level in zip(beliefs, levels, strict=True)]
    total = np.tensordot(chances[0], open_volume, 1)
    for chance in chances[1:]:
        total = np.einsum("nk...,nk->n...", total, chance)
    return total
