"""How far a trial's score can be trusted to come back on another seed.

The best learning rates often lie next to a cliff, beyond which a run is a coin toss. A lost toss need not
be NaN: accuracy may simply stay at chance. So a run counts as collapsed when it falls most of the way from
the trial in question to the worst scores of the study.
"""

import numpy as np

from hpo.search.table import Table
from hpo.trial import Run

RADIUS = 0.07  # in the unit cube: a factor of 2.4 in a range of five decades
NEIGHBOUR = 0.02  # of the way down to the worst scores: what a collapse right beside a trial costs it


class Risk:
    def __init__(self, table: Table) -> None:
        self._table, self._rows = table, table.rows()
        merits = self._rows["merit"][:, 0, 0]
        self._floor = np.nanquantile(merits, 0.1, method="lower") if np.isfinite(merits).any() else 0.0

    def _collapsed(self, merit: np.ndarray | float, own: np.ndarray | float) -> np.ndarray:
        drop = np.subtract(own, merit)
        # The second test keeps noise among scores that are all alike from counting.
        return (drop > 0.7 * (own - self._floor)) & (drop > 0.25 * np.maximum(np.abs(own), abs(self._floor)))

    def diverged(self, repeat: Run) -> bool:
        if repeat.state == "failed" or not repeat.curve:
            return repeat.state == "failed"
        curve, sign = self._table.history.trials[repeat.trial].curve, self._table.goal.sign
        epoch = min(len(repeat.curve), len(curve)) - 1
        return sign * curve[epoch] > self._floor and bool(
            self._collapsed(sign * repeat.curve[epoch], sign * curve[epoch])
        )

    def discount(self, number: int) -> float:
        """What to take off this trial's latest merit."""
        rows, trial = self._rows, self._table.history.trials[number]
        own = rows["merit"][number, :, 0]
        fall = max(own[rows["level"][number]] - self._floor, 0)
        if lost := sum(map(self.diverged, trial.repeats)):
            return fall * lost / (len(trial.repeats) + 1)
        if any(ignores_seed(repeat, trial.curve) for repeat in trial.repeats):
            return 0.0
        level = np.clip(np.minimum(rows["level"], rows["level"][number]), 0, None)
        bad = rows["diverged"] | self._collapsed(rows["merit"][np.arange(len(rows)), level, 0], own[level])
        bad[[run.trial for run in self._table.history.runs if run.repeat and self.diverged(run)]] = True
        gaps = np.nan_to_num(rows["point"][bad & rows["placed"]], nan=-1) - np.nan_to_num(rows["point"][number], nan=-1)
        return fall * NEIGHBOUR * float(np.max(1 - np.linalg.norm(gaps, axis=1) / RADIUS, initial=0))

    def safest_first(self, numbers: np.ndarray, rung: int, count: int = 8) -> np.ndarray:
        """These trials in order at `rung`, with the first `count` reordered by their discounted merit."""
        ranked = self._table.order(numbers, rung)
        head = ranked[:count]
        if len(head) > 1 and len(self._table.goal.signs) == 1:
            merit = self._rows["merit"][head, rung]
            discounted = merit[:, 0] - [self.discount(number) for number in head]
            ranked[:count] = head[np.lexsort([-discounted, self._table.shortfall(merit)])]
        return ranked


def ignores_seed(repeat: Run, curve: list[float]) -> bool:
    return bool(repeat.curve) and repeat.curve == curve[: len(repeat.curve)]
