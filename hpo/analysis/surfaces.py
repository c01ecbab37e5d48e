"""What a strategy's model expects of a full run at any point, in the user's units."""

import numpy as np
from scipy.special import ndtr

from hpo.problem.settings import Classic
from hpo.search.model.classic import ClassicModel
from hpo.search.model.final_score import Z90, FinalScoreModel, Predictions
from hpo.search.view import StudyView


class BayesSurface:
    """The default strategy's model of final scores."""

    def __init__(self, view: StudyView) -> None:
        self.model = FinalScoreModel(view)
        self.predict = self.model.predict

    def improvement(self, points: np.ndarray) -> np.ndarray:
        """E[max(g(f) - g(b), 0)] = ∫ P(f > t) dg(t) from b upwards, where g undoes the warp, times 1 - risk."""
        model = self.model
        bar = model.mean(model.view.rows["point"][np.unique(model.trials)]).max()
        mean, sd = model.posterior(points)
        levels = bar + max((mean + 5 * sd).max() - bar, 0) * np.linspace(0, 1, 200) ** 2
        chances = ndtr((mean[:, None] - (levels[1:] + levels[:-1]) / 2) / sd[:, None])
        gains = chances @ np.diff(model.sign * model.unwarp(levels))
        return gains * (1 - model.risk(points)) if model.collapsed.any() else gains

    def left_out(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Each trial's number and latest rung, and its score there as the others predict it, with the interval."""
        model = self.model
        order = np.argsort(-model.rungs, kind="stable")
        latest = order[np.unique(model.trials[order], return_index=True)[1]]
        mean, sd = (values[latest] for values in model.gp.leave_one_out())
        warps = [model.warps[rung] for rung in model.rungs[latest]]
        band = [
            model.sign * np.array([warp.inverse(value) for warp, value in zip(warps, mean + z * sd, strict=True)])
            for z in model.sign * np.array([0, -Z90, Z90])
        ]
        return model.trials[latest], model.rungs[latest], band


class ClassicSurface:
    """The classic strategy's GP, on raw values. As there, the band includes the noise."""

    def __init__(self, view: StudyView, seen: np.ndarray, constants: Classic) -> None:
        self._space, self._sign = view.space, view.goal.sign
        self._model = ClassicModel(view, seen, constants)

    def predict(self, points: np.ndarray, trials: np.ndarray | None = None) -> Predictions:
        """It holds nothing to be any one trial's own, so `trials` makes no difference."""
        mean, sd = self._model.predict([self._space.decode(point) for point in points])
        score = self._sign * mean
        return Predictions(score, score - Z90 * sd, score + Z90 * sd, np.zeros(len(points)))

    def improvement(self, points: np.ndarray) -> np.ndarray:
        return self._model.improvement([self._space.decode(point) for point in points])
