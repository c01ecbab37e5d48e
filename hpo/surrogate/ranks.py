"""Ranks, without the half second that importing scipy.stats takes."""

import numpy as np


def ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1, with ties sharing their mean."""
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[group]
