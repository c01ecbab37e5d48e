"""The tutorial's recipe: a GP on raw values, expected improvement over random candidates, a decaying ε."""

import numpy as np

from hpo.search.model.classic import ClassicModel
from hpo.search.samplers.baselines import Proposal, random
from hpo.search.view import StudyView
from hpo.storage.records import Origin, State


def classic(view: StudyView, rng: np.random.Generator) -> Proposal | None:
    space, constants, initial = view.space, view.settings.classic, view.settings.initial or 2
    rows = view.rows
    seen = np.flatnonzero(rows["placed"] & np.isin(rows["state"], [State.FINISHED, State.FAILED]))
    scores = rows["utility"][seen, -1, 0]
    if view.count < initial or not np.isfinite(scores).any() or not space.axes:
        proposal = random(view, rng)
        return proposal and Proposal(proposal.params, Origin.INITIAL)
    iterations = max(view.trial_budget - initial if view.settings.trials else 10, 1)
    epsilon = (
        constants.final_epsilon ** (len(seen) / iterations) if view.settings.epsilon is None else view.settings.epsilon
    )
    if rng.random() < epsilon:
        return random(view, rng)

    candidates = [space.decode(point) for point in view.settings.constraints.random(space, rng, constants.candidates)]
    gains = ClassicModel(view, seen, constants).improvement(candidates)
    ranked = (candidates[i] for i in np.argsort(-gains, kind="stable"))
    return next((Proposal(p, Origin.MODEL) for p in ranked if view.untried(p)), None) or random(view, rng)
