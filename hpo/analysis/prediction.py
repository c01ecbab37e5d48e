"""What `study.predict` gives."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hpo.problem.space import Params, fingerprint
from hpo.search.view import StudyView

if TYPE_CHECKING:
    from hpo.search.model.final_score import FinalScoreModel


@dataclass(frozen=True)
class Prediction:
    """What the model expects of a full run."""

    score: float
    interval: tuple[float, float]  # holds the typical score over seeds with probability 0.9
    risk: float  # the chance that a run fails or collapses


def trial_of(view: StudyView, params: Params) -> int:
    """The trial whose own scores count most in a prediction: the first with these parameters, or else a new one."""
    return min(view.tried.get(fingerprint(params), len(view.trials)), len(view.trials))


def predicted(model: "FinalScoreModel", params: Params) -> Prediction:
    view, number = model.view, trial_of(model.view, params)
    score, low, high, risk = model.predict(np.array([view.space.encode(params)]), np.array([number]))
    return Prediction(score.item(), (low.item(), high.item()), risk.item())
