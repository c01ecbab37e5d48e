"""Trials in order of how they are expected to end, for the scheduler and the recommender alike."""

from typing import TYPE_CHECKING

import numpy as np

from hpo.search.model import collapse, evidence, fresh
from hpo.search.view import StudyView

if TYPE_CHECKING:
    from hpo.search.model.final_score import FinalScoreModel

SHORTLIST = 30
CAUTION = 0.5  # deviations: a run that has further to go must look that much better
ROUNDING = 0.02  # in warped scores


def has_model(view: StudyView) -> bool:
    return view.settings.strategy == "bayes" and evidence.informative(view)


def model_of(view: StudyView, lowest: int = 0) -> "FinalScoreModel":
    from hpo.search.model.final_score import FinalScoreModel  # loads torch, which the first trials needn't wait for

    return FinalScoreModel(view, lowest=lowest)


def expected_finals(model: "FinalScoreModel", numbers: np.ndarray) -> np.ndarray:
    """Warped, with risk and doubt taken off. A trial that has collapsed on any seed is worth nothing."""
    points = model.view.rows["point"][numbers]
    mean, sd = model.posterior(points, numbers)
    return np.where(
        collapse.lost_on_a_seed(model.view)[numbers], -np.inf, model.discounted(mean - CAUTION * sd, points)
    )


def sound_finalists(view: StudyView) -> np.ndarray:
    """The finished trials that have not collapsed on any seed."""
    finalists = view.finalists()
    return finalists[~collapse.lost_on_a_seed(view)[finalists]]


def best_finalist(view: StudyView, model: "FinalScoreModel | None") -> int | None:
    """By the model, or without it by the best score seen. Full runs on fresh seeds come first."""
    if (confirmed := fresh.best(view)) is not None:
        return confirmed
    sound = sound_finalists(view)
    ranked = view.order(sound if len(sound) else view.finalists(), -1)[:SHORTLIST]
    if len(ranked) < 2 or not model or len(view.goal.signs) > 1:
        return int(ranked[0]) if len(ranked) else None
    points = view.rows["point"][ranked]
    if evidence.ignores_seed(view):  # then a score owes nothing to luck
        values = model.warp(view.rows["utility"][ranked, -1, 0])
    elif view.rungs.top:  # among a few finalists, what is a trial's own is mostly real
        values = model.posterior(points, ranked)[0]
    else:
        values = model.typical(points, ranked)[0]
    if view.rungs.top:
        values = model.discounted(values, points)
    # The observed order stands unless the model clearly disagrees.
    return int(ranked[np.argmax(values >= values.max() - ROUNDING)])
