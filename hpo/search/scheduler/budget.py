"""What is left of the budget. Work is priced as a share of that, so that epochs and seconds are one currency."""

import math
from dataclasses import dataclass, field

import numpy as np

from hpo.search.view import StudyView
from hpo.storage.records import Reason

SLACK = 1.1  # timings vary, and a leader that misses the deadline is wasted
ALL = 1 + 1e-9  # the whole of what is left, give or take rounding


@dataclass(frozen=True)
class Resources:
    """What the loop has to work with, which the study does not record."""

    seconds: float = math.inf  # left of the timeout
    timeout: float = math.inf
    resumable: set[int] = field(default_factory=set)  # runs that can go on without starting again


def epochs_left(view: StudyView, deciding: int | None = None) -> float:
    """Less those promised to running runs. `deciding` is one that has reached its rung, and is promised no more."""
    if not view.settings.total_epochs:
        return math.inf
    running = (run for run in view.running if run.id != deciding and run.purpose != Reason.VERIFY)
    promised = sum(max((run.until or run.epochs or undeclared_length(view)) - len(run.curve), 0) for run in running)
    return view.settings.total_epochs - view.spent - promised


def undeclared_length(view: StudyView) -> int:
    """Without `epochs`, a run is expected to be as long as the longest of the latest ones."""
    return max([1, *(len(run.curve) for run in view.runs[-20:])])


def timings(view: StudyView) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's seconds for an epoch, and those that starting it adds. The last entry is a typical new trial's."""
    firsts, paces = np.append(view.rows["first_epoch_seconds"], 0), np.append(view.rows["epoch_seconds"], 0)
    both = (firsts > 0) & (paces > 0)
    if (firsts > 0).any():
        firsts[firsts == 0] = np.median(firsts[firsts > 0])
    ratio = np.median(paces[both] / firsts[both]) if both.any() else 1
    paces = np.where(both, paces, ratio * firsts)
    return paces, np.maximum(firsts - paces, 0)


class Budget:
    def __init__(self, view: StudyView, resources: Resources, deciding: int | None = None) -> None:
        self.epochs, self.seconds = epochs_left(view, deciding), resources.seconds
        self._timings = timings(view) if self.seconds < math.inf else None

    def price(self, epochs: np.ndarray | float, trials: np.ndarray | int, starts: np.ndarray | bool) -> np.ndarray:
        """Of so many epochs of these trials. A trial of -1 is a typical new one."""
        share = np.divide(epochs, max(self.epochs, 1e-9))
        if self._timings is None:
            return share
        pace, start_up = (seconds[trials] for seconds in self._timings)
        return np.maximum(share, SLACK * (epochs * pace + starts * start_up) / max(self.seconds, 1e-9))
