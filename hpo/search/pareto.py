"""Comparing trials that have several metrics. In every array here, higher is better."""

import numpy as np


def undominated(points: np.ndarray) -> np.ndarray:
    """Which of `points` [n, metrics] no other beats."""
    keep = np.ones(len(points), bool)
    for i in np.argsort(-points[:, 0], kind="stable"):
        if keep[i]:
            keep &= ~((points <= points[i]).all(axis=1) & (points < points[i]).any(axis=1))
    return keep


def depth(points: np.ndarray) -> np.ndarray:
    """How many fronts lie before each point."""
    result, left = np.zeros(len(points)), np.arange(len(points))
    while len(left := left[~undominated(points[left])]):
        result[left] += 1
    return result


def open_cells(front: np.ndarray, edges: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """For a grid with these `edges`: its centres along each metric, and the volumes not behind `front`."""
    centres = [(edge[1:] + edge[:-1]) / 2 for edge in edges]
    volume = np.ones(())
    for edge in edges:
        volume = np.multiply.outer(volume, np.diff(edge) / (edge[-1] - edge[0]))
    for point in front:
        volume[tuple(slice(np.searchsorted(c, p)) for c, p in zip(centres, point, strict=True))] = 0
    return centres, volume
