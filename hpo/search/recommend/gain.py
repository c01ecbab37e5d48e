"""What doubling the search's cost is expected to add to the best score."""

import numpy as np

from hpo.search.model import evidence
from hpo.search.model.acquisition import Acquisition
from hpo.search.model.final_score import FinalScoreModel

DRAWS = 256
# Measured by doubling searches: docs/benchmarks.md has how well these hold.
REALISED = 0.5
REALISED_IF_SMOOTH, REALISED_IF_RUGGED = 0.33, 0.08  # with rungs


def gain(model: FinalScoreModel, best: int) -> float | None:
    """In the user's units, or None where the search can't tell."""
    view = model.view
    if len(view.goal.signs) > 1 or evidence.too_few(view) or model.collapsed[best]:
        return None
    rng, acquisition = np.random.default_rng(0), Acquisition(view)
    spread = view.random_points(rng, 30)
    candidates = np.vstack([acquisition.best_points(rng, spread[:0])[:210:3], spread])
    candidates = candidates[acquisition.log_chance(candidates) > np.log(0.5)]
    if not view.rungs.top:
        return REALISED * _improvement(model, best, candidates, rng)
    # A search of twice the cost finishes as many runs again. From short runs the model promises too much on rugged
    # problems and too little on smooth ones, so its figure is drawn towards what the search has gained so far.
    promised = _improvement(model, best, candidates[: max(len(view.finalists()), 1)], rng)
    ordinary = model.warp.inverse(np.median(model.warp.values[: evidence.initial_count(view)]))
    latest = view.rows["utility"][best, view.rows["level"][best], 0]
    room = model.sign * model.unwarp(np.array(1e3)) - latest
    realised = REALISED_IF_SMOOTH if evidence.is_smooth(view) else REALISED_IF_RUGGED
    return float(np.clip(realised * np.sqrt(promised * np.fmax(latest - ordinary, promised)), 0, room))


def _improvement(model: FinalScoreModel, best: int, candidates: np.ndarray, rng: np.random.Generator) -> float:
    """By how much the best of the candidates is expected to beat trial `best`."""
    rows = model.rows(np.vstack([model.view.rows["point"][[best]], candidates]))
    beliefs = [gp.predict(rows, joint=True) for gp in model.ensemble]
    count = DRAWS // len(beliefs)
    draws = np.vstack([rng.multivariate_normal(*b, count, check_valid="ignore", method="eigh") for b in beliefs])
    utilities = model.sign * model.unwarp(draws)
    return float(np.mean(utilities.max(axis=1) - utilities[:, 0]))
