"""What a strategy's model expects of a full run at any point, in the user's units."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtr

from hpo.search.classic import ClassicModel
from hpo.search.extrapolation import Extrapolation
from hpo.search.posterior import Z90, Band
from hpo.search.table import Table
from hpo.settings import Classic

if TYPE_CHECKING:
    from hpo.search.promise import Promise


class Belief:
    """The default strategy's GP, which works on warped scores."""

    def __init__(self, promise: "Promise", table: Table, rows: np.ndarray) -> None:
        has_finished = table.ladder.top and (rows["level"][rows["placed"]] == table.ladder.top).any()
        self._other = Extrapolation(table, rows) if has_finished else None
        self.posterior = posterior = promise.posteriors[0]
        self._bar = (posterior.mean(promise.leaders) if len(promise.leaders) else posterior.warp.values).max()

    def band(self, points: np.ndarray) -> Band:
        band = self.posterior.band(points)
        return self._other.widen(band, points) if self._other else band

    def improvement(self, points: np.ndarray) -> np.ndarray:
        """E[max(g(f) - g(b), 0)] = ∫ P(f > t) dg(t) from b upwards, where g undoes the warp."""
        mean, sd = self.posterior.predict(points)
        levels = self._bar + max((mean + 5 * sd).max() - self._bar, 0) * np.linspace(0, 1, 200) ** 2
        chances = ndtr((mean[:, None] - (levels[1:] + levels[:-1]) / 2) / sd[:, None])
        return chances @ np.diff(self.posterior.warp.inverse(levels))

    def left_out(self) -> tuple[np.ndarray, np.ndarray, Band]:
        """Each trial's number and latest rung, and its score there as the other observations predict it."""
        posterior = self.posterior
        order = np.argsort(-posterior.rungs, kind="stable")
        latest = order[np.unique(posterior.trials[order], return_index=True)[1]]
        mean, sd = (values[latest] for values in posterior.gp.leave_one_out())
        middle, low, high = (posterior.unwarp(mean + z * posterior.sign * sd) for z in (0, -Z90, Z90))
        return posterior.trials[latest], posterior.rungs[latest], (middle, low, high)


class ClassicBelief:
    """The classic strategy's GP, on raw values. As there, the band includes the noise."""

    def __init__(self, table: Table, seen: np.ndarray, constants: Classic) -> None:
        self._space, self._sign = table.space, table.goal.sign
        self._model = ClassicModel(table, seen, constants)

    def band(self, points: np.ndarray) -> Band:
        mean, sd = self._model.predict([self._space.decode(point) for point in points])
        return self._sign * mean, self._sign * mean - Z90 * sd, self._sign * mean + Z90 * sd

    def improvement(self, points: np.ndarray) -> np.ndarray:
        return self._model.improvement([self._space.decode(point) for point in points])
